// `--input TAG=PATH`: the option, and how its inputs take their places among a command's operands.

import { parseArgs } from 'node:util';
import type { Command } from 'commander';
import { UsageError, quote, shellWord } from '../../base/index.ts';
import {
  MAX_TAG_CHARACTERS,
  isTag,
  parseLocation,
  tagged,
  type Location,
  type Scheme,
} from '../../storage/location.ts';

export interface TypedInput {
  /** `TAG=PATH`. */
  text: string;
  /** How many of the command's operands were typed after it. */
  operandsAfter: number;
}

/** Commander keeps options and operands apart, so the words are read again to find their order. */
function typedInputsOf(command: Command): TypedInput[] {
  const options = command.options.map(({ long = '', short, required }) => {
    const type = required ? 'string' : 'boolean';
    return [long.slice(2), { type, ...(short && { short: short.slice(1) }) }] as const;
  });
  const args = command.parent?.args.slice(1) ?? [];
  const { tokens } = parseArgs({ args, options: Object.fromEntries(options), strict: false, tokens: true });
  const inputs: TypedInput[] = [];
  let operandsAfter = command.args.length;
  for (const token of tokens) {
    if (token.kind === 'positional') operandsAfter--;
    else if (token.kind === 'option' && token.name === 'input')
      inputs.push({ text: token.value ?? '', operandsAfter });
  }
  return inputs;
}

/** The flag's value becomes a list of `TypedInput`s. */
export function addTaggedInputOption(command: Command): void {
  command
    .option('--input <TAG=PATH>', 'an input whose programs get TAG as MAPLEJUICE_TAG (repeats)')
    .hook('preAction', () => {
      if (command.getOptionValue('input') !== undefined)
        command.setOptionValue('input', typedInputsOf(command));
    });
}

/** The tag ends at the first `=`, so a path may have more of them. */
function readTagged(text: string, scheme: Scheme): Location {
  const equals = text.indexOf('=');
  const tag = text.slice(0, Math.max(equals, 0));
  if (!isTag(tag)) {
    const example = shellWord(`orders=${text.replace(/^=/, '') || 'orders.csv'}`);
    throw new UsageError(
      `--input takes TAG=PATH, as in --input ${example}, not ${quote(text)}. ` +
        `A tag has 1 to ${MAX_TAG_CHARACTERS} printable characters, with no / and no colon.`,
    );
  }
  const location = parseLocation(text.slice(equals + 1), scheme);
  if (location.path === '')
    throw new UsageError(`--input ${shellWord(text)} has no path. Is a shell variable not set?`);
  return tagged(location, tag);
}

/** Gives the inputs in the order in which they were typed. `paths` are the command's last operands. */
export function inputsOf(paths: string[], typed: TypedInput[] = [], scheme: Scheme = 'local'): Location[] {
  const inputs = paths.map((path) => parseLocation(path, scheme));
  for (const { text, operandsAfter } of typed)
    inputs.splice(inputs.length - Math.min(operandsAfter, paths.length), 0, readTagged(text, scheme));
  return inputs;
}

/** The words that name an input in a command. */
export function inputWords({ text, tag }: Location): string[] {
  if (tag !== undefined) return ['--input', `${tag}=${text}`];
  return [/^-./.test(text) ? `./${text}` : text];
}
