// Refuses an empty name or path, for every command. It is what a shell makes of a variable that is not set, and it
// would otherwise stand for the current folder or for the root of SDFS.

import type { Command } from 'commander';
import { UsageError } from '../base/index.ts';

/** Any other operand is a name or a path. These are checked by their own commands, and some may be empty. */
const OTHER_OPERANDS = /^(PATTERN|WORDS|EXE|N|NUM_\w+|PORT|VALUE|arguments|settings)$/;
const PATH_OPTIONS = /<(FILE|DIR|PATH|OUTPUT|INDEX)>/;
const STORED_MARK = 'sdfs:';

function refuseIfEmpty(label: string, value: unknown): void {
  const question = 'Is a shell variable not set?';
  if (value === '') throw new UsageError(`${label} is empty. ${question}`);
  if (value === STORED_MARK)
    throw new UsageError(
      `${label} has no name after sdfs:. ${question} The root of SDFS is written with a /.`,
    );
}

export function refuseEmptyNames(command: Command): void {
  const { args, registeredArguments, options } = command;
  for (const [index, operand] of args.entries()) {
    const label = (registeredArguments[index] ?? registeredArguments.at(-1))?.name() ?? 'operands';
    if (!OTHER_OPERANDS.test(label))
      refuseIfEmpty(label === 'operands' ? `Operand ${index + 1}` : label, operand);
  }
  for (const option of options.filter(({ flags }) => PATH_OPTIONS.test(flags))) {
    const values: unknown[] = [command.getOptionValue(option.attributeName())].flat();
    for (const value of values) refuseIfEmpty(option.long ?? option.flags, value);
  }
}
