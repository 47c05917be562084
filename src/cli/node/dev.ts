// `maplejuice dev`: a whole cluster on this machine, to try things on.

import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { OperationError, formatCount, printable, readWholeNumber, shellWord } from '../../base/index.ts';
import { members, type ListedMember } from '../../client/index.ts';
import { voterCountFor } from '../../consensus/index.ts';
import { DEFAULT_PORT, MAX_PORT, RpcClient, deriveKeys } from '../../net/index.ts';
import { secretFileOf } from '../cluster/target.ts';
import type { Invocation } from '../command-entry.ts';
import { alignColumns, report } from '../output.ts';
import { colour, printLine, printWarning } from '../terminal.ts';
import { DevNode, type DevNodeOptions } from './dev-node.ts';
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

/** With its votes handed out too, so that the user can kill a node at once. */
function isComplete(listed: ListedMember[], nodeCount: number): boolean {
  const alive = listed.filter(({ state }) => state === 'alive');
  return (
    alive.length >= nodeCount &&
    alive.some(({ master }) => master) &&
    alive.filter(({ voter }) => voter).length >= voterCountFor(nodeCount)
  );
}

async function formCluster(nodes: DevNode[], secret: string, signal: AbortSignal): Promise<void> {
  const rpc = new RpcClient(deriveKeys(secret));
  const deadlineMs = performance.now() + READY_TIMEOUT_MS;
  try {
    for (const node of nodes) {
      // A node that has not joined yet refuses the question.
      while (!isComplete(await rpc.call(node, members, {}, { signal }).catch(() => []), nodes.length)) {
        if (performance.now() > deadlineMs) {
          throw new OperationError(
            'The nodes did not form a cluster. Add --log2screen to see why. ' +
              'With --data, start at least as many nodes as last time.',
          );
        }
        await sleep(POLL_INTERVAL_MS, undefined, { signal });
      }
    }
  } finally {
    rpc.close();
  }
}

/** Fills `nodes` as it goes, so that the caller can stop those that have started. */
async function startNodes(
  nodes: DevNode[],
  nodeCount: number,
  shared: Omit<DevNodeOptions, 'joinAddress'>,
  signal: AbortSignal,
): Promise<void> {
  const unlessEnded = (step: Promise<unknown>): Promise<unknown> => {
    signal.throwIfAborted();
    return Promise.race([
      step,
      once(signal, 'abort'),
      ...nodes.map(async (node) => Promise.reject(await node.ended)),
    ]);
  };
  const founder = new DevNode({ ...shared, joinAddress: undefined });
  nodes.push(founder);
  // Were its port another cluster's, the others would join that one.
  await unlessEnded(founder.started);
  signal.throwIfAborted();
  for (let index = 1; index < nodeCount; index++)
    nodes.push(new DevNode({ ...shared, port: shared.port + 2 * index, joinAddress: founder.address }));
  await unlessEnded(Promise.all(nodes.map(({ started }) => started)));
  await unlessEnded(formCluster(nodes, shared.secret, signal));
  signal.throwIfAborted();
}

async function announce(nodes: DevNode[], port: number, flags: DevFlags): Promise<void> {
  const listed = nodes.map(({ address, pid, dataFolder }) => ({ address, pid, dataFolder }));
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
async function watch(nodes: DevNode[], signal: AbortSignal): Promise<void> {
  const ends = nodes.map(async ({ ended }) => {
    const { message } = await ended;
    if (!signal.aborted) printWarning(message);
  });
  if (!signal.aborted) await Promise.race([once(signal, 'abort'), Promise.all(ends)]);
  if (!signal.aborted) throw new OperationError('Every node has ended.');
}

export async function dev(invocation: Invocation): Promise<void> {
  const flags: DevFlags = invocation.flags;
  const nodeCount = readWholeNumber('--nodes', flags.nodes ?? '', 1, MAX_NODES);
  const port = readWholeNumber('--port', flags.port ?? '', 1, MAX_PORT + 1 - 2 * nodeCount);
  const secret = takeSecret(secretFileOf(flags));
  const folder =
    flags.data === undefined ? mkdtempSync(join(tmpdir(), 'maplejuice-dev-')) : resolve(flags.data);
  const finished = new AbortController();
  const signal = AbortSignal.any([invocation.signal, finished.signal]);
  const nodes: DevNode[] = [];
  try {
    await startNodes(
      nodes,
      nodeCount,
      { port, folder, secret, log2screen: flags.log2screen === true },
      signal,
    );
    await announce(nodes, port, flags);
    await watch(nodes, signal);
  } catch (error) {
    // Ctrl-C is how this command ends.
    if (!signal.aborted) throw error;
  } finally {
    finished.abort();
    await Promise.all(nodes.map((node) => node.stop()));
    if (flags.data === undefined) rmSync(folder, { recursive: true, force: true });
  }
}
