// Splits a console's line into words, with a shell's quoting and comments. Nothing is expanded.

import { homedir } from 'node:os';
import { UsageError } from '../../base/index.ts';

const MAX_LINE_CHARACTERS = 100_000;

const PIECE =
  /\$'(?<coded>(?:\\x[\da-fA-F]{2}|[^'\\])*)'|'(?<single>[^']*)'|"(?<double>(?:\\.|[^"\\])*)"|\\(?<escaped>.)|(?<bare>[^\s'"\\][^\s'"\\$]*)|(?<space>\s+)|./gsu;

export interface Word {
  text: string;
  /** The word as it was typed, with its quotes. */
  typed: string;
}

/** Reads the inside of `$'a\x0ab'`, which is how a printed command spells a word with control characters. */
function decode(coded: string | undefined): string | undefined {
  return coded?.replace(/(?:\\x..)+/g, (bytes) => Buffer.from(bytes.replaceAll('\\x', ''), 'hex').toString());
}

export function readWords(line: string): Word[] {
  if (line.length > MAX_LINE_CHARACTERS || line.includes('\0'))
    throw new UsageError(`A command is UTF-8 text of at most ${MAX_LINE_CHARACTERS} characters.`);
  const words: Word[] = [];
  let word: Word | undefined;
  for (const { 0: typed, groups = {} } of line.matchAll(PIECE)) {
    const { coded, single, double, escaped, bare, space } = groups;
    if (word === undefined && bare?.startsWith('#')) break;
    if (space !== undefined) {
      word = undefined;
      continue;
    }
    const text = decode(coded) ?? single ?? double?.replace(/\\(["\\$`])/g, '$1') ?? escaped ?? bare;
    if (text === undefined)
      throw new UsageError(
        `The line ends inside a ${typed}. Close the quote, or write \\${typed} for the character.`,
      );
    if (word === undefined) {
      word = { text: '', typed: '' };
      words.push(word);
    }
    word.text += text;
    word.typed += typed;
  }
  return words;
}

/** The word as a command gets it: a leading `~` that is not quoted is the home folder. */
export function argumentOf({ text, typed }: Word): string {
  return /^~(\/|$)/.test(typed) ? homedir() + text.slice(1) : text;
}

export function splitLine(line: string): string[] {
  const words = readWords(line);
  // Passed on as a name, `> out.txt` could overwrite or delete the wrong file.
  const operator = words.find(({ typed }) => /^(\d?[<>]|[|&;])/.test(typed));
  if (operator) {
    throw new UsageError(
      `The console has no pipes or redirection. Quote ${operator.typed}, or run the command from a shell.`,
    );
  }
  const args = words.map(argumentOf);
  // Lines are often pasted from a shell's examples.
  return args[0] === 'maplejuice' ? args.slice(1) : args;
}
