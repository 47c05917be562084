// Applies committed entries to the owner's state machine, and remembers the results of recent requests, so that a
// repeated request is applied once. It also turns both into the pieces of a snapshot, and back.

import { damageError, isFromNewerRelease, isOutOfMemory } from './errors.ts';
import { requireKnownKind, type Entry, type Snapshot } from './messages.ts';
import type { CallResult } from './protocol.ts';
import type { Settings } from './settings.ts';
import type { EntryPosition, StateMachine } from './types.ts';

/** Takes a snapshot's pieces in order. Nothing changes before `finish`. */
export interface PieceRestoration {
  add(piece: string): void;
  finish(snapshot: Snapshot): void;
}

export class Applier {
  appliedIndex = 0;
  readonly #machine: StateMachine<unknown, unknown>;
  readonly #settings: Settings;
  /** Each request's `{result}` as JSON, oldest first. */
  #results = new Map<string, string>();
  #resultsLength = 0;

  constructor(machine: StateMachine<unknown, unknown>, settings: Settings) {
    this.#machine = machine;
    this.#settings = settings;
  }

  /** If it throws, the entry does not count as applied, and the replica must stop. */
  applyNext(entry: Entry, epoch: number): CallResult {
    const callResult = this.#apply(entry, { index: this.appliedIndex + 1, epoch });
    this.appliedIndex++;
    return callResult;
  }

  #apply(entry: Entry, position: EntryPosition): CallResult {
    requireKnownKind(entry);
    if (entry.kind !== 'command') return { result: undefined };
    const { json, requestId } = entry;
    const remembered = requestId === undefined ? undefined : this.#results.get(requestId);
    if (remembered) return { result: (JSON.parse(remembered) as { result: unknown }).result };
    try {
      const callResult = { result: this.#machine.apply(JSON.parse(json), position) };
      if (requestId !== undefined) this.#remember(requestId, JSON.stringify(callResult));
      return callResult;
    } catch (error) {
      // Other replicas can apply this entry, so going on without it would leave this one with another state.
      if (isFromNewerRelease(error) || isOutOfMemory(error)) throw error;
      // Any other error follows from the entry and the state alone, so every replica meets it at the same point, and
      // their states stay equal. Stopping would stop them all, and again at each restart, since the entry is committed.
      // Release 0.1.0 went on too, so its logs may hold such entries.
      return { error: error instanceof Error ? error : new Error(String(error)) };
    }
  }

  /**
   * Returns the pieces of a snapshot of the state as it is now. The first chunk is the table of results, and the rest
   * are the machine's.
   */
  capture(): Iterator<string, void> {
    const sections = [[JSON.stringify([...this.#results])], this.#machine.snapshot()];
    return cutIntoPieces(sections, this.#settings.pieceLength);
  }

  startRestore(): PieceRestoration {
    const joiner = new PieceJoiner();
    const restoration = this.#machine.startRestore();
    let results: [string, string][] | undefined;
    return {
      add: (piece) => {
        for (const chunk of joiner.add(piece)) {
          if (results) restoration.add(chunk);
          else results = JSON.parse(chunk) as [string, string][];
        }
      },
      finish: (snapshot) => {
        joiner.finish();
        restoration.finish();
        this.#results = new Map();
        this.#resultsLength = 0;
        for (const [requestId, json] of results ?? []) this.#remember(requestId, json);
        this.appliedIndex = snapshot.index;
      },
    };
  }

  #remember(requestId: string, json: string): void {
    this.#results.set(requestId, json);
    this.#resultsLength += json.length;
    const { maxRememberedRequests, maxRememberedLength } = this.#settings;
    const fits = (share: number): boolean =>
      this.#results.size <= maxRememberedRequests * share &&
      this.#resultsLength <= maxRememberedLength * share;
    if (fits(1)) return;
    // Finding a Map's first key walks over the deleted ones, so many are dropped in one pass.
    for (const [oldId, oldJson] of this.#results) {
      if (fits(0.9) || oldId === requestId) break;
      this.#results.delete(oldId);
      this.#resultsLength -= oldJson.length;
    }
  }
}

/**
 * Turns a snapshot's chunks, which have any size, into pieces of one size. Joined, the pieces give for each chunk its
 * length in UTF-16 units, a colon and the chunk.
 */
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
        if (!/^\d+$/.test(digits)) throw damageError('a chunk of the snapshot has no length');
        this.#chunkLength = Number(digits);
      }
      if (this.#text.length < this.#chunkLength) return;
      yield this.#take(this.#chunkLength);
      this.#chunkLength = undefined;
    }
  }

  finish(): void {
    if (this.#text !== '' || this.#chunkLength !== undefined) throw damageError('the snapshot is cut short');
  }

  #take(length: number): string {
    const taken = this.#text.slice(0, length);
    this.#text = this.#text.slice(length);
    return taken;
  }
}
