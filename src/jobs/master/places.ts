// Which nodes hold which bytes of a job's input.

import type { JobData } from '../../sdfs/index.ts';
import type { InputFile, Piece } from '../../workers/index.ts';
import { parseLocator } from '../locators.ts';

/** A node counts as a holder of several blocks if it has this share of what the best node has. */
const HOLDER_SHARE = 0.9;

export interface PlacedPiece extends Piece {
  holders: readonly string[];
}

export function fileIdIn(locator: string): string {
  const located = parseLocator(locator);
  if (located.kind !== 'replicated') throw new Error(`${locator} is not in SDFS`);
  return located.fileId;
}

export class Places {
  readonly #data: Pick<JobData, 'placesOf'>;
  /** The last file asked about: a file's splits come one after another. */
  #last: { file: InputFile; blocks: PlacedPiece[]; nextBlock: number } | undefined;

  constructor(data: Pick<JobData, 'placesOf'>) {
    this.#data = data;
  }

  /** Without those that were appended since the job began. */
  blocksOf(file: InputFile): PlacedPiece[] {
    let end = 0;
    return this.#data
      .placesOf(fileIdIn(file.path), 0, file.sizeBytes)
      .map(({ sizeBytes, holderIds }) => ({ file, start: end, end: (end += sizeBytes), holders: holderIds }));
  }

  /** The nodes that hold the most of these pieces. */
  holdersOf(pieces: readonly Piece[]): string[] {
    const heldBytes = new Map<string, number>();
    for (const piece of pieces) {
      for (const { start, end, holders } of this.#blocksUnder(piece)) {
        const bytes = Math.min(end, piece.end) - Math.max(start, piece.start);
        for (const node of holders) heldBytes.set(node, (heldBytes.get(node) ?? 0) + bytes);
      }
    }
    const enoughBytes = HOLDER_SHARE * Math.max(...heldBytes.values());
    return [...heldBytes].filter(([, bytes]) => bytes >= enoughBytes).map(([node]) => node);
  }

  *#blocksUnder({ file, start, end }: Piece): Generator<PlacedPiece> {
    if (this.#last?.file !== file) this.#last = { file, blocks: this.blocksOf(file), nextBlock: 0 };
    const last = this.#last;
    if ((last.blocks[last.nextBlock]?.start ?? 0) > start) last.nextBlock = 0;
    for (let index = last.nextBlock, block; (block = last.blocks[index]) && block.start < end; index++) {
      last.nextBlock = index;
      if (block.end > start) yield block;
    }
  }
}
