// `maplejuice grep`: searches all members' logs at once, and tells how each node answered.

import { setMaxListeners } from 'node:events';
import { OperationError, UsageError, causeOf, formatCount, printable } from '../../base/index.ts';
import { MAX_PATTERN_CHARACTERS, identify, members, searchLog, type LogQuery } from '../../client/index.ts';
import { RpcError, isRpcError, type Peer } from '../../net/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { alignColumns } from '../output.ts';
import { printLine } from '../terminal.ts';
import { queryOf, type GrepFlags } from './options.ts';
import { jsonPrinter, textPrinter, type NodeTally, type Printer } from './printer.ts';

/** The named node has been passed over once already. */
const OUTSIDER_SILENCE_MS = 200;

interface Search extends Pick<ClusterInvocation, 'cluster' | 'signal'> {
  query: LogQuery;
  printer: Printer;
}

interface Source {
  /** As the cluster knows the node. */
  address: string;
  peer: Peer;
}

/** A node that cannot join has its reasons in its own log, so it is searched beside the cluster that it was in. */
async function namedOutsider({ cluster, signal }: ClusterInvocation): Promise<Source[]> {
  const peer = { address: cluster.address };
  const node = await cluster.rpc
    .call(peer, identify, {}, { signal, timeoutMs: OUTSIDER_SILENCE_MS })
    .catch(() => undefined);
  return node?.cluster === null ? [{ address: node.address, peer }] : [];
}

/** Failed members are asked too: one may only be cut off from the others. */
async function sourcesOf(invocation: ClusterInvocation): Promise<Source[]> {
  const { cluster } = invocation;
  const { node, address: reached } = await cluster.identifyAny();
  const direct = { address: node.address, peer: { address: reached } };
  if (node.cluster === null) return [direct];
  const outsiders = reached === cluster.address ? [] : await namedOutsider(invocation);
  const sources = (await cluster.call(members, {}))
    .filter(({ state, address }) => state !== 'left' && address !== outsiders[0]?.address)
    .map(({ address, nodeId: id }) => (id === node.nodeId ? direct : { address, peer: { address, id } }));
  return [...sources, ...outsiders];
}

async function searchNode(
  { address, peer }: Source,
  search: Search,
): Promise<NodeTally & { cause?: unknown }> {
  const { cluster, query, printer, signal } = search;
  let count = 0;
  let lastPlace = '';
  let printFailure: unknown;
  try {
    for await (const findings of searchLog(cluster.rpc, peer, query, signal)) {
      for (const finding of findings) {
        if (finding.kind === 'count') count += finding.count;
        if (finding.kind !== 'match') continue;
        // With -o, one line can be found several times over.
        const place = `${finding.file}:${finding.line}`;
        if (place !== lastPlace) count++;
        lastPlace = place;
      }
      await printer.print(address, findings).catch((error: unknown) => {
        throw (printFailure = error);
      });
    }
    return { address, count };
  } catch (error) {
    if (error === printFailure || signal.aborted) throw error;
    const message =
      error instanceof OperationError ? error.message : `The reply was cut short: ${causeOf(error)}.`;
    return { address, count, error: message, cause: error };
  }
}

function printTallies(tallies: NodeTally[], total: number): void {
  const answered = tallies.filter(({ error }) => error === undefined);
  const rows = tallies
    .filter(({ error, count }) => error === undefined || count > 0)
    .map(({ address, count }) => [`${address}:`, formatCount(count, 'line')]);
  rows.push([
    'total:',
    `${formatCount(total, 'line')} from ${answered.length} of ${formatCount(tallies.length, 'node')}`,
  ]);
  const silences = tallies.flatMap(({ address, error }) =>
    error ? `${address} did not answer. ${error}` : [],
  );
  printLine(printable([...alignColumns(rows), ...silences].join('\n')));
}

export async function grep(invocation: ClusterInvocation): Promise<void> {
  const flags: GrepFlags = invocation.flags;
  const query = queryOf(invocation);
  if (query.patterns.length > MAX_PATTERN_CHARACTERS)
    throw new UsageError(`The patterns may have ${MAX_PATTERN_CHARACTERS} characters in all. Shorten them.`);
  const printer = flags.json ? jsonPrinter() : textPrinter(flags);
  const sources = await sourcesOf(invocation);
  setMaxListeners(0, invocation.signal);
  const results = await Promise.all(
    sources.map((source) => searchNode(source, { ...invocation, query, printer })),
  );
  if (results.every(({ error, count }) => error !== undefined && count === 0)) {
    const refusal = results.find(({ cause }) => isRpcError(cause, 'bad-pattern'));
    if (refusal) throw new UsageError(`${refusal.error}. Check the pattern and its options.`);
  }
  const tallies = results.map(({ cause, ...tally }) => tally);
  const total = tallies.reduce((sum, { count }) => sum + count, 0);
  await printer.finish(tallies, total);
  if (!flags.json && !flags.quiet) printTallies(tallies, total);
  if (tallies.every(({ error }) => error !== undefined))
    throw new RpcError('failed', 'No node finished the search.');
  if (flags.quiet && total === 0) process.exitCode = 1;
}
