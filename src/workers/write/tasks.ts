// The two tasks of a write stage. A survey finds the fields and the keys of its share of the result's lines. A write task
// then puts such a share into files, as rows or as it is. src/jobs/write-plan.ts plans both.

import type { Attempt } from '../attempt.ts';
import { LF, LineCutter } from '../formats/lines.ts';
import { FileReader } from '../io/file-reader.ts';
import { OutputFiles } from '../io/output-files.ts';
import { TaskError, type MapleTask, type Piece, type TaskResult } from '../task.ts';
import { RowSurveyor } from './columns.ts';
import { KeyFinder, KeyNames, nameHashOf } from './keys.ts';
import { openRowWriter, type RowWriter } from './row-writers.ts';
import {
  FILES_PER_TASK,
  MAX_KEY_FILES,
  STRIDE_BYTES,
  TOO_MANY_KEYS,
  type FilesByKey,
  type FilesByOffset,
  type KeySurvey,
  type SurveyOutput,
  type WriteOutput,
} from './spec.ts';

/** Whole lines, which are valid until the next are asked for, and their offset in the result. */
type Chunk = [lines: Buffer, offset: number];

/** The lines that start in the pieces, which follow each other in the result from `offset` on. */
function* chunksOf(pieces: Piece[], offset: number, attempt: Attempt): Generator<Chunk> {
  for (const [index, { file, start, end }] of pieces.entries()) {
    attempt.enterPiece(index);
    const reader = new FileReader(file, attempt);
    const lineStartFrom = (position: number, limit: number): number => {
      if (position === 0 || position >= file.sizeBytes) return position;
      const findEnd = (bytes: Buffer): number => bytes.indexOf(LF);
      return Math.min(reader.search(position - 1, limit, findEnd, () => attempt.noteActivity()) + 1, limit);
    };
    try {
      const first = lineStartFrom(start, end);
      const last = first < end ? lineStartFrom(end, file.sizeBytes) : first;
      const cutter = new LineCutter('lf', file.name, first);
      let position = offset + first - start;
      for (const bytes of reader.chunks(first, last, (length) => attempt.addProgress(length))) {
        for (const lines of cutter.cut(bytes)) {
          yield [lines, position];
          position += lines.length;
        }
      }
      for (const lines of cutter.finish()) yield [lines, position];
    } finally {
      reader.close();
    }
    offset += end - start;
  }
}

/** Finds the lines at which the key changes. */
class KeyChanges {
  key: Buffer | undefined;
  readonly #finder: KeyFinder;

  constructor(separator: string) {
    this.#finder = new KeyFinder(separator);
  }

  /** Gives the start of each such line, with `key` set to its key. */
  *in(lines: Buffer): Generator<number> {
    for (let at = this.#next(lines, 0); at < lines.length; at = this.#next(lines, at)) {
      this.key = this.#finder.copy();
      yield at;
    }
  }

  #next(lines: Buffer, at: number): number {
    const { key } = this;
    while (at < lines.length) {
      const end = lines.indexOf(LF, at);
      this.#finder.find(lines, at, end);
      if (key === undefined || !this.#finder.is(key)) break;
      at = end + 1;
    }
    return at;
  }
}

class KeySurveyor {
  survey: KeySurvey | undefined;
  readonly #changes: KeyChanges;
  readonly #names: KeyNames;
  #count = 0;

  constructor(separator: string, template: string) {
    this.#changes = new KeyChanges(separator);
    this.#names = new KeyNames(template);
  }

  addLines(lines: Buffer, offset: number): void {
    for (const at of this.#changes.in(lines)) {
      const name = this.#names.nameOf(this.#changes.key as Buffer);
      this.survey ??= { first: name, last: name, nameHashes: '', starts: [] };
      this.survey.last = name;
      this.survey.nameHashes += nameHashOf(name);
      if (this.#count % FILES_PER_TASK === 0) this.survey.starts.push(offset + at);
      if (++this.#count > MAX_KEY_FILES) throw new TaskError('stop', TOO_MANY_KEYS);
    }
  }
}

export function runSurveyTask(
  { pieces, settings }: MapleTask,
  output: SurveyOutput,
  attempt: Attempt,
): TaskResult {
  const rows = output.rows && new RowSurveyor(settings.separator, output.rows);
  const keys =
    output.template === undefined ? undefined : new KeySurveyor(settings.separator, output.template);
  for (const [lines, offset] of chunksOf(pieces, output.start, attempt)) {
    rows?.addLines(lines);
    keys?.addLines(lines, offset);
    if (rows?.isDone && keys === undefined) break;
  }
  return { survey: { rows: rows?.survey, keys: keys?.survey } };
}

/** Writes lines into the current file, and ends a compressed member wherever the result passes a stride. */
class ResultWriter {
  readonly #files: OutputFiles;
  readonly #rows: RowWriter;
  #strideEnd = 0;

  constructor(separator: string, { table, compression }: WriteOutput, attempt: Attempt) {
    const files = new OutputFiles(attempt, compression);
    this.#files = files;
    this.#rows = openRowWriter(separator, table, (bytes) => {
      files.write(bytes);
      attempt.noteRecord();
    });
  }

  /** `offset` is where the file starts in the result. */
  startFile(name: string, offset: number, isContinued: boolean = false): void {
    this.#strideEnd = endOfStride(offset);
    if (isContinued) return this.#files.resume(name);
    this.#files.start(name);
    this.#rows.writeHeader();
  }

  addLines(lines: Buffer, offset: number): void {
    for (let at = 0; at < lines.length;) {
      if (offset + at >= this.#strideEnd) {
        this.#files.endMember();
        this.#strideEnd = endOfStride(offset + at);
      }
      const end = lineStartIn(lines, this.#strideEnd - offset);
      this.#rows.addLines(lines.subarray(at, end));
      at = end;
    }
  }

  close(): TaskResult {
    const { guardedCount } = this.#rows;
    return { ...this.#files.close(), ...(guardedCount > 0 && { guardedCells: guardedCount }) };
  }
}

function endOfStride(offset: number): number {
  return (Math.floor(offset / STRIDE_BYTES) + 1) * STRIDE_BYTES;
}

/** Where the first line starts that does not start before `position`, or else the end. */
function lineStartIn(lines: Buffer, position: number): number {
  if (position <= 0) return 0;
  return position >= lines.length ? lines.length : lines.indexOf(LF, position - 1) + 1;
}

/** Moves each shard's start by as few lines as it takes to leave none empty. With too few lines, the last ones are. */
function withLineEach(chunks: Chunk[], files: FilesByOffset['files']): FilesByOffset['files'] {
  const lineStarts: number[] = [];
  let end = 0;
  for (const [lines, offset] of chunks) {
    for (let at = 0; at < lines.length; at = lineStartIn(lines, at + 1)) lineStarts.push(offset + at);
    end = offset + lines.length;
  }
  let line = -1;
  return files.map(([name, start], number) => {
    const latest = lineStarts.length - (files.length - number);
    line++;
    while (line < latest && (lineStarts[line] as number) < start) line++;
    return [name, lineStarts[line] ?? end];
  });
}

function writeByOffset(chunks: Iterable<Chunk>, files: FilesByOffset['files'], writer: ResultWriter): void {
  let next = 0;
  for (const [lines, offset] of chunks) {
    for (let at = 0; at < lines.length;) {
      for (let file = files[next]; file !== undefined && file[1] <= offset + at; file = files[++next])
        writer.startFile(...file);
      const end = lineStartIn(lines, (files[next]?.[1] ?? Infinity) - offset);
      writer.addLines(lines.subarray(at, end), offset + at);
      at = end;
    }
  }
  for (const file of files.slice(next)) writer.startFile(...file);
}

function writeByKey(
  chunks: Iterable<Chunk>,
  layout: FilesByKey,
  separator: string,
  writer: ResultWriter,
): void {
  const changes = new KeyChanges(separator);
  const names = new KeyNames(layout.template);
  const marked = new Set(layout.marked);
  let count = 0;
  for (const [lines, offset] of chunks) {
    let written = 0;
    for (const at of changes.in(lines)) {
      writer.addLines(lines.subarray(written, at), offset + written);
      const name = names.nameOf(changes.key as Buffer, marked.has(count));
      writer.startFile(name, offset + at, count === 0 && layout.continues);
      written = at;
      count++;
    }
    writer.addLines(lines.subarray(written), offset + written);
  }
}

export function runWriteTask(
  { pieces, settings }: MapleTask,
  output: WriteOutput,
  attempt: Attempt,
): TaskResult {
  const { layout, start } = output;
  const writer = new ResultWriter(settings.separator, output, attempt);
  const chunks = chunksOf(pieces, start, attempt);
  if (layout.by === 'key') {
    writeByKey(chunks, layout, settings.separator, writer);
    return writer.close();
  }
  if (layout.continued !== undefined) writer.startFile(layout.continued, start, true);
  if (layout.hasAllShards) {
    const held = Array.from(chunks, ([lines, offset]): Chunk => [Buffer.from(lines), offset]);
    writeByOffset(held, withLineEach(held, layout.files), writer);
  } else {
    writeByOffset(chunks, layout.files, writer);
  }
  const result = writer.close();
  return layout.isLoneFile ? { ...result, files: undefined } : result;
}
