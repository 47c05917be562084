// What may come next on a shell's command line. It reads the command table, so it knows every command.

import type { Command, Option } from 'commander';

export interface Candidate {
  /** The whole word. One that ends in `/` or `:` is not finished. */
  word: string;
  description?: string | undefined;
}

export interface Suggestions {
  candidates: Candidate[];
  /** The shell completes these itself. */
  localPaths?: 'files' | 'folders';
  /** The word holds an SDFS name from this index on. */
  storedNameStart?: number;
}

/** Each word of the help says what an operand or a value is. */
const STORED_NAMES = /^(NAME|PREFIX|OLD|NEW|FROM|TO|SOURCE|DEST)$/;
const FOLDERS = /^DIR$/;
const NO_PATHS =
  /^(N|NUM_\w+|ID|JOB|TASK|SIZE|SECONDS|TIME|TEXT|URL|PATTERN|PARTITION|REPLICA|WORDS|HOST|.*PORT|.*=.*)$/i;
const STORED_MARK = 'sdfs:';

interface Place {
  command: Command;
  operands: string[];
  /** The option whose value is due. */
  option?: Option | undefined;
  takesOptions: boolean;
}

function optionNamed({ options }: Command, flag: string): Option | undefined {
  return options.find(({ long, short }) => flag === long || flag === short);
}

function placeAfter(program: Command, words: string[]): Place {
  let place: Place = { command: program, operands: [], takesOptions: true };
  for (const word of words) {
    const { command, operands, option, takesOptions } = place;
    const inner = command.commands.find((known) => known.name() === word);
    if (option) place.option = undefined;
    else if (word === '--') place.takesOptions = false;
    else if (takesOptions && /^-./.test(word)) {
      const named = optionNamed(command, word);
      place.option = named?.required ? named : undefined;
    } else if (inner) place = { command: inner, operands: [], takesOptions: true };
    else operands.push(word);
  }
  return place;
}

function among(words: readonly string[]): Candidate[] {
  return words.map((word) => ({ word }));
}

function valuesOf(label: string, choices: readonly string[] | undefined): Suggestions {
  if (choices ?? label.includes('|')) return { candidates: among(choices ?? label.split('|')) };
  if (NO_PATHS.test(label)) return { candidates: [] };
  return { candidates: [], localPaths: FOLDERS.test(label) ? 'folders' : 'files' };
}

function optionValues({ flags, argChoices }: Option): Suggestions {
  const label = /[<[](.*?)(\.\.\.)?[>\]]/.exec(flags)?.[1] ?? '';
  return label === 'NAME' ? { candidates: [] } : valuesOf(label, argChoices);
}

function operandValues({ command, operands }: Place, applications: string[]): Suggestions {
  const help = command.createHelp();
  const inner = help.visibleCommands(command);
  if (inner.length > 0)
    return {
      candidates: inner.map((each) => ({ word: each.name(), description: help.subcommandDescription(each) })),
    };
  const last = command.registeredArguments.at(-1);
  const argument = command.registeredArguments[operands.length] ?? (last?.variadic ? last : undefined);
  if (!argument) return { candidates: [] };
  if (STORED_NAMES.test(argument.name())) return { candidates: [], storedNameStart: 0 };
  if (operands.length === 0 && /^(APP|EXE)\b|^\[options] <EXE>/.test(command.usage()))
    return { candidates: among(applications), localPaths: 'files' };
  return valuesOf(argument.name(), argument.argChoices);
}

function suggestAt(place: Place, word: string, applications: string[]): Suggestions {
  const { command, option, takesOptions } = place;
  if (word.startsWith(STORED_MARK)) return { candidates: [], storedNameStart: STORED_MARK.length };
  if (option) return optionValues(option);
  if (!takesOptions || !word.startsWith('-')) return operandValues(place, applications);
  const [, flag] = /^(--[^=]+)=/.exec(word) ?? [];
  if (flag === undefined) {
    const options = command.createHelp().visibleOptions(command);
    return {
      candidates: options.map(({ long, short, description }) => ({ word: long ?? short ?? '', description })),
    };
  }
  const joined = optionNamed(command, flag);
  const values = joined ? optionValues(joined) : { candidates: [] };
  return { ...values, candidates: among(values.candidates.map((value) => `${flag}=${value.word}`)) };
}

/** `earlier` are the words between `maplejuice` and the one that is being typed. */
export function suggest(
  program: Command,
  earlier: string[],
  word: string,
  applications: string[],
): Suggestions {
  const found = suggestAt(placeAfter(program, earlier), word, applications);
  return { ...found, candidates: found.candidates.filter((candidate) => candidate.word.startsWith(word)) };
}
