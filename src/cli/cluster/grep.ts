// `maplejuice grep`: searches the node logs of all members at once. It prints matches as they arrive, as grep's
// lines behind the node's address or as one JSON object, and then tells how each node answered.

import { setMaxListeners } from 'node:events';
import {
  OperationError,
  UsageError,
  causeOf,
  formatCount,
  formatDuration,
  printable,
} from '../../base/index.ts';
import { identify, members, type ListedMember, type NodeDescription } from '../../client/cluster-methods.ts';
import {
  MAX_PATTERN_CHARACTERS,
  searchLog,
  type LogFinding,
  type LogQuery,
} from '../../client/log-search.ts';
import { NoAnswerError, RpcError, isRpcError, type Peer } from '../../net/method.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { alignColumns, formatJson, printLine, writeOutput } from '../terminal.ts';
import { queryOf, type GrepFlags } from './grep-options.ts';

interface NodeResult {
  address: string;
  /** The number of matching lines. After an error, it counts those that came before the error. */
  count: number;
  error?: string;
}

interface Printer {
  print(address: string, findings: LogFinding[]): Promise<void>;
  finish(nodes: NodeResult[], total: number): Promise<void>;
}

function formatFinding(address: string, finding: LogFinding, flags: GrepFlags): string | undefined {
  if (finding.kind === 'gap') return '--';
  if (finding.kind === 'count') {
    const { file, count } = finding;
    if (flags.filesWithMatches) return count > 0 ? `${address}:${file}` : undefined;
    if (flags.filesWithoutMatch) return count === 0 ? `${address}:${file}` : undefined;
    return flags.filename ? `${address}:${file}:${count}` : String(count);
  }
  const { kind, file, line, text } = finding;
  return flags.filename ? [address, file, line, text].join(kind === 'match' ? ':' : '-') : text;
}

function textPrinter(flags: GrepFlags): Printer {
  return {
    print: async (address, findings) => {
      const lines = flags.quiet
        ? []
        : findings.flatMap((finding) => formatFinding(address, finding, flags) ?? []);
      if (lines.length > 0) await writeOutput(`${printable(lines.join('\n'))}\n`);
    },
    finish: () => Promise.resolve(),
  };
}

/** The object is written in pieces, since the matches need not fit in memory. */
function jsonPrinter(): Printer {
  const opening = '{"matches":[';
  let isOpen = false;
  return {
    print: async (address, findings) => {
      const items = findings.flatMap((finding) => {
        if (finding.kind === 'gap' || finding.kind === 'count') return [];
        const { kind, ...match } = finding;
        return formatJson({ address, ...match, ...(kind === 'context' && { context: true }) });
      });
      if (items.length === 0) return;
      const lead = isOpen ? ',' : opening;
      isOpen = true;
      await writeOutput(lead + items.join(','));
    },
    finish: (nodes, total) =>
      writeOutput(`${isOpen ? '' : opening}],"nodes":${formatJson(nodes)},"total":${total}}\n`),
  };
}

const QUICK_ANSWER_MS = 400;

interface Search extends Pick<ClusterInvocation<GrepFlags>, 'cluster' | 'signal'> {
  query: LogQuery;
  printer: Printer;
}

interface LogSource {
  /** The address by which the cluster knows the node. */
  address: string;
  peer: Peer;
  /** Set if the node has been asked already, and did not answer. */
  failure?: Error | undefined;
}

/** Gives a node that is probably down only a moment, so that it does not hold up every search until it is back. */
async function identifyQuickly(
  { cluster }: ClusterInvocation<GrepFlags>,
  peer: Peer,
): Promise<NodeDescription | Error> {
  const signal = AbortSignal.timeout(QUICK_ANSWER_MS);
  return cluster.rpc.call(peer, identify, {}, { signal }).catch((error: unknown) => {
    if (error instanceof RpcError) return error;
    return new NoAnswerError(peer.address, `it was silent for ${formatDuration(QUICK_ANSWER_MS)}`);
  });
}

/** A failed member is asked too: it may only be cut off from the others. */
async function sourceOf(
  invocation: ClusterInvocation<GrepFlags>,
  { address, nodeId: id, state }: ListedMember,
): Promise<LogSource> {
  const peer = { address, id };
  const answer = state === 'failed' ? await identifyQuickly(invocation, peer) : undefined;
  return { address, peer, failure: answer instanceof Error ? answer : undefined };
}

/** A node that cannot join has its reasons in its own node log, so the named one is searched though it is no member. */
async function sourcesOf(invocation: ClusterInvocation<GrepFlags>): Promise<LogSource[]> {
  const { cluster } = invocation;
  const { node, address: reached } = await cluster.identifyAny();
  const direct = { address: node.address, peer: { address: reached } };
  if (node.cluster === null) return [direct];
  const peer = { address: cluster.address };
  const identifying = reached === peer.address ? undefined : identifyQuickly(invocation, peer);
  const listed = (await cluster.call(members, {})).filter(({ state }) => state !== 'left');
  const sources = await Promise.all(
    listed.map(async (member) => (member.nodeId === node.nodeId ? direct : sourceOf(invocation, member))),
  );
  const named = await identifying;
  if (named instanceof Error || named?.cluster !== null) return sources;
  return [...sources.filter(({ address }) => address !== named.address), { address: named.address, peer }];
}

async function searchNode(
  { address, peer, failure }: LogSource,
  search: Search,
): Promise<NodeResult & { cause?: unknown }> {
  const { cluster, query, printer, signal } = search;
  if (failure) return { address, count: 0, error: failure.message };
  let count = 0;
  let lastLine = '';
  let printFailure: unknown;
  try {
    for await (const findings of searchLog(cluster.rpc, peer, query, signal)) {
      for (const finding of findings) {
        if (finding.kind === 'count') count += finding.count;
        if (finding.kind !== 'match') continue;
        // With -o, one line can be found several times over.
        const line = `${finding.file}:${finding.line}`;
        if (line !== lastLine) count++;
        lastLine = line;
      }
      await printer.print(address, findings).catch((error: unknown) => {
        printFailure = error;
        throw error;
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

function printCounts(nodes: NodeResult[], total: number): void {
  const answered = nodes.filter(({ error }) => error === undefined);
  const rows = nodes
    .filter(({ error, count }) => error === undefined || count > 0)
    .map(({ address, count }) => [`${address}:`, formatCount(count, 'line')]);
  rows.push([
    'total:',
    `${formatCount(total, 'line')} from ${answered.length} of ${formatCount(nodes.length, 'node')}`,
  ]);
  const silences = nodes.flatMap(({ address, error }) =>
    error ? `${address} did not answer. ${error}` : [],
  );
  printLine(printable([...alignColumns(rows), ...silences].join('\n')));
}

export async function grep(invocation: ClusterInvocation<GrepFlags>): Promise<void> {
  const { flags } = invocation;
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
  const nodes = results.map(({ cause, ...result }) => result);
  const total = nodes.reduce((sum, { count }) => sum + count, 0);
  await printer.finish(nodes, total);
  if (!flags.json && !flags.quiet) printCounts(nodes, total);
  if (nodes.every(({ error }) => error !== undefined))
    throw new RpcError('failed', 'No node finished the search.');
  if (flags.quiet && total === 0) process.exitCode = 1;
}
