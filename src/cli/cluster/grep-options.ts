// The options of `grep`, which are the system grep's own, and the query that they make.

import { InvalidArgumentError, Option, type Command } from 'commander';
import { UsageError, quote } from '../../base/index.ts';
import type { LogQuery } from '../../client/log-search.ts';
import { collect, type Invocation } from '../command-entry.ts';

type Switch = LogQuery['switches'][number];

export interface GrepFlags {
  regexp?: string[];
  maxCount?: number;
  afterContext?: number;
  beforeContext?: number;
  context?: number;
  count?: boolean;
  filesWithMatches?: boolean;
  filesWithoutMatch?: boolean;
  quiet?: boolean;
  filename?: boolean;
  json?: boolean;
  /** Each of the `SWITCHES`, by its name in camel case. */
  [name: string]: unknown;
}

const SWITCHES: [letter: Switch, name: string, description: string][] = [
  ['E', 'extended-regexp', 'PATTERN is an extended regular expression'],
  ['F', 'fixed-strings', 'PATTERN is plain text'],
  ['G', 'basic-regexp', 'PATTERN is a basic regular expression (the default)'],
  ['P', 'perl-regexp', 'PATTERN is a Perl regular expression'],
  ['i', 'ignore-case', 'ignore letter case'],
  ['v', 'invert-match', 'select the lines that do not match'],
  ['w', 'word-regexp', 'match whole words only'],
  ['x', 'line-regexp', 'match whole lines only'],
  ['o', 'only-matching', 'print only the part that matches'],
];

/** These options ask for what is done anyway, or only for colour, and people type them out of habit. */
const IGNORED = [
  ...['-n, --line-number', '-H, --with-filename', '-a, --text', '-I', '-s, --no-messages', '--line-buffered'],
  ...['--color', '--colour', '--color=auto', '--color=always', '--color=never'],
];

const REFUSED = [
  ...['-f, --file', '-r, --recursive', '-R, --dereference-recursive', '-d, --directories', '-D, --devices'],
  ...['--include', '--exclude', '--exclude-from', '--exclude-dir', '--label'],
];

function readCount(text: string): number {
  if (!/^\d{1,15}$/.test(text)) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

export function defineGrep(command: Command): void {
  command
    .usage('[options] PATTERN')
    .argument('[PATTERN...]')
    .helpOption('--help')
    .option('-e, --regexp <PATTERN>', 'a pattern, which may start with - (repeats)', collect);
  for (const [letter, name, description] of SWITCHES) command.option(`-${letter}, --${name}`, description);
  command
    .option('-m, --max-count <N>', 'stop after N matching lines of each file', readCount)
    .option('-A, --after-context <N>', 'print N lines after each match too', readCount)
    .option('-B, --before-context <N>', 'print N lines before each match too', readCount)
    .option('-C, --context <N>', 'both of those; -N is the same', readCount)
    .option('-c, --count', 'print only address:file:count')
    .option('-l, --files-with-matches', 'print only the files that match')
    .option('-L, --files-without-match', 'print only the files that do not')
    .option('-h, --no-filename', 'print the text alone')
    .option('-q, --quiet', 'print nothing, and exit with 1 if no line matches');
  for (const flags of IGNORED) command.addOption(new Option(flags).hideHelp());
  for (const flags of REFUSED) {
    const option = new Option(`${flags} [VALUE]`).hideHelp();
    command.addOption(option).on(`option:${option.name()}`, () => {
      throw new UsageError(
        `grep searches the members' logs and no other file, so it takes no ${flags.replace(',', ' or')}.`,
      );
    });
  }
}

function isCounting({ count, filesWithMatches, filesWithoutMatch, quiet }: GrepFlags): boolean {
  return Boolean(count || filesWithMatches || filesWithoutMatch || quiet);
}

export function queryOf({ operands, flags }: Invocation<GrepFlags>): LogQuery {
  const { regexp, maxCount, afterContext, beforeContext, ...rest } = flags;
  // The parser takes -3 for an operand. It is the pattern only where there is no other.
  const shortIndex =
    regexp || operands.length > 1 ? operands.findIndex((word) => /^-\d{1,15}$/.test(word)) : -1;
  const context = shortIndex < 0 ? rest.context : -Number(operands[shortIndex]);
  const words = operands.filter((_, index) => index !== shortIndex);
  const patterns = regexp ?? words.splice(0, 1);
  if (patterns.length === 0) throw new UsageError("Give a pattern, as in: maplejuice grep -i 'failed'");
  if (words[0] !== undefined) {
    throw new UsageError(
      `grep searches the members' logs, so it takes no file such as ${quote(words[0])}. ` +
        'Put quotes around a pattern that has spaces.',
    );
  }
  const isSet = (name: string): unknown => flags[new Option(`--${name}`).attributeName()];
  const switches = SWITCHES.filter(([, name]) => isSet(name)).map(([letter]) => letter);
  return {
    patterns: patterns.join('\n'),
    switches: isCounting(flags) ? [...switches, 'c'] : switches,
    maxCount,
    linesAfter: afterContext ?? context,
    linesBefore: beforeContext ?? context,
  };
}
