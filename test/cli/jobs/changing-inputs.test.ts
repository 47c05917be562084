// A job reads the files that it listed, or names the one that changed. Its own first task makes the change here.

import { expect, test } from 'vitest';
import { errorOf, outputOf } from './shell.ts';

const LOGS = { 'logs/1': 'monday\n', 'logs/2': 'sunday\n', 'logs/3': 'friday\n' };

function jobThat(change: string): string {
  const maple = `if [ $MAPLEJUICE_INPUT = logs/1 ]; then (cd $LOGS; ${change}); fi; cat`;
  return `touch -d yesterday logs/*; maplejuice run --maple '${maple}' logs --env LOGS=$PWD/logs --threads 1 --juices 0`;
}

test.each([
  ['rotated', 'mv 3 4; mv 2 3; mv 1 2; echo monday > 1', 'logs/2 was replaced by another file'],
  ['moved away', 'mv 2 old', 'logs/2 was moved or deleted'],
  ['truncated', ': > 2', 'logs/2 got shorter'],
  ['truncated and written past its old size', 'echo wednesday > 2', 'logs/2 was modified'],
  ['rewritten at the same size', 'echo SUNDAY > 2', 'logs/2 was modified'],
  ['rewritten while it is read', 'read -r; echo MONDAY > 1', 'logs/1 was modified'],
])('a file that is %s fails the job by name', async (_name, change, message) => {
  expect(await errorOf(jobThat(change), LOGS)).toContain(`${message} while the job ran`);
});

test('a file that only grows is read as it was listed', async () => {
  expect(await outputOf(jobThat('echo more >> 2; chmod 600 3'), LOGS)).toBe('monday\nsunday\nfriday\n');
});

test('a module that takes whole files is told too', async () => {
  const module = `import { renameSync } from 'node:fs';
    export function mapleFile(chunks, emit, { file, env }) {
      if (file === 'logs/1') renameSync(env.LOGS + '/3', env.LOGS + '/2');
      return Array.fromAsync(chunks);
    }`;
  const line = 'maplejuice run files.mjs logs --env LOGS=$PWD/logs --threads 1';
  expect(await errorOf(line, { ...LOGS, 'files.mjs': module })).toContain(
    'logs/2 was replaced by another file',
  );
});
