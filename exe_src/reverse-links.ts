// Turns lines of `source target` into each target's distinct sources, sorted.

import type { Emit, Options } from '../src/base/module.ts';

export const options: Options = { sortValues: true };

export function maple(line: string, emit: Emit): void {
  const [source, target, extra] = line.match(/[^ \t]+/g) ?? [];
  // Published link lists often start with comments.
  if (source === undefined || source.startsWith('#')) return;
  if (target === undefined || extra !== undefined) {
    throw new Error('each line must be a source and a target, with spaces or a TAB between them');
  }
  emit(target, source);
}

export function juice(target: string, sortedSources: Iterable<string>, emit: Emit): void {
  const distinct: string[] = [];
  for (const source of sortedSources) if (source !== distinct.at(-1)) distinct.push(source);
  emit(target, distinct.join(' '));
}
