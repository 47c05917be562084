// How a graph server takes a logout.

import { expect, test } from 'vitest';
import { onTerminal, shellCommand } from '../cli/terminal.ts';
import { emptyCluster } from '../support/cluster.ts';

test('a server on a terminal stops cleanly at SIGHUP, as a node does', async () => {
  const cluster = emptyCluster();
  const serve = shellCommand(['graph', 'serve', String(await cluster.freePort()), '--data', 'graph']);
  const terminal = onTerminal(cluster, `echo "process $$"; exec ${serve}`);
  await terminal.see('Serving');
  process.kill(Number(/process (\d+)/.exec(terminal.screen())?.[1]), 'SIGHUP');
  expect(await terminal.outcome).toMatchObject({ status: 0 });
});
