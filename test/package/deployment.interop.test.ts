// What an operator installs: the release's archives, the systemd unit, the example config and zsh's completion.

import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import packageJson from '../../package.json' with { type: 'json' };
import { readNodeConfig } from '../../src/node/config.ts';
import { expectCompletions } from '../cli/shell/shell-completion.ts';
import { emptyCluster } from '../support/cluster.ts';
import { MAPLEJUICE, start } from '../support/command.ts';
import { temporaryFolder } from '../support/folders.ts';

const ROOT = resolve(import.meta.dirname, '../..');
const RELEASE = join(ROOT, 'build/out/release');
const ARM_LIBRARIES = '/usr/aarch64-linux-gnu';

function requireProgram(program: string, debianPackages: string): void {
  if (process.env.PATH.split(':').some((folder) => existsSync(join(folder, program)))) return;
  throw new Error(`This test needs ${program}. On Debian: apt-get install ${debianPackages}`);
}

test('systemd finds no fault in the unit, and does find a planted one', async () => {
  requireProgram('systemd-analyze', 'systemd');
  const unit = readFileSync(join(ROOT, 'deploy/maplejuice.service'), 'utf8');
  // It checks that the program exists.
  const installed = unit.replace('/usr/local/bin/maplejuice', process.execPath);
  const verify = (text: string) => {
    const path = join(temporaryFolder({ 'maplejuice.service': text }), 'maplejuice.service');
    return start(['systemd-analyze', 'verify', '--recursive-errors=no', path]).outcome;
  };
  expect(await verify(installed)).toMatchObject({ status: 0, stderr: '' });
  expect((await verify(installed.replace('=mixed', '=mingled'))).stderr).toContain('mingled');
});

/** Runs the unit's command with this config. */
async function failUnderUnit(config: string): Promise<{ isRestarted: boolean; stderr: string }> {
  const unit = readFileSync(join(ROOT, 'deploy/maplejuice.service'), 'utf8');
  const [, command] = /^ExecStart=\S+ (.*)$/m.exec(unit);
  const words = command.replace('/etc/maplejuice/', '').split(' ');
  const cwd = temporaryFolder({ 'node.toml': config });
  const env = { HOME: cwd, MAPLEJUICE_SECRET: undefined };
  const { status, stderr } = await start([...MAPLEJUICE, ...words], { cwd, env }).outcome;
  expect(status).toBeGreaterThan(0);
  return { isRestarted: !unit.includes(`\nRestartPreventExitStatus=${status}\n`), stderr };
}

test.each([
  ['an unknown key', 'prot = 7400'],
  ['bad TOML', 'port = = 1'],
  ['a bad value', 'threads = "many"'],
  ['a data folder that cannot be made', 'data = "node.toml/data"'],
  ['a secret that cannot be read', 'secret-file = "."'],
])('the unit does not restart a node whose config has %s', async (_, config) => {
  expect(await failUnderUnit(config)).toMatchObject({ isRestarted: false });
});

test('the unit restarts a node whose port, address or data folder cannot be had yet', async () => {
  const cluster = emptyCluster();
  const { port, dataFolder } = await cluster.addNode();
  const free = await cluster.freePort();
  for (const [config, cause] of [
    [`port = ${port}`, `UDP 127.0.0.1:${port}: address already in use`],
    [`port = ${port + 1}\nhttp-port = ${free}`, `TCP 127.0.0.1:${port + 1}: address already in use`],
    [`port = ${free}\nhttp-port = ${port}`, 'another port with --http-port'],
    [`port = ${free}\nbind = "192.0.2.1"`, 'address not available'],
    [`port = ${free}\ndata = "${dataFolder}"`, 'another node is using it'],
  ])
    expect(await failUnderUnit(config)).toEqual({
      isRestarted: true,
      stderr: expect.stringContaining(cause),
    });
});

test('the example config is valid, also with every setting that it suggests', () => {
  const example = readFileSync(join(ROOT, 'deploy/node.toml'), 'utf8');
  const cwd = temporaryFolder({ 'a.toml': example, 'b.toml': example.replace(/^# ([\w-]+ = )/gm, '$1') });
  const read = (config: string) => readNodeConfig({ flags: { config }, env: {}, cwd });
  expect(read('a.toml')).toMatchObject({ introducer: true, secretFile: join(cwd, 'secret') });
  expect(read('b.toml')).toMatchObject({ threads: 4, advertise: '10.0.0.1' });
});

test.each([
  ['sourced', 'autoload compinit; compinit -u; source <(maplejuice completion zsh)'],
  [
    'from its fpath',
    'maplejuice completion zsh > bin/_maplejuice; fpath+=(bin); autoload compinit; compinit -u',
  ],
])('zsh completes commands, options, values, local paths and SDFS names, %s', async (_how, setUp) => {
  requireProgram('zsh', 'zsh');
  await expectCompletions('zsh -f -i', setUp);
});

test('a release has checked archives with their licences, and both binaries run a job', async () => {
  requireProgram('qemu-aarch64', 'qemu-user libc6-arm64-cross libstdc++6-arm64-cross');
  const made = await start([process.execPath, 'build/release.ts'], { cwd: ROOT }).outcome;
  expect(made.status, made.stderr).toBe(0);
  const names = ['x64', 'arm64'].map((arch) => `maplejuice-${packageJson.version}-linux-${arch}`);
  const checked = execFileSync('sha256sum', ['--check', 'SHA256SUMS'], { cwd: RELEASE, encoding: 'utf8' });
  expect(checked).toBe(names.map((name) => `${name}.tar.gz: OK\n`).join(''));
  const cwd = temporaryFolder();
  writeFileSync(join(cwd, 'words'), 'b a b\n');
  for (const name of names) {
    execFileSync('tar', ['-xzf', join(RELEASE, `${name}.tar.gz`)], { cwd });
    expect(readdirSync(join(cwd, name))).toEqual(expect.arrayContaining(['LICENSE', 'deploy', 'docs']));
    const notices = readFileSync(join(cwd, name, 'THIRD-PARTY-NOTICES.txt'), 'utf8');
    for (const part of ['Node.js v24', 'piscina', 'commander']) expect(notices).toContain(`=\n${part}`);
    const emulator = name.endsWith(process.arch) ? [] : ['qemu-aarch64', '-L', ARM_LIBRARIES];
    const job = await start([...emulator, join(cwd, name, 'maplejuice'), 'run', 'wordcount', 'words'], {
      cwd,
    }).outcome;
    expect(job, job.stderr).toMatchObject({ status: 0, stdout: 'a\t1\nb\t2\n' });
  }
}, 600_000);
