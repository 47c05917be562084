// `maplejuice search query`: prints a page of results.

import { Chalk } from 'chalk';
import { formatCount, printable } from '../../base/index.ts';
import { clientAddressOf, excerptOf, parseQuery, type Answer, type Result } from '../../search/index.ts';
import type { Invocation } from '../command-entry.ts';
import { colour, printLine, report, writeOutput } from '../terminal.ts';
import { askMaster } from './client.ts';
import { settingsOf } from './settings.ts';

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

export async function query(invocation: Invocation): Promise<void> {
  const { server, page = '1', json }: { server?: string; page?: string; json?: boolean } = invocation.flags;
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
