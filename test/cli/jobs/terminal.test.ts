// Progress and colour, which appear on a terminal only. script(1) provides the terminal.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { start } from '../../support/command.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { COMMAND } from './shell.ts';

const GREEN = '\x1b[32m';

/** The second of two tasks waits until the file `go` exists. */
async function startHalfDoneJob(env: Record<string, string> = {}) {
  const wait = `#!/bin/sh
    read -r line; echo "$line"; [ "$line" = b ] || exit 0
    until [ -e "$HERE/go" ]; do echo 'reporter:status:waiting for go' >&2; sleep 0.1; done`;
  const cwd = temporaryFolder({ wait, in: 'a\nb\nc\n' });
  const line = `stty cols 100 rows 24; exec ${COMMAND} run --maple wait in --maples 3 --threads 1 --tmp .`;
  const terminal = start(['script', '-qefc', line, '/dev/null'], {
    cwd,
    input: null,
    env: { TERM: 'xterm', SHELL: '/bin/bash', NO_COLOR: undefined, HERE: cwd, ...env },
  });
  onTestFinished(() => void terminal.child.kill());
  await waitFor(() => terminal.stdoutSoFar().includes('waiting for go'));
  return { terminal, finish: () => writeFileSync(join(cwd, 'go'), '') };
}

test('a terminal shows progress, throughput, time left and status, and then the result', async () => {
  const { terminal, finish } = await startHalfDoneJob();
  finish();
  const { status, stdout } = await terminal.outcome;
  const text = stripVTControlCharacters(stdout);
  expect(status).toBe(0);
  expect(text).toMatch(/maple {2}█+░+ {2}\d+% {2}1\/3 tasks {2}\d+ B\/s {2}.+ left/);
  expect(text).toContain('maple-2: waiting for go');
  expect(text).toMatch(/a\r\nb\r\nc\r\nDone in .*\r\n$/);
  expect(stdout).toContain(GREEN);
});

test('NO_COLOR leaves progress without colour, and a typed Ctrl-C cancels', async () => {
  const { terminal } = await startHalfDoneJob({ NO_COLOR: '1' });
  terminal.child.stdin.write('\x03');
  const { status, stdout } = await terminal.outcome;
  expect(status).toBe(130);
  expect(stdout).toMatch(/█[^]*Cancelled\.\r\nTo resume .*\r\n.* --resume\r\n$/);
  expect(stdout).not.toContain(GREEN);
});
