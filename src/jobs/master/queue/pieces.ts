// Cuts a command that is too large for one entry of the log into several.

import { KIB } from '../../../base/index.ts';
import type { JobCommand } from './records.ts';

/** A UTF-16 unit of JSON takes at most three bytes when it is quoted again, and an entry may have 1 MiB. */
const PIECE_LENGTH = 256 * KIB;

/** Commit them in order, and with no other command's pieces among them. */
export function inPieces(command: JobCommand, pieceLength = PIECE_LENGTH): JobCommand[] {
  const json = JSON.stringify(command);
  const count = Math.ceil(json.length / pieceLength);
  if (count === 1) return [command];
  return Array.from({ length: count }, (_, index) => ({
    type: 'jobs.piece',
    index,
    count,
    text: json.slice(index * pieceLength, (index + 1) * pieceLength),
  }));
}
