import { resolve } from 'node:path';
import { expect, test } from 'vitest';
import { shellWord } from '../../src/base/index.ts';
import { emptyCluster } from '../support/cluster.ts';
import { start } from '../support/command.ts';
import { CTRL_D, onTerminal } from './terminal.ts';

function asking(timeoutMs: number): string[] {
  const module = JSON.stringify(resolve(import.meta.dirname, '../../src/cli/confirm.ts'));
  const script = `const { confirm } = await import(${module}); console.log('got', await confirm('Sure?', ${timeoutMs}))`;
  return [process.execPath, '--input-type=module', '-e', script];
}

test.each([
  ['y', 'y\r', 600_000, true],
  ['any other word', 'yesterday\r', 600_000, false],
  ['the end of input', CTRL_D, 600_000, false],
  ['silence', '', 200, false],
])('the answer after %s', async (_, keys, timeoutMs, answer) => {
  const terminal = onTerminal(emptyCluster(), asking(timeoutMs).map(shellWord).join(' '));
  await terminal.see('Sure? [y/N] ');
  terminal.type(keys);
  expect((await terminal.outcome).status).toBe(0);
  expect(terminal.screen()).toContain(`got ${answer}`);
});

test('a yes in a pipe is no consent', async () => {
  const { stdout } = await start(asking(600_000), { input: 'y\n', env: { FORCE_COLOR: '0' } }).outcome;
  expect(stdout).toBe('got false\n');
});
