// What Tab offers at a console: commands, a command's options, and local paths.

import { readdir } from 'node:fs/promises';
import type { Command } from 'commander';
import { EXIT_WORDS } from './runner.ts';
import { argumentOf, readWords, type Word } from './words.ts';

/** The candidates, and the end of the line that they would replace. */
export type Completion = [candidates: string[], typed: string];

async function completePath(word: Word): Promise<string[]> {
  const path = argumentOf(word);
  const folder = path.slice(0, path.lastIndexOf('/') + 1);
  const start = path.slice(folder.length);
  const entries = await readdir(folder || '.', { withFileTypes: true });
  return entries
    .filter(({ name }) => name.startsWith(start) && (start !== '' || !name.startsWith('.')))
    .filter(({ name }) => !/\p{Cc}/u.test(name))
    .map((entry) => {
      const rest = entry.name.slice(start.length).replace(/[\s'"\\#~|&;<>]/g, '\\$&');
      return word.typed + rest + (entry.isDirectory() ? '/' : ' ');
    });
}

/** Rejects on an open quote, or on a folder that cannot be listed. */
export async function complete(program: Command, line: string): Promise<Completion> {
  const words = readWords(line);
  const isInWord = line.endsWith(words.at(-1)?.typed ?? '\n');
  const word = (isInWord ? words.pop() : undefined) ?? { text: '', typed: '' };
  const among = (names: string[]): Completion => [
    names.filter((name) => name.startsWith(word.typed)).map((name) => `${name} `),
    word.typed,
  ];
  const name = words[0]?.text;
  if (name === undefined || name === 'help')
    return among([...program.commands.map((command) => command.name()), 'help', ...EXIT_WORDS]);
  const command = program.commands.find((known) => known.name() === name);
  if (command && word.typed.startsWith('-'))
    return among(
      command
        .createHelp()
        .visibleOptions(command)
        .flatMap(({ long }) => long ?? []),
    );
  return [await completePath(word), word.typed];
}
