// Searching one node's log. The reply is text: grep's own lines, empty lines that show that the node is
// still at work, and last an outcome as a line of JSON.

import * as z from 'zod';
import { KIB } from '../base/index.ts';
import { RpcError, defineStream, type Peer } from '../net/method.ts';
import type { RpcClient } from '../net/rpc-client.ts';

export const MAX_PATTERN_CHARACTERS = 32 * KIB;
const SILENCE_TIMEOUT_MS = 10_000;

const lineCount = z.int().min(0).optional();

const logQuery = z.object({
  /** As in grep, a line end separates several. */
  patterns: z
    .string()
    .max(MAX_PATTERN_CHARACTERS)
    .regex(/^[^\0]*$/),
  /** Each is one of grep's own short options. No other text of a query reaches grep as an option. */
  switches: z.array(z.enum(['E', 'F', 'G', 'P', 'i', 'v', 'w', 'x', 'o', 'c'])).max(10),
  maxCount: lineCount,
  linesAfter: lineCount,
  linesBefore: lineCount,
});

export type LogQuery = z.infer<typeof logQuery>;

export const searchLogMethod = defineStream('log.search', logQuery);

export interface SearchOutcome {
  /** The code is `bad-pattern` if grep refused the query. */
  error?: { code: string; message: string };
}

export type LogFinding =
  | { kind: 'match' | 'context'; file: string; line: number; text: string }
  | { kind: 'count'; file: string; count: number }
  | { kind: 'gap' };

function readFinding(text: string): LogFinding {
  const [, file, mark, digits, rest] = /^([^:-]+)([:-])(\d+)(?:\2(.*))?$/s.exec(text) ?? [];
  if (file === undefined) return { kind: 'gap' };
  if (rest === undefined) return { kind: 'count', file, count: Number(digits) };
  return { kind: mark === ':' ? 'match' : 'context', file, line: Number(digits), text: rest };
}

/** Yields the findings in batches, from the oldest file on, and no faster than they are taken. */
export async function* searchLog(
  rpc: RpcClient,
  peer: Peer,
  query: LogQuery,
  signal: AbortSignal,
): AsyncGenerator<LogFinding[]> {
  const reply = await rpc.open(peer, searchLogMethod, query, { signal, timeoutMs: SILENCE_TIMEOUT_MS });
  let unfinished = '';
  let outcome: SearchOutcome | undefined;
  for await (const chunk of reply.setEncoding('utf8') as AsyncIterable<string>) {
    const lines = chunk.split('\n');
    lines[0] = unfinished + (lines[0] ?? '');
    unfinished = lines.pop() ?? '';
    if (lines.at(-1)?.startsWith('{')) outcome = JSON.parse(lines.pop() ?? '') as SearchOutcome;
    yield lines.filter(Boolean).map(readFinding);
  }
  if (outcome === undefined) throw new RpcError('unreachable', 'The reply was cut short.');
  if (outcome.error) throw new RpcError(outcome.error.code, outcome.error.message);
}
