// Reads a CSV file as a job does: cut at given bytes, scanned, and then piece by piece.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { atOnce } from '../../../src/base/index.ts';
import { chainQuoting } from '../../../src/jobs/splits.ts';
import { formatOf } from '../../../src/workers/formats/detect.ts';
import { RowReader } from '../../../src/workers/rows/reader.ts';
import type { BadRow } from '../../../src/workers/rows/source.ts';
import type { InputFile, MapleTask, Newline, Piece, RowSettings } from '../../../src/workers/task.ts';
import { runScanTask } from '../../../src/workers/tasks/scan.ts';
import { attemptIn } from '../in-process.ts';

export interface Reading extends RowSettings {
  name?: string;
  encoding?: string;
  newline?: Newline;
}

export type Found = { line: number; json: string } | BadRow;

export class CsvFile {
  readonly sizeBytes: number;
  readonly #file: InputFile;
  readonly #folder: string;
  readonly #reading: Reading;

  constructor(folder: string, content: string | Buffer, reading: Reading = {}) {
    const { name = 'rows.csv', encoding } = reading;
    const bytes = Buffer.from(content);
    const path = join(folder, name);
    writeFileSync(path, bytes);
    this.sizeBytes = bytes.length;
    this.#file = { name, path, sizeBytes: bytes.length, ...formatOf(bytes, encoding, name) };
    this.#folder = folder;
    this.#reading = reading;
  }

  async read(cuts: number[] = [], { isScanned = true } = {}): Promise<Found[]> {
    const { newline = 'auto', ...settings } = this.#reading;
    const starts = [...new Set([0, ...cuts.map((cut) => cut % this.sizeBytes)])].sort((a, b) => a - b);
    let pieces = starts.map((start, index): Piece => ({
      file: this.#file,
      start,
      end: starts[index + 1] ?? this.sizeBytes,
    }));
    if (isScanned && pieces.length > 1) {
      const scanned = pieces.slice(0, -1);
      const task = { pieces: scanned, rows: settings, settings: { newline } } as MapleTask;
      const { quotingChanges } = await runScanTask(task, attemptIn(this.#folder));
      pieces = pieces.map(atOnce(chainQuoting(scanned, quotingChanges!)));
    }
    const found: Found[] = [];
    for (const piece of pieces) {
      const reader = await RowReader.open({ piece, settings, newline, onRead: () => undefined });
      reader.onBadRow = (bad) => found.push(bad);
      try {
        for await (const chunk of reader.jsonLines()) {
          const lines = chunk.lines.toString().split('\n').slice(0, -1);
          for (const [row, json] of lines.entries()) found.push({ line: chunk.lineOf(row), json });
        }
        await reader.verify();
      } finally {
        reader.close();
      }
    }
    return found;
  }
}
