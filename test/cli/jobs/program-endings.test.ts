// When a program is over and whether its output counts: background processes, SIGPIPE and SIGKILL.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { shellWord } from '../../../src/base/index.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { isRunning, waitFor } from '../../support/waiting.ts';
import { errorOf, lines, outputOf, succeed } from './shell.ts';

const MANY = lines(200_000, (index) => String(index).padStart(6, '0'));
const LATE_SORT = '#!/bin/bash\nexec > >(sleep 0.2; sort)\ncat "$@"\n';

function run(maple: string): string {
  return `maplejuice run --maple ${shellWord(maple)} --juices 0 --maples 1 --attempts 1 in`;
}

test.each([
  'maplejuice run --maple p --combine p --juice p --maples 2 in',
  'maplejuice run --maple p --call file in',
  `maplejuice run --maple '(sleep 0.2; cat) <&0 &' in`,
  `maplejuice run --maple 'setsid -f sh -c "sleep 0.7; cat"' in`,
  'maplejuice streaming -mapper p -reducer p -input in -output out; cut -f1 out/part-00000',
])('stdout is read until it closes: %s', async (line) => {
  expect((await outputOf(line, { p: LATE_SORT, in: MANY })) === MANY).toBe(true);
});

test.each([
  ['sleeps', 'sleep 600', '"sleep 600"'],
  ['has its own session', 'setsid sleep 600', '"sleep 600"'],
  [
    'goes on logging',
    `sh -c 'while echo reporter:status:up >&2; do echo on >&2; sleep 0.1; done'`,
    '"sh -c while',
  ],
])('the time-out names and ends a process that holds stdout and %s', async (_name, holder, name) => {
  const folder = temporaryFolder({ in: 'x' });
  const error = await errorOf(`${run(`${holder} & echo $! >${folder}/pid`)} --task-timeout 1`, folder);
  const pid = Number(readFileSync(join(folder, 'pid'), 'utf8'));
  expect(error).toContain(name);
  expect(error).toMatch(new RegExp(`\\(pid ${pid}\\).* kept its stdout open.*>/dev/null`));
  await waitFor(() => !isRunning(pid));
});

test('a program that fails does not wait for its stdout to close', async () => {
  expect(await errorOf(run('sleep 600 & exit 3'), { in: 'x' })).toContain('exited with status 3');
});

test.each([
  'sleep 600 >/dev/null',
  'sleep 600 &>/dev/null',
  'setsid sleep 600 >&2',
  `setsid sh -c 'while :; do echo alive; sleep 0.1; done' >&2`,
])('%s in the background holds nothing up, and is killed', async (daemon) => {
  const pid = Number(await outputOf(run(`${daemon} & sleep 0.2; echo $!`), { in: 'x' }));
  expect(pid).toBeGreaterThan(1);
  await waitFor(() => !isRunning(pid));
});

test('a filter on stderr may finish', async () => {
  const maple = 'exec 2> >(sort -r >&2); echo reporter:counter:g,n,1 >&2; cat >&2';
  expect((await succeed(run(maple), { in: MANY })).stderr).toMatch(/g\.n: 1\n.*: 000000\n/);
});

test("a module's child process holds nothing up, and is killed", async () => {
  const module = `import { spawn } from 'node:child_process';
    export const maple = (_, emit) => emit('pid', spawn('sleep', ['600'], { stdio: 'inherit', detached: true }).pid);`;
  const [, pid] = (await outputOf('maplejuice run m.mjs in', { 'm.mjs': module, in: 'x' })).split('\t');
  expect(Number(pid)).toBeGreaterThan(1);
  await waitFor(() => !isRunning(Number(pid)));
});

const DIES = `sh -c 'echo 1; kill -PIPE $$'`;
const TOP = 'seq 100000 | head -n 1';
const STRICT = '#!/bin/bash\nset -euo pipefail\n';

test.each([
  ['p', '#!/bin/sh\necho 1; kill -PIPE $$\n'],
  ['p', '#!/bin/sh\necho 1; exit 141\n'],
  ['p', `${STRICT}${TOP}\necho never\n`],
  ['p', `${STRICT}for round in 1 2; do ${TOP}; done\n`],
  ['p', `${STRICT}${TOP}\n${TOP}\n`],
  [DIES, ''],
  [`cat | ${DIES}`, ''],
  [`${TOP}; ${DIES}`, ''],
  [`${TOP}; exit 141`, ''],
  [`${TOP} && echo never`, ''],
  [`set -e; ${TOP}; echo never`, ''],
])('SIGPIPE that may have cut the output fails the attempt: %s %j', async (maple, p) => {
  expect(await errorOf(run(maple), { p, in: 'x' })).toMatch(/SIGPIPE\. .*output may be cut/);
});

test.each([
  [`cat | (${TOP})`, ''],
  [`top() { ${TOP}; }; top`, ''],
  [`while read -r line; do ${TOP}; done`, ''],
  ['p', `#!/bin/sh\n${TOP}\n`],
  ['p', `#!/bin/bash\nset -o pipefail\nif true; then\n  ${TOP}\nfi\n`],
  ['p', `${STRICT}trap 'rm -f x' EXIT\n# head -n 1 keeps the top.\nseq 100000 |\n  head -n 1 # the top\n\n`],
  ['p', `${STRICT}${TOP} || [ $? = 141 ]\ntrue\n`],
  ['p', `${STRICT}seq 100000 | head  -n 1 2>/dev/null\nexit 0\n`],
  ['bash p', `${STRICT}${TOP}`],
])('a reader that stops early is no failure: %s %j', async (maple, p) => {
  expect(await outputOf(`${run(maple)} --file p`, { p, in: 'x' })).toBe('1\n');
});

test("a pipeline still gets the user's BASH_ENV", async () => {
  const line = `${run('echo $MARK | cat')} --file rc --env BASH_ENV=./rc`;
  expect(await outputOf(line, { rc: 'MARK=read', in: 'x' })).toBe('read\n');
});

test.each([run('kill -KILL $$'), run(`sh -c 'kill -KILL $$' | cat`), 'maplejuice run m.mjs in --attempts 1'])(
  'SIGKILL points to memory: %s',
  async (line) => {
    const files = { 'm.mjs': `export const maple = () => process.kill(process.pid, 'SIGKILL');`, in: 'x' };
    expect(await errorOf(line, files)).toMatch(/SIGKILL\. .*memory ran out.*--threads/i);
  },
);

test('grep that stops at binary data gets a warning, whose advice works', async () => {
  const files = { in: 'ERROR a\n\0\0boot\nERROR b\n' };
  expect((await succeed(run('LC_ALL=C grep ERROR'), files)).stderr).toMatch(/warning: grep .*grep -a/);
  expect(await outputOf(run('grep -a ERROR'), files)).toBe('ERROR a\nERROR b\n');
});
