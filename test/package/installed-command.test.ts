// The command that npm installs runs on the pinned Node when the machine's is older, or else refuses to run.

import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { shellWord } from '../../src/base/index.ts';
import { start, type CommandOptions } from '../support/command.ts';
import { temporaryFolder } from '../support/folders.ts';
import { waitFor } from '../support/waiting.ts';

const BUILD = join(import.meta.dirname, '../../build');
const COUNT = ['run', 'wordcount', '-', '--quiet'];

/** A program that prints the pid of the process that runs the job. */
const PRINT_PARENT = 'echo $PPID';

function commandOn(version: string, build = BUILD): string[] {
  const pretence = `data:text/javascript,Object.defineProperty(process.versions, 'node', { value: '${version}' })`;
  return [process.execPath, '--import', pretence, join(build, 'maplejuice.cjs')];
}

function startOn(version: string, args: string[], options?: CommandOptions) {
  return start([...commandOn(version), ...args], options);
}

test.each([
  ['20.20.2', false],
  ['24.11.1', false],
  [process.versions.node, true],
  ['26.9.0', true],
])('on Node %s, the job runs in the first process: %s', async (version, isInFirst) => {
  const { child, outcome } = startOn(version, ['run', '--maple', PRINT_PARENT, '-', '--quiet'], {
    input: 'a\n',
  });
  const { status, stdout, stderr } = await outcome;
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  expect(Number(stdout) === child.pid).toBe(isInFirst);
});

test('stdin, other open files and the exit status are passed on', async () => {
  const command = commandOn('20.20.2').map(shellWord).join(' ');
  const line = `${command} run wordcount - <(echo b) /dev/fd/5 --quiet 5< <(echo c); ${command} run nonsense; echo $?`;
  expect((await start(['bash', '-c', line], { input: 'a a\n' }).outcome).stdout).toBe(
    'a\t2\nb\t1\nc\t1\n2\n',
  );
});

test.each([
  ['SIGINT', /^Cancelled\.\nTo resume .*\n.* --resume\n$/],
  ['SIGTERM', /^Cancelled\.\nTo resume .*\n.* --resume\n$/],
  ['SIGKILL', /^$/],
] as const)('%s ends the job, and the command dies of it', async (signal, stderr) => {
  const tmp = temporaryFolder();
  const maple = `touch ${tmp}/started; sleep 600`;
  const { child, outcome } = startOn('20.20.2', ['run', '--maple', maple, '-', '--tmp', tmp], {
    input: 'a\n',
  });
  await waitFor(() => existsSync(join(tmp, 'started')));
  child.kill(signal);
  // The outcome comes only when every process has closed the streams.
  expect(await outcome).toMatchObject({ signal, stderr: expect.stringMatching(stderr) });
});

/** The package's launcher with no Node beside it, and an `npm` that runs this script. */
function packageWithNpm(script: string) {
  const folder = temporaryFolder({ 'build/out/dist/main.cjs': '' });
  for (const file of ['maplejuice.cjs', 'pinned-node.cjs', 'node/package.json']) {
    cpSync(join(BUILD, file), join(folder, 'build', file));
  }
  writeFileSync(join(folder, 'npm'), `#!/bin/sh\n${script}`, { mode: 0o755 });
  const env = { PATH: `${folder}:${process.env.PATH}`, NODE_PATH: undefined, FOLDER: folder };
  return {
    folder,
    run: () => start([...commandOn('20.20.2', join(folder, 'build')), ...COUNT], { env }).outcome,
  };
}

test('the pinned Node is fetched once', async () => {
  const { folder, run } =
    packageWithNpm(`echo "$2" >>$FOLDER/fetches; mkdir -p package/bin; touch package/LICENSE
    printf '#!/bin/sh\\necho pinned' >package/bin/node; chmod +x package/bin/node
    tar -czf "$(echo "$2" | tr @ -).tgz" package; rm -r package`);
  expect(await run()).toMatchObject({
    status: 0,
    stdout: 'pinned\n',
    stderr: expect.stringContaining('Fetching'),
  });
  expect(await run()).toMatchObject({ status: 0, stdout: 'pinned\n', stderr: '' });
  expect(readFileSync(join(folder, 'fetches'), 'utf8')).toMatch(/^node-\S+@24\.\d+\.\d+\n$/);
});

test('it refuses to run if that Node cannot be had', async () => {
  expect(await packageWithNpm('exit 1').run()).toMatchObject({
    status: 1,
    stdout: '',
    stderr: expect.stringMatching(
      /^error: MapleJuice needs Node 24\.\d+\.\d+, and this is 20\.20\.2.*Install Node/m,
    ),
  });
});
