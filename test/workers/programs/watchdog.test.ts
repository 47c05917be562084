import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { stopWatchdog, watchdog } from '../../../src/workers/programs/watchdog.ts';

test('a program is ended even if its thread goes before naming it', async () => {
  const pipes = await watchdog().makePipes();
  const program = spawn('sleep', ['600'], { stdio: pipes.map(({ theirs }) => theirs), detached: true });
  onTestFinished(() => {
    program.kill();
    for (const { ours, theirs } of pipes) [ours, theirs].forEach((fd) => closeSync(fd));
  });
  stopWatchdog();
  expect(await once(program, 'exit')).toEqual([null, 'SIGKILL']);
});
