// The benchmark harness checks outputs, reports ratios in three forms, and says how to get a missing peer.

import { chmodSync, readFileSync, readdirSync, symlinkSync } from 'node:fs';
import { execFileSync } from 'node:child_process';
import { join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import type { Results } from '../../bench/results.ts';
import { MAPLEJUICE, start } from '../support/command.ts';
import { temporaryFolder, type Files } from '../support/folders.ts';

const HARNESS = resolve(import.meta.dirname, '../../bench/main.ts');
const REAL = `exec ${MAPLEJUICE.map((word) => `'${word}'`).join(' ')} "$@"`;

/** Runs the harness on a PATH that has sort and awk, and no other peer. */
async function bench(args: string[], script = REAL, files: Files = {}) {
  const folder = temporaryFolder({ ...files, subject: `#!/bin/sh\n${script}\n` });
  chmodSync(join(folder, 'subject'), 0o755);
  const tools = execFileSync('bash', ['-c', 'type -P sort awk bash cat'], { encoding: 'utf8' });
  for (const path of tools.trim().split('\n')) symlinkSync(path, join(folder, path.split('/').at(-1)!));
  const options = ['--size', '64K', '--runs', '1', '--binary', 'subject', '--out', 'out'];
  const outcome = await start([process.execPath, HARNESS, ...options, ...args], {
    cwd: folder,
    env: { PATH: folder, INIT_CWD: folder },
  }).outcome;
  const read = (name: string) => readFileSync(join(folder, 'out', name), 'utf8');
  return { ...outcome, folder, read, cases: () => (JSON.parse(read('results.json')) as Results).cases };
}

test('it reports the ratio as a table, JSON and a chart, and names the missing peer', async () => {
  const { status, stdout, folder, read, cases } = await bench(['--only', 'sort', '--runs', '3']);
  expect(status).toBe(0);
  const { contenders, targets } = cases()[0]!;
  const [ours, gnu] = contenders;
  expect(contenders.map(({ status }) => status)).toEqual(['equal', 'equal', 'skipped']);
  expect(ours!.medianSeconds).toBe(ours!.seconds.toSorted((a, b) => a - b)[1]);
  expect(targets[0]!.value).toBeCloseTo(gnu!.medianSeconds! / ours!.medianSeconds!, 6);
  expect(stdout).toContain(`${targets[0]!.value!.toFixed(2)}x`);
  expect(stdout).toContain('Install it with: conda install -c conda-forge duckdb-cli');
  expect(read('results.svg')).toContain('>GNU sort</text>');
  expect(readdirSync(join(folder, 'out')).filter((name) => name.startsWith('scratch'))).toEqual([]);
});

test.each([
  ['a wrong result', '[ "$1" = run ] && cat "$3" > "$5"', 'outputs differ'],
  ['a failure', 'exit 1', 'failed'],
  ['no result', 'exit 0', 'failed'],
])('%s meets no target, and fails the run', async (_, script, verdict) => {
  const { status, cases } = await bench(['--only', 'sort'], script);
  expect(status).toBe(1);
  expect(cases()[0]!.contenders[0]!.status).toBe(verdict);
  expect(cases()[0]!.targets[0]!.value).toBeUndefined();
});

test("it takes the user's files as they were saved", async () => {
  const files = { one: '\ufeffto be\r\nor not', two: Buffer.from('caf\xe9\tto\rbe\n', 'latin1') };
  const { status, cases } = await bench(['--only', 'awk,sort', 'one', 'two'], REAL, files);
  expect(status).toBe(0);
  expect(cases().map(({ contenders }) => contenders[1]!.status)).toEqual(['equal', 'equal']);
});

test('an unknown case is refused with the list of cases', async () => {
  const { status, stderr } = await bench(['--only', 'grep']);
  expect(status).toBe(2);
  expect(stderr).toContain('The cases are wordcount');
});
