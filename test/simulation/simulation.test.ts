// A few seeds of the whole-cluster simulator. `npm run sim` runs any number.

import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { expect, test } from 'vitest';

function simulate(...args: string[]) {
  return new Promise<{ status: unknown; stdout: string; stderr: string }>((resolve) => {
    const command = [join(import.meta.dirname, 'main.ts'), ...args];
    execFile(process.execPath, command, { maxBuffer: Infinity }, (error, stdout, stderr) =>
      resolve({ status: error?.code ?? 0, stdout, stderr }),
    );
  });
}

test('the cluster keeps its promises through overlapping faults', async () => {
  const { status, stdout, stderr } = await simulate('--seeds', '48');
  expect(status, stdout + stderr).toBe(0);
  expect(stdout).toContain('48 of 48 seeds passed');
  const common = [
    'crash',
    'partition',
    'put',
    'rename',
    'cp',
    'file restored',
    'versions expired',
    'versions dropped for room',
    'job succeeded',
    'tasks of two jobs at once',
    'job waited for a name',
    'stage freed',
    'job resumed',
    'incremental work reused',
    'kept work cleared',
    'master stepped down',
    'replica repaired',
  ];
  for (const path of common) expect(stdout).toMatch(new RegExp(`^${path} +[1-9]`, 'm'));
});

test('a seed replays alone just as it ran after another', async () => {
  const [batch, alone] = await Promise.all([
    simulate('--from', '4', '--seeds', '2', '--trace'),
    simulate('--from', '5', '--seeds', '1', '--trace'),
  ]);
  const [trace] = alone.stdout.split('\nReached');
  expect(trace).toContain('The faults stop.');
  expect(batch.stdout.split('\nReached')[0].slice(-trace.length)).toBe(trace);
});
