// Searches every member's log, and keeps the newest matches.

import * as z from 'zod';
import { formatDuration } from '../base/index.ts';
import {
  MAX_PATTERN_CHARACTERS,
  members,
  searchLog,
  type ListedMember,
  type LogQuery,
} from '../client/index.ts';
import { RpcError, type HttpApp } from '../net/index.ts';
import type { OwnNode } from './own-node.ts';
import { whileWanted } from './requests.ts';
import type { LogLine, LogSearchView } from './views.ts';

const MAX_LINES = 500;
const MAX_SEARCH_MS = 20_000;
const TIME_LENGTH = new Date(0).toISOString().length;

const flag = z.stringbool().default(false);
const ofSearch = z.object({
  text: z.string().max(MAX_PATTERN_CHARACTERS).default(''),
  regex: flag,
  matchCase: flag,
});

/** A line starts with its time. */
function newestFirst(a: LogLine, b: LogLine): number {
  const [one, other] = [a.text.slice(0, TIME_LENGTH), b.text.slice(0, TIME_LENGTH)];
  return one === other ? b.line - a.line : one < other ? 1 : -1;
}

async function searchMember(
  { rpc }: OwnNode,
  { nodeId: id, address, state }: ListedMember,
  query: LogQuery,
  wanted: AbortSignal,
): Promise<LogSearchView['nodes'][number] & { lines: LogLine[] }> {
  let lines: LogLine[] = [];
  let count = 0;
  if (state === 'failed') return { address, count, lines, error: 'It has failed.' };
  const signal = AbortSignal.any([wanted, AbortSignal.timeout(MAX_SEARCH_MS)]);
  try {
    for await (const findings of searchLog(rpc, { id, address }, query, signal)) {
      const matches = findings.flatMap((found) =>
        found.kind === 'match' ? { ...found, node: address } : [],
      );
      count += matches.length;
      lines = lines.concat(matches).slice(-MAX_LINES);
    }
    return { address, count, lines };
  } catch (error) {
    const tooLong = `The search was stopped after ${formatDuration(MAX_SEARCH_MS)}, before the newest lines.`;
    if (signal.aborted) return { address, count, lines, error: tooLong };
    if (!(error instanceof RpcError) || ['bad-pattern', 'bad-request'].includes(error.code)) throw error;
    return { address, count, lines, error: error.message };
  }
}

export function serveLogSearch(app: HttpApp, node: OwnNode): void {
  app.get('/dashboard/logs', async (request, reply): Promise<LogSearchView> => {
    const { text, regex, matchCase } = ofSearch.parse(request.query);
    const query: LogQuery = { patterns: text, switches: [regex ? 'E' : 'F'] };
    if (!matchCase) query.switches.push('i');
    const signal = whileWanted(reply);
    const present = (await node.shared(members, {})).filter(({ state }) => state !== 'left');
    const results = await Promise.all(present.map((member) => searchMember(node, member, query, signal)));
    return {
      lines: results
        .flatMap(({ lines }) => lines)
        .sort(newestFirst)
        .slice(0, MAX_LINES),
      nodes: results.map(({ lines, ...outcome }) => outcome),
    };
  });
}
