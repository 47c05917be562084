// Counts words: runs of any bytes between ASCII white space. A SIMD scanner (./assembly) finds them,
// and their bounds go to the engine in bulk, so no word ever becomes a string.

import binary from '#wasm/words';
import type { EmitBytes, Fold } from '../../src/base/module.ts';

export const combine: Fold = 'sum';
export const juice: Fold = 'sum';

/** The window is small, so that it and its bounds stay in the processor's cache. */
const WINDOW_BYTES = 16 * 1024;
const PADDING_BYTES = 128;
const PAGE_BYTES = 64 * 1024;

interface Scanner {
  findWords(text: number, length: number, bounds: number): number;
  text: Uint8Array;
  bounds: Uint32Array;
}

let scanner: Scanner | undefined;

function createScanner(): Scanner {
  const { exports } = new WebAssembly.Instance(new WebAssembly.Module(binary));
  const memory = exports.memory as WebAssembly.Memory;
  const boundsStart = WINDOW_BYTES + PADDING_BYTES;
  // In the worst case every byte starts or ends a word.
  memory.grow(Math.ceil((boundsStart * (1 + Uint32Array.BYTES_PER_ELEMENT)) / PAGE_BYTES));
  return {
    findWords: exports.findWords as Scanner['findWords'],
    text: new Uint8Array(memory.buffer, 0, WINDOW_BYTES),
    bounds: new Uint32Array(memory.buffer, boundsStart),
  };
}

function isWhiteSpace(byte: number): boolean {
  return byte === 32 || (byte >= 9 && byte <= 13);
}

export function mapleBytes(lines: Uint8Array, emit: EmitBytes): void {
  scanner ??= createScanner();
  const { text, bounds } = scanner;
  for (let start = 0, end; start < lines.length; start = end) {
    const window = lines.subarray(start, start + WINDOW_BYTES);
    const length = window.findLastIndex(isWhiteSpace) + 1;
    if (length > 0) {
      end = start + length;
      text.set(window);
      const count = scanner.findWords(text.byteOffset, length, bounds.byteOffset);
      emit.keys(window, bounds.subarray(0, count), 1);
    } else {
      // One word fills the window.
      end = start + lines.subarray(start).findIndex(isWhiteSpace);
      emit(lines.subarray(start, end), 1);
    }
  }
}
