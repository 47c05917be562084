// `maplejuice dev`: a whole cluster on this machine, to try things on.

import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { devNull, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import {
  OperationError,
  formatCount,
  prepareDataFolder,
  printable,
  readWholeNumber,
  shellWord,
} from '../../base/index.ts';
import { members, type ListedMember } from '../../client/cluster-methods.ts';
import { DEFAULT_PORT, LOOPBACK, MAX_PORT } from '../../net/address.ts';
import { retry } from '../../net/retry.ts';
import { RpcClient } from '../../net/rpc-client.ts';
import { deriveKeys } from '../../net/secret.ts';
import { voterCountFor } from '../../raft/voter-policy.ts';
import type { Invocation } from '../command-entry.ts';
import { secretFileOf } from '../connection.ts';
import { Supervisor, type Supervised } from '../supervisor.ts';
import { alignColumns, colour, printLine, printWarning, report } from '../terminal.ts';
import { takeSecret } from './secret.ts';

const MAX_NODES = 50;
const POLL_INTERVAL_MS = 100;
const READY_TIMEOUT_MS = 120_000;

interface DevFlags {
  nodes?: string;
  port?: string;
  data?: string;
  secretFile?: string;
  log2screen?: boolean;
  json?: boolean;
}

interface DevNode {
  address: string;
  dataFolder: string;
  server: Supervised;
}

/** A cluster is complete only once it has all of its voters, so that the user can kill a node at once. */
function isComplete(listed: ListedMember[], nodeCount: number): boolean {
  const alive = listed.filter(({ state }) => state === 'alive');
  return (
    alive.length >= nodeCount &&
    alive.some(({ master }) => master) &&
    alive.filter(({ voter }) => voter).length >= voterCountFor(nodeCount)
  );
}

async function formCluster(nodes: DevNode[], { secret, signal }: Supervisor): Promise<void> {
  const rpc = new RpcClient(deriveKeys(secret));
  const deadlineMs = performance.now() + READY_TIMEOUT_MS;
  try {
    for (const node of nodes) {
      const maxWaitMs = deadlineMs - performance.now();
      const isFormed = await retry(
        { maxWaitMs, signal, intervalMs: POLL_INTERVAL_MS, until: Boolean },
        async () =>
          // A node that has not joined yet refuses the question.
          isComplete(await rpc.call(node, members, {}, { signal }).catch(() => []), nodes.length),
      );
      if (!isFormed) {
        throw new OperationError(
          'The nodes did not form a cluster. Add --log2screen to see why. ' +
            'With --data, start at least as many nodes as last time.',
        );
      }
    }
  } finally {
    rpc.close();
  }
}

function dataFolderOf(folder: string, port: number): string {
  return join(folder, `node-${port}`);
}

/** If the first node's folder was emptied and others are kept, it must join their cluster, and not found a second. */
function foundingArguments(folder: string, [firstPort, ...otherPorts]: number[]): string[] {
  const isKept = (port: number): boolean => existsSync(join(dataFolderOf(folder, port), 'node.json'));
  const listed = isKept(firstPort!) ? [] : otherPorts.filter(isKept);
  return ['--introducer', ...listed.flatMap((port) => ['--join', `${LOOPBACK}:${port}`])];
}

function startNode(
  supervisor: Supervisor,
  port: number,
  folder: string,
  flags: DevFlags,
  joinArguments: string[],
): DevNode {
  const address = `${LOOPBACK}:${port}`;
  const dataFolder = dataFolderOf(folder, port);
  const args = [
    ...['node', '--headless', '--port', String(port), '--data', dataFolder],
    ...joinArguments,
    ...(flags.log2screen ? ['--log2screen'] : []),
    // An introducers file that is meant for a real cluster must not lead these nodes into it.
    ...['--introducers', devNull],
  ];
  const onMessage = (line: string): void => printLine(`${address} ${printable(line)}`);
  return {
    address,
    dataFolder,
    server: supervisor.start({ title: `The node at ${address}`, args, onMessage }),
  };
}

async function announce(nodes: DevNode[], port: number, flags: DevFlags): Promise<void> {
  const listed = nodes.map(({ address, server, dataFolder }) => ({ address, pid: server.pid, dataFolder }));
  if (flags.json) return report({ json: true }, { nodes: listed }, []);
  const rows = listed.map(({ address, pid, dataFolder }) => [address, `pid ${pid}`, printable(dataFolder)]);
  const options = [
    ...(port === DEFAULT_PORT ? [] : [`--node 127.0.0.1:${port}`]),
    ...(flags.secretFile === undefined ? [] : [`--secret-file ${shellWord(flags.secretFile)}`]),
  ];
  printLine(
    [
      `A cluster of ${formatCount(nodes.length, 'node')} is ${colour.green('ready')}.`,
      ...alignColumns(rows).map((row) => `  ${row}`),
      `In another terminal, try: ${['maplejuice console', ...options].join(' ')}`,
      `Ctrl-C ends the nodes${flags.data === undefined ? ' and deletes their data; --data DIR would keep it' : ''}.`,
    ].join('\n'),
  );
}

/** The user may kill nodes, to watch the others cope. */
async function watch({ servers, signal }: Supervisor): Promise<void> {
  const ends = servers.map(async ({ ended }) => {
    const { message } = await ended;
    if (!signal.aborted) printWarning(message);
  });
  if (!signal.aborted) await Promise.race([once(signal, 'abort'), Promise.all(ends)]);
  if (!signal.aborted) throw new OperationError('Every node has ended.');
}

export async function dev({ flags, signal }: Invocation<DevFlags>): Promise<void> {
  const nodeCount = readWholeNumber('--nodes', flags.nodes ?? '', 1, MAX_NODES);
  const port = readWholeNumber('--port', flags.port ?? '', 1, MAX_PORT + 1 - 2 * nodeCount);
  const secret = takeSecret(secretFileOf(flags));
  const folder =
    flags.data === undefined ? mkdtempSync(join(tmpdir(), 'maplejuice-dev-')) : resolve(flags.data);
  prepareDataFolder(folder);
  try {
    await Supervisor.run(secret, signal, async (supervisor) => {
      const ports = Array.from({ length: nodeCount }, (_, index) => port + 2 * index);
      const founder = startNode(supervisor, port, folder, flags, foundingArguments(folder, ports));
      // The founder must listen first: if another cluster had its port, the other nodes would join that cluster.
      await supervisor.unlessEnded(founder.server.started);
      const nodes = [founder];
      for (const other of ports.slice(1))
        nodes.push(startNode(supervisor, other, folder, flags, ['--join', founder.address]));
      await supervisor.unlessEnded(Promise.all(nodes.map(({ server }) => server.started)));
      await supervisor.unlessEnded(formCluster(nodes, supervisor));
      await announce(nodes, port, flags);
      await watch(supervisor);
    });
  } finally {
    if (flags.data === undefined) rmSync(folder, { recursive: true, force: true });
  }
}
