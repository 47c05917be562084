// The names of an item of `each`: those that its placeholders stand for, and that of its output.
//
// A job has an input file for each item. `each` has no `--input`, so a file's tag is free to say where its name under
// its input starts, and kept work then tells the two apart as it does any tags. A line is a file named `LIST:NUMBER`.

import { posix } from 'node:path';
import type { InputFile } from '../task.ts';

export const PLACEHOLDERS = ['in', 'out', 'path', 'name', 'line'] as const;
export type Placeholder = (typeof PLACEHOLDERS)[number];

/** It leaves room for a program that adds an ending of its own. */
const MAX_PLAIN_NAME_BYTES = 200;

type Named = Pick<InputFile, 'name' | 'tag'>;

export function variableOf(placeholder: Placeholder): string {
  return `MAPLEJUICE_EACH_${placeholder.toUpperCase()}`;
}

/** `name` is what the job calls a file, and it ends with `relativeName`. */
export function tagOfItem(name: string, relativeName: string): string {
  return String(name.length - relativeName.length);
}

/** What `{name}` stands for. */
export function nameOfItem({ name, tag }: Named): string {
  return name.slice(Number(tag ?? 0));
}

/** What `{path}` stands for. */
export function pathOfItem(file: Named): string {
  const name = nameOfItem(file);
  return name.slice(0, name.length - posix.extname(name).length);
}

export function nameOfLine(list: string, number: number): string {
  return `${list}:${number}`;
}

export function placeOfLine({ name }: Named): { file: string; line: number } {
  const colon = name.lastIndexOf(':');
  return { file: name.slice(0, colon), line: Number(name.slice(colon + 1)) };
}

export function outputOfFile(template: string, file: Named): string {
  return template.replace(/\{(?:path|name)\}/g, (mark) =>
    mark === '{name}' ? nameOfItem(file) : pathOfItem(file),
  );
}

/**
 * The name under which a program gets a file. It keeps the extensions, but has none of the characters to which programs
 * give a meaning, as ImageMagick does to `[0]`, `%d`, `@` and `*`.
 */
export function plainNameOf(name: string): string {
  const characters = [...posix.basename(name).replace(/[^\p{L}\p{M}\p{N}._+-]|^-/gu, '_')];
  while (Buffer.byteLength(characters.join('')) > MAX_PLAIN_NAME_BYTES) characters.shift();
  return characters.join('').replace(/^-|^\.{0,2}$/, '_');
}
