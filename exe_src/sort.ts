// Sorts lines as `LC_ALL=C sort` does. Each whole line is a key, and the engine sorts keys.

import type { EmitBytes, Options } from '../src/base/module.ts';

export const options: Options = { separator: '' };

export function mapleBytes(lines: Uint8Array, emit: EmitBytes): void {
  emit.lines(lines);
}
