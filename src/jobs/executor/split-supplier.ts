// Supplies a maple task's input in windows, one ahead of the task, so that fetching overlaps with computing
// and the scratch that it takes does not grow with the split. The task may also ask outside its pieces: for a
// header, for the end of its last line, or to number a line.

import { rm } from 'node:fs/promises';
import { KIB, MIB } from '../../base/index.ts';
import { MAX_BLOCKS_PER_REQUEST } from '../../sdfs/index.ts';
import type { Extent, FileRange, Piece, InputRequest } from '../../workers/index.ts';
import type { Spool } from './spool.ts';
import type { StoredInput } from './stored-input.ts';

const WINDOW_BYTES = 8 * MIB;
const OUTSIDE_WINDOW_BYTES = MIB;
/** A piece's last line usually ends within this much after it. */
const OVERHANG_BYTES = 64 * KIB;
/** The start of a piece, its end, the file's header, and the window ahead. */
const MAX_WINDOWS = 4;

interface Window {
  ranges: FileRange[];
  /** Where reading will go on after it. */
  next: Place | undefined;
  spoolPath: string;
  extents: Promise<Extent[]>;
}

interface Place {
  piece: number;
  position: number;
}

/** A task reads the byte before its piece, to see whether a line starts there. */
function reachOf({ file, start, end }: Piece): FileRange {
  return {
    path: file.path,
    start: Math.max(start - 1, 0),
    end: Math.min(end + OVERHANG_BYTES, file.sizeBytes),
  };
}

export class SplitSupplier {
  readonly #pieces: Piece[];
  readonly #stored: StoredInput;
  readonly #newSpool: () => Spool;
  /** The most recently used comes last. */
  #windows: Window[] = [];

  constructor(pieces: Piece[], stored: StoredInput, newSpool: () => Spool) {
    this.#pieces = pieces;
    this.#stored = stored;
    this.#newSpool = newSpool;
    const first = this.#startOf(0);
    if (first) this.#windowAt(first);
  }

  async extentsFor({ piece = 0, position, faultyPath }: InputRequest): Promise<Extent[]> {
    if (faultyPath !== undefined && this.#stored.distrust(faultyPath)) this.#keepOnly(0);
    const { next, extents } = this.#windowAt({ piece, position });
    const ready = await extents;
    if (next) this.#windowAt(next);
    return ready;
  }

  #startOf(index: number): Place | undefined {
    // An empty file has nothing to fetch, and may have no object.
    while (this.#pieces[index]?.file.sizeBytes === 0) index++;
    const piece = this.#pieces[index];
    return piece && { piece: index, position: reachOf(piece).start };
  }

  #windowAt(place: Place): Window {
    const { file } = this.#pieces[place.piece] as Piece;
    const holdsPlace = ({ path, start, end }: FileRange): boolean =>
      path === file.path && start <= place.position && place.position < end;
    const window = this.#windows.find(({ ranges }) => ranges.some(holdsPlace)) ?? this.#open(place);
    this.#windows = [...this.#windows.filter((other) => other !== window), window];
    this.#keepOnly(MAX_WINDOWS);
    return window;
  }

  #keepOnly(count: number): void {
    for (const { extents, spoolPath } of this.#windows.splice(0, Math.max(this.#windows.length - count, 0)))
      // What this leaves goes with the attempt's folder.
      extents.finally(() => rm(spoolPath, { force: true })).catch(() => undefined);
  }

  /** A window takes in the pieces that follow while it has room, so small files share their requests. */
  #cut(from: Place): Pick<Window, 'ranges' | 'next'> {
    const piece = this.#pieces[from.piece] as Piece;
    const reach = reachOf(piece);
    if (from.position < reach.start || from.position >= reach.end) {
      const end = Math.min(from.position + OUTSIDE_WINDOW_BYTES, piece.file.sizeBytes);
      return { ranges: [{ path: reach.path, start: from.position, end }], next: undefined };
    }
    const ranges: FileRange[] = [];
    let next: Place | undefined = from;
    for (let roomBytes = WINDOW_BYTES; next && roomBytes > 0 && ranges.length < MAX_BLOCKS_PER_REQUEST;) {
      const { path, end: reachEnd } = reachOf(this.#pieces[next.piece] as Piece);
      const end: number = Math.min(next.position + roomBytes, reachEnd);
      ranges.push({ path, start: next.position, end });
      roomBytes -= end - next.position;
      next = end < reachEnd ? { piece: next.piece, position: end } : this.#startOf(next.piece + 1);
    }
    return { ranges, next };
  }

  #open(place: Place): Window {
    const { ranges, next } = this.#cut(place);
    const spool = this.#newSpool();
    const extents = this.#stored.stage(ranges, spool).finally(() => spool[Symbol.asyncDispose]());
    // A failure matters only if the task comes to ask for this window.
    extents.catch(() => undefined);
    return { ranges, next, spoolPath: spool.path, extents };
  }
}
