// `maplejuice search query`: asks a search master over HTTP, as any other client would, and prints a page of results.

import { get, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { Chalk } from 'chalk';
import {
  OperationError,
  UsageError,
  causeOf,
  formatCount,
  formatDuration,
  printable,
} from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import { clientAddressOf } from '../../search/config.ts';
import { excerptOf, parseQuery, type Answer, type Result } from '../../search/query.ts';
import type { Invocation } from '../command-entry.ts';
import { colour, printLine, report, writeOutput } from '../terminal.ts';
import { settingsOf, type SettingFlags } from './settings.ts';

const EXCERPT_CHARACTERS = 150;

const paint = new Chalk({ level: process.stdout.isTTY ? colour.level : 0 });

function linesOf({ position, relevance, file, snippet }: Result, words: string[]): string {
  const rank = `${position + 1}.`.padStart(3);
  const name = printable(file).replaceAll('\n', '\\n');
  const excerpt = excerptOf(snippet, words, EXCERPT_CHARACTERS).map(({ text, isMatch }) =>
    isMatch ? paint.bold.yellow(text) : printable(text),
  );
  const share = paint.dim(`(${Math.round(100 * relevance)}%)`);
  return `${rank} ${paint.cyan(name)} ${share}\n${' '.repeat(rank.length)} ${excerpt.join('')}\n`;
}

function summaryOf({ total, page, pages }: Answer): string {
  if (total === 0) return 'No document matches.';
  const count = formatCount(total, 'document');
  if (page > pages) return `There is no page ${page}: the results end on page ${pages}, after ${count}.`;
  return `${count}, page ${page} of ${pages}.${page < pages ? ` For more, add --page ${page + 1}.` : ''}`;
}

export async function query(
  invocation: Invocation<SettingFlags & { server?: string; page?: string }>,
): Promise<void> {
  const { server, page = '1', json } = invocation.flags;
  const { settings, words: typed } = settingsOf(invocation);
  const text = typed.join(' ');
  const { words } = parseQuery(text, page);
  const path = `/search?${new URLSearchParams({ q: text, page })}`;
  const answer = await askMaster<Answer>(
    clientAddressOf(settings, server),
    path,
    'results',
    invocation.signal,
  );
  if (json) return report({ json }, answer, []);
  await writeOutput(answer.results.map((result) => linesOf(result, words)).join(''));
  printLine(summaryOf(answer));
}

const TIMEOUT_MS = 30_000;

function parseObject(body: string): { error?: unknown } | undefined {
  try {
    return Object(JSON.parse(body)) as object;
  } catch {
    return undefined;
  }
}

/** A reply that lacks `field` is taken to come from some other kind of server. */
export async function askMaster<Reply>(
  address: string,
  path: string,
  field: keyof Reply,
  signal: AbortSignal,
): Promise<Reply> {
  let status, reply;
  try {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const request = get(`http://${address}${path}`, { signal, agent: false, timeout: TIMEOUT_MS }, resolve);
      request.on('error', reject);
      request.on('timeout', () =>
        request.destroy(new Error(`it was silent for ${formatDuration(TIMEOUT_MS)}`)),
      );
    });
    [status, reply] = [response.statusCode, parseObject(await text(response))];
  } catch (error) {
    signal.throwIfAborted();
    throw new RpcError(
      'unreachable',
      `No search master answers at ${address}: ${causeOf(error)}. Start one with search dev, or name its HTTP_PORT with --server.`,
    );
  }
  if (status === 200 && reply && field in reply) return reply as Reply;
  if (status !== 404 && typeof reply?.error === 'string')
    throw status === 400 ? new UsageError(reply.error) : new OperationError(reply.error);
  throw new RpcError(
    'unreachable',
    `What answers at ${address} is not a search master. Name its HTTP_PORT with --server.`,
  );
}
