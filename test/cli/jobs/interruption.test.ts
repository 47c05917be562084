// Ctrl-C, or any other end of the command, leaves no process, temporary file or partial output.

import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startMaplejuice } from '../../support/command.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { isRunning, waitFor } from '../../support/waiting.ts';
import { lines } from './shell.ts';

const STUBBORN = `trap '' INT TERM HUP; sleep 600 & echo $$ $! >"$PIDS"; wait`;
const FILES = {
  in: lines(300_000, (index) => index),
  'spin.mjs': `import { writeFileSync } from 'node:fs';
    export function maple() { writeFileSync(process.env.PIDS, process.pid + '\\n'); for (;;); }`,
};

function startJob(args: string[]) {
  const folder = temporaryFolder(FILES);
  const pidFile = join(temporaryFolder(), 'pids');
  const options = { cwd: folder, env: { PIDS: pidFile }, detached: true, input: null };
  const { child, outcome } = startMaplejuice(['run', '--tmp', '.', '--maples', '1', ...args], options);
  onTestFinished(() => void child.kill('SIGKILL'));
  const programs = async () => {
    const text = await waitFor(() => /.+\n/.exec(readFileSync(pidFile, 'utf8'))?.[0]);
    return text.split(' ').map(Number);
  };
  /** A terminal signals the whole group. */
  const expectCleanEnd = async (signal: NodeJS.Signals) => {
    process.kill(-Number(child.pid), signal);
    await waitFor(() => child.signalCode ?? child.exitCode !== null);
    child.stdout.resume();
    const stderr = expect.stringMatching(/^Cancelled\.\n(To resume .*\n.* --resume\n)?$/);
    expect(await outcome).toMatchObject({ signal, stderr });
    expect(readdirSync(folder).sort()).toEqual(Object.keys(FILES));
  };
  return { folder, child, programs, expectCleanEnd };
}

test.each([
  ['SIGINT', 'a maple that ignores it', ['--maple', STUBBORN]],
  ['SIGTERM', 'a juice that ignores it', ['--maple', 'cat', '--juice', STUBBORN, '--juices', '1']],
  ['SIGHUP', 'a module in a loop', ['spin.mjs']],
] as const)('%s cancels %s', async (signal, _name, args) => {
  const job = startJob([...args, 'in', '-o', 'out']);
  const pids = await job.programs();
  await job.expectCleanEnd(signal);
  await waitFor(() => !pids.some(isRunning));
});

test('Ctrl-C cancels a job that waits for its input', async () => {
  const job = startJob(['sort', '-', '-o', 'out']);
  await waitFor(() => readdirSync(job.folder, { recursive: true }).some((name) => name.includes('input-')));
  await job.expectCleanEnd('SIGINT');
});

test('Ctrl-C cancels a job whose reader has stalled', async () => {
  const job = startJob(['sort', 'in']);
  job.child.stdout.pause();
  await waitFor(() => job.child.stdout.readableLength > 0);
  await job.expectCleanEnd('SIGINT');
});

test('programs end even when the command is killed', async () => {
  const job = startJob(['--maple', STUBBORN, 'in']);
  const pids = await job.programs();
  expect(pids.map(isRunning)).toEqual([true, true]);
  job.child.kill('SIGKILL');
  await waitFor(() => !pids.some(isRunning));
});
