// Turns a snapshot's chunks, of any size, into pieces of one size and back. The pieces joined are
// each chunk's length in UTF-16 units, a colon and the chunk.

import { damage } from './errors.ts';

export function* cutIntoPieces(sections: Iterable<string>[], pieceLength: number): Generator<string, void> {
  let text = '';
  for (const chunks of sections) {
    for (const chunk of chunks) {
      text += `${chunk.length}:${chunk}`;
      while (text.length > pieceLength) {
        // Half of a surrogate pair would not survive being stored as UTF-8.
        const end = (text.codePointAt(pieceLength - 1) ?? 0) > 0xffff ? pieceLength + 1 : pieceLength;
        yield text.slice(0, end);
        text = text.slice(end);
      }
    }
  }
  yield text;
}

export class PieceJoiner {
  #text = '';
  #chunkLength: number | undefined;

  /** The chunks that this piece completes. */
  *add(piece: string): Generator<string, void> {
    this.#text += piece;
    for (;;) {
      if (this.#chunkLength === undefined) {
        const colon = this.#text.indexOf(':');
        if (colon < 0) return;
        const digits = this.#take(colon + 1).slice(0, -1);
        if (!/^\d+$/.test(digits)) throw damage('a chunk of the snapshot has no length');
        this.#chunkLength = Number(digits);
      }
      if (this.#text.length < this.#chunkLength) return;
      yield this.#take(this.#chunkLength);
      this.#chunkLength = undefined;
    }
  }

  finish(): void {
    if (this.#text !== '' || this.#chunkLength !== undefined) throw damage('the snapshot is cut short');
  }

  #take(length: number): string {
    const taken = this.#text.slice(0, length);
    this.#text = this.#text.slice(length);
    return taken;
  }
}
