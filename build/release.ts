// Makes build/out/release: an archive for each platform, and their checksums.

import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import lock from '../package-lock.json' with { type: 'json' };
import { OUT, ROOT } from './paths.ts';

const TARGETS = ['linux-x64', 'linux-arm64'] as const;
type Target = (typeof TARGETS)[number];

const RELEASE = join(OUT, 'release');
/** An archive holds these, beside the binary and the notices that its build writes. */
const SHIPPED = ['CHANGELOG.md', 'LICENSE', 'README.md', 'deploy', 'docs', 'exe_src'];
/** With these, an archive tells nothing of the account that made it. */
const TAR_OPTIONS = ['--sort=name', '--owner=0', '--group=0', '--numeric-owner', '--mode=u+w,go-w,a+rX'];

function run(program: string, args: string[], cwd: string): string {
  return execFileSync(program, args, { cwd, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] });
}

function digestOf(path: string, algorithm: string, encoding: 'hex' | 'base64'): string {
  return createHash(algorithm).update(readFileSync(path)).digest(encoding);
}

/** npm installs only this machine's Node, so each platform's is fetched, and checked against the lock file. */
function fetchNode(target: Target, scratch: string): string {
  const { version, integrity } = lock.packages[`node_modules/node-${target}`];
  const tarball = join(scratch, `node-${target}-${version}.tgz`);
  run('npm', ['pack', '--loglevel=error', '--pack-destination', scratch, `node-${target}@${version}`], ROOT);
  if (`sha512-${digestOf(tarball, 'sha512', 'base64')}` !== integrity)
    throw new Error(`The registry's node-${target} is not the one that package-lock.json names.`);
  run('tar', ['-xzf', tarball, 'package/bin/node', 'package/LICENSE'], scratch);
  return join(scratch, 'package');
}

/** Makes one platform's archive, and returns its line in the list of checksums. */
function release(target: Target, nodes: string | undefined): string {
  const name = `maplejuice-${lock.version}-${target}`;
  const archive = join(RELEASE, `${name}.tar.gz`);
  const scratch = mkdtempSync(join(tmpdir(), 'maplejuice-release-'));
  try {
    const node = nodes ? join(nodes, `node-${process.version}-${target}`) : fetchNode(target, scratch);
    const build = [
      '--node',
      join(node, 'bin/node'),
      '--target',
      target,
      '--output',
      join(scratch, name, 'maplejuice'),
    ];
    run(process.execPath, ['build/binary.ts', ...build], ROOT);
    for (const path of SHIPPED) cpSync(join(ROOT, path), join(scratch, name, path), { recursive: true });
    run('tar', [...TAR_OPTIONS, '-czf', archive, name], scratch);
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
  return `${digestOf(archive, 'sha256', 'hex')}  ${name}.tar.gz\n`;
}

const { values } = parseArgs({ options: { nodes: { type: 'string' } } });
const nodes = values.nodes && resolve(process.env.INIT_CWD ?? '.', values.nodes);

rmSync(RELEASE, { recursive: true, force: true });
mkdirSync(RELEASE, { recursive: true });
try {
  writeFileSync(join(RELEASE, 'SHA256SUMS'), TARGETS.map((target) => release(target, nodes)).join(''));
  console.error(`Made ${RELEASE}`);
} catch (error) {
  rmSync(RELEASE, { recursive: true, force: true });
  console.error(`error: ${(error as Error).message}`);
  process.exitCode = 1;
}
