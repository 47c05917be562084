// Runs the join's WebAssembly (./assembly). A thread has one instance, which its tasks use in turn.

import binary from '#wasm/join';

/** assembly/callbacks.ts describes them. */
export interface Callbacks {
  writeLines(start: number, end: number): void;
  spellNumber?(start: number, end: number, to: number): number;
  chooseColumns?(side: number, start: number, end: number): number;
  spill?(start: number, end: number): void;
  replay?(): void;
  dropSpill?(): void;
  refuse?(side: number): never;
}

interface KernelExports {
  memory: WebAssembly.Memory;
  measureCells(bounds: number, boundsEnd: number): number;
  firstByteOfCells(): number;
  encodeRows(
    rowCount: number,
    columnCount: number,
    bounds: number,
    kinds: number,
    cellBytes: number,
    keys: number,
    keysEnd: number,
    head: number,
    headEnd: number,
    lines: number,
  ): number;
  openSide(side: number, columns: number, columnCount: number, layout: number): void;
  openJuice(
    marks: number,
    marksEnd: number,
    key: number,
    held: number,
    heldBytes: number,
    rightHalf: number,
    lines: number,
    leftSide: number,
    keyCellCount: number,
    spellings: number,
    spellingsEnd: number,
  ): void;
  joinLines(start: number, end: number): void;
  writeHeld(start: number, end: number): void;
  closeJuice(): number;
}

/** These must equal the constants in assembly/records.ts. */
export const SIDES = { inner: 'I', left: 'L', right: 'R' } as const;

const PAGE_BYTES = 64 * 1024;
/** The kernel reads and writes a little past the end of a region. */
const PADDING_BYTES = 128;

export class Kernel {
  readonly exports: KernelExports;
  #callbacks!: Callbacks;
  #bytes: Buffer = Buffer.alloc(0);
  #top = 0;

  constructor() {
    const callbacks: Record<keyof Callbacks, (a: number, b: number, c: number) => unknown> = {
      writeLines: (start, end) => this.#callbacks.writeLines(start, end),
      spellNumber: (start, end, to) => this.#callbacks.spellNumber?.(start, end, to),
      chooseColumns: (side, start, end) => this.#callbacks.chooseColumns?.(side, start, end),
      spill: (start, end) => this.#callbacks.spill?.(start, end),
      replay: () => this.#callbacks.replay?.(),
      dropSpill: () => this.#callbacks.dropSpill?.(),
      refuse: (side) => this.#callbacks.refuse?.(side),
    };
    const instance = new WebAssembly.Instance(new WebAssembly.Module(binary), { callbacks });
    this.exports = instance.exports as unknown as KernelExports;
  }

  /** A view is emptied when the memory grows, so do not keep it. */
  get bytes(): Buffer {
    if (this.#bytes.length === 0) this.#bytes = Buffer.from(this.exports.memory.buffer);
    return this.#bytes;
  }

  /** Frees every region. The first page has the kernel's own data. */
  reset(callbacks: Callbacks): void {
    this.#callbacks = callbacks;
    this.#top = PAGE_BYTES;
  }

  /** Returns the start of a new region. Its pages cost nothing until they are used. */
  reserve(sizeBytes: number): number {
    const start = this.#top;
    this.#top += (Math.ceil(sizeBytes / PADDING_BYTES) + 1) * PADDING_BYTES;
    const missingBytes = this.#top - this.bytes.length;
    if (missingBytes > 0) this.exports.memory.grow(Math.ceil(missingBytes / PAGE_BYTES));
    return start;
  }

  /** Copies an array to a new region, and returns the start of that. */
  load(array: Uint8Array | Uint32Array | Int32Array): number {
    const start = this.reserve(array.byteLength);
    this.bytes.set(new Uint8Array(array.buffer, array.byteOffset, array.byteLength), start);
    return start;
  }
}

let kernel: Kernel | undefined;

export function threadKernel(): Kernel {
  kernel ??= new Kernel();
  return kernel;
}
