// Finds the records of one piece on which a maple fails alone.
//
// The search starts where the failure points: at a module's line, or at the last input that an executable had read.
// It halves a stretch that fails until one record is left, and reads on from there in stretches that grow, so each
// record is probed only a few times however many are bad.

import { KIB } from '../../base/index.ts';
import { isCsvName } from '../formats/csv.ts';
import { LF, countLines } from '../formats/lines.ts';
import type { ByteRange, Piece } from '../task.ts';
import { readerOf, readsRows } from '../tasks/maple.ts';
import { goodRowsOf, type RecordFile } from './record-file.ts';
import { errorOf, type Trial, type Trials } from './trials.ts';

/** A program's buffer and the chunk that was being written to it are usually smaller than this together. */
const LEAD_BYTES = 160 * KIB;
const MIN_WINDOW_BYTES = 4 * KIB;
const WINDOW_GROWTH = 4;

/** A probe counts as hung after this long, or after this many times the program's time for one record. */
const MIN_SHORT_TIMEOUT_MS = 400;
const SHORT_TIMEOUT_FACTOR = 4;

/** Failures that no single record explains end the search, once they outnumber the bad records by this many. */
const MAX_FALSE_LEADS = 10;

/** Bad records often repeat, as empty lines do. The search looks for copies of this many, and spares their probes. */
const MAX_REMEMBERED = 16;

/** To tell whether the program fails on everything, this many records are tried from each source. */
export const SAMPLE_COUNT = 12;

export interface BadRecord extends ByteRange {
  /** The last probe of the record. */
  trial: Trial;
}

/** Where a failure points. */
export interface Lead {
  takenBytes?: number | undefined;
  /** A line of the piece, counted from 0. */
  line?: number | undefined;
}

export interface SearchRules {
  /** Whether records that the program had gone well past when it failed are taken to be good. */
  trustsLeads: boolean;
  /** Whether the piece's records are bad even if no record is found to pass. */
  mayAllBeBad: boolean;
}

type Found<Result = void> = AsyncGenerator<BadRecord, Result>;

/** At most `count` numbers from 0 to below `size`, evenly spread. */
export function spread(size: number, count: number): number[] {
  const length = Math.min(size, count);
  return Array.from({ length }, (_, index) => Math.floor(((index + 0.5) * size) / length));
}

/** An error may give the number of the line, which is 1 for a record alone. */
function isSameError(a: Trial, b: Trial): boolean {
  return a.error.replace(/\d+/g, '') === b.error.replace(/\d+/g, '');
}

export class RecordSearch {
  /** Set if the search has ended because the program fails whatever it reads. */
  failsOnEverything = false;
  readonly #trials: Trials;
  readonly #records: RecordFile;
  readonly #rules: SearchRules;
  /** A good record that starts each probe, for a program that reads a header or that needs some input. */
  #prefix: Buffer = Buffer.alloc(0);
  /** Set if the prefix is the file's first line. It is the probe of that line alone. */
  #firstLine: Trial | undefined;
  #hasGoodRecord = false;
  #shortTimeoutMs = Infinity;
  #hasTimedOut = false;
  readonly #remembered: { record: Buffer; trial: Trial }[] = [];
  #foundCount = 0;
  #falseLeads = 0;

  constructor(trials: Trials, records: RecordFile, rules: SearchRules) {
    this.#trials = trials;
    this.#records = records;
    this.#rules = rules;
  }

  /** The whole piece must have failed. The records come in input order. */
  async *find(lead: Lead): Found {
    const { sizeBytes } = this.#records;
    if (sizeBytes === 0) return;
    const start = await this.#prepare();
    if (this.#hasEnded || start === sizeBytes) return;
    const reached = yield* this.#follow({ start, end: sizeBytes }, this.#rangeOf(lead, 0));
    yield* this.#readOn(reached);
  }

  /** Whether the file's first line has passed in the way that a header does. */
  get mayHaveHeader(): boolean {
    const outcome = this.#firstLine?.outcome;
    if (outcome?.state !== 'succeeded') return false;
    return !outcome.result.hasPrinted || isCsvName(this.#records.piece.file.name);
  }

  get #hasEnded(): boolean {
    return this.failsOnEverything || this.#falseLeads > MAX_FALSE_LEADS + this.#foundCount;
  }

  /** Learns what the program needs in order to pass. Returns the offset of the first record that may be bad. */
  async #prepare(): Promise<number> {
    const records = this.#records;
    const range = records.recordAt(0);
    const record = records.read(range);
    const empty = await this.#probe([]);
    const first = await this.#probe([record]);
    const startMs = (first.failure ? empty : first).durationMs;
    this.#shortTimeoutMs = Math.max(MIN_SHORT_TIMEOUT_MS, SHORT_TIMEOUT_FACTOR * startMs);
    if (first.failure === undefined) {
      const mayBeHeader = records.mayStartWithHeader;
      if (mayBeHeader) this.#firstLine = first;
      else this.#hasGoodRecord = true;
      if (mayBeHeader || empty.failure) this.#prefix = record;
      return range.end;
    }
    if (empty.failure === undefined) return 0;
    // A program may refuse empty input in the words that it has for a bad record. Each try of one that hangs is slow.
    const good = empty.isHang && first.isHang ? undefined : await this.#findGoodRecord();
    if (good === undefined) this.failsOnEverything = true;
    else this.#prefix = good;
    return 0;
  }

  /** `origin` is the offset from which the lead counts bytes. */
  #rangeOf({ takenBytes, line }: Lead, origin: number): ByteRange | undefined {
    const records = this.#records;
    if (line !== undefined) return records.recordOfLine(line);
    if (takenBytes === undefined) return undefined;
    const end = Math.max(origin + takenBytes, 1);
    return {
      start: records.recordAt(Math.max(0, end - LEAD_BYTES)).start,
      end: records.recordAt(end - 1).end,
    };
  }

  /** Searches a stretch that has failed, up to its first suspect. Returns the end of that record. */
  async *#follow(failed: ByteRange, lead: ByteRange | undefined): Found<number> {
    if (lead === undefined || lead.start >= failed.end || lead.end <= failed.start)
      return yield* this.#halve(failed);
    const before = { start: failed.start, end: Math.max(failed.start, lead.start) };
    const near = { start: before.end, end: Math.min(failed.end, lead.end) };
    if (before.start === before.end) return yield* this.#halve(near);
    if (!this.#rules.trustsLeads) return yield* this.#halve((await this.#fails(before)) ? before : near);
    const trial = await this.#probeRange(near);
    if (trial.failure) return yield* this.#halve(near, trial);
    return yield* this.#halve(before);
  }

  /** Searches the rest of the piece. A stretch is twice as long as the last gap between suspects, and then grows. */
  async *#readOn(from: number): Found {
    const records = this.#records;
    let [start, lastSuspectEnd, windowBytes] = [from, from, 2 * from];
    while (start < records.sizeBytes && !this.#hasEnded) {
      const copy = this.#findCopy(start);
      if (copy?.start === start) {
        this.#foundCount++;
        yield copy;
        start = copy.end;
        continue;
      }
      const range = {
        start,
        end: copy?.start ?? records.recordAt(start + Math.max(windowBytes, MIN_WINDOW_BYTES)).end,
      };
      const { failure, takenBytes } = await this.#probeRange(range);
      if (failure === undefined) {
        windowBytes = WINDOW_GROWTH * (range.end - start);
        start = range.end;
        continue;
      }
      const line =
        failure.line && records.linesBefore(start) + failure.line.number - 1 - countLines(this.#prefix);
      start = yield* this.#follow(range, this.#rangeOf({ takenBytes, line }, start - this.#prefix.length));
      windowBytes = 2 * (start - lastSuspectEnd);
      lastSuspectEnd = start;
    }
  }

  /** Halves a stretch that fails until one record is left, and returns its end. `trial` is the stretch's probe, if any. */
  async *#halve({ start, end }: ByteRange, trial?: Trial): Found<number> {
    for (;;) {
      const middle = this.#records.recordAt(Math.floor((start + end) / 2));
      const cut = middle.start > start ? middle.start : middle.end;
      if (cut >= end) break;
      const left = await this.#probeRange({ start, end: cut });
      if (left.failure) [end, trial] = [cut, left];
      else [start, trial] = [cut, undefined];
    }
    yield* this.#judge({ start, end }, trial ?? (await this.#probeRange({ start, end })));
    return end;
  }

  /** Finds the first record soon after `from` that has the bytes of one that is known to be bad. */
  #findCopy(from: number): BadRecord | undefined {
    const records = this.#records;
    if (this.#remembered.length === 0) return undefined;
    const bytes = records.read({ start: from, end: Math.min(from + LEAD_BYTES, records.sizeBytes) });
    let first: BadRecord | undefined;
    for (const { record, trial } of this.#remembered) {
      const searched = bytes.subarray(0, first && first.start - from);
      for (let at = searched.indexOf(record); at >= 0; at = searched.indexOf(record, at + 1)) {
        if (at > 0 && bytes[at - 1] !== LF) continue;
        const { start, end } = records.recordAt(from + at);
        if (start !== from + at || end !== start + record.length) continue;
        first = { start, end, trial };
        break;
      }
    }
    return first;
  }

  /** Gives a suspect record if it is bad. `first` is its first probe. */
  async *#judge(range: ByteRange, first: Trial): Found {
    const record = this.#records.read(range);
    const trial = first.failure && (await this.#confirm(record, first));
    if (trial) {
      if (this.#remembered.length < MAX_REMEMBERED && record.length <= LEAD_BYTES)
        this.#remembered.push({ record, trial });
      this.#foundCount++;
      yield { ...range, trial };
      return;
    }
    // A program that is only slow gets more time, which does not count against the search.
    if (this.#hasTimedOut && this.#shortTimeoutMs < this.#trials.timeoutMs)
      this.#shortTimeoutMs *= SHORT_TIMEOUT_FACTOR;
    else this.#falseLeads++;
    this.#hasTimedOut = false;
  }

  async #fails(range: ByteRange): Promise<boolean> {
    return (await this.#probeRange(range)).failure !== undefined;
  }

  /** `first` is the record's failure after the prefix. Returns its last failure, if the record is to blame. */
  async #confirm(record: Buffer, first: Trial): Promise<Trial | undefined> {
    let lines = [record];
    if (this.#prefix.length > 0) {
      const alone = await this.#probe([record], this.#shortTimeoutMs);
      if (alone.failure === undefined && !(await this.#readsHeader(record))) return undefined;
      if (!isSameError(alone, first)) lines = [this.#prefix, record];
    }
    let last = await this.#probe(lines);
    // The first probe may only have been slow, and then this was the first failure.
    if (first.isHang && last.failure && !last.isHang) last = await this.#probe(lines);
    if (last.failure === undefined) return undefined;
    if (this.#hasGoodRecord || this.#rules.mayAllBeBad || (await this.#findGoodRecord())) return last;
    this.failsOnEverything = true;
    return undefined;
  }

  /**
   * A record passes alone and fails after the file's first line. Either the two clash, or the program takes whatever
   * comes first for a header. Such a program does fail on one of them if that is given twice.
   */
  async #readsHeader(record: Buffer): Promise<boolean> {
    if (!this.mayHaveHeader) return false;
    for (const line of [record, this.#prefix])
      if ((await this.#probe([line, line], this.#shortTimeoutMs)).failure) return true;
    return false;
  }

  async #findGoodRecord(): Promise<Buffer | undefined> {
    for await (const record of this.#samples()) {
      if ((await this.#probe([this.#prefix, record], this.#shortTimeoutMs)).failure) continue;
      this.#hasGoodRecord = true;
      return record;
    }
    return undefined;
  }

  /** Records from this piece, the rest of its file, and the task's other files. None is this file's possible header. */
  async *#samples(): AsyncGenerator<Buffer> {
    const records = this.#records;
    const { task, attempt } = this.#trials;
    const { file, start, end } = records.piece;
    for (const line of spread(records.lineCount, SAMPLE_COUNT))
      if (line > 0) yield records.read(records.recordOfLine(line));
    const own = task.pieces.indexOf(records.piece);
    const offsets = end - start < file.sizeBytes ? spread(file.sizeBytes, SAMPLE_COUNT) : [];
    const others: [number, Piece][] = offsets.map((at) => [own, { file, start: at, end: file.sizeBytes }]);
    for (const index of spread(task.pieces.length, SAMPLE_COUNT))
      if (index !== own) others.push([index, task.pieces[index] as Piece]);
    for (const [index, piece] of others) {
      attempt.progress.piece = index;
      let line: Buffer | undefined;
      try {
        line = await (readsRows(piece, task, attempt) ? this.#firstRowOf(piece) : this.#sampleOf(piece));
      } catch {
        // What is wrong with another file is reported when the task gets to it.
        this.#trials.keepAlive();
      }
      attempt.progress.piece = own;
      if (line !== undefined) yield line;
    }
  }

  /** The piece's first line or, if that may be a header, its second if it has one. */
  async #sampleOf(piece: Piece): Promise<Buffer | undefined> {
    const { task, attempt, keepAlive } = this.#trials;
    const reader = readerOf(piece, task, attempt, keepAlive);
    try {
      if (!(await reader.open(task.hasHeaders)) || reader.isBinary) return undefined;
      const lines = (await reader.lines().next()).value as Buffer;
      const second = lines.indexOf(LF) + 1;
      const start = piece.start === 0 && !task.hasHeaders && second < lines.length ? second : 0;
      return Buffer.from(lines.subarray(start, lines.indexOf(LF, start) + 1));
    } finally {
      reader.close();
    }
  }

  async #firstRowOf(piece: Piece): Promise<Buffer | undefined> {
    const reader = await goodRowsOf(piece, this.#trials);
    try {
      for await (const { lines } of reader.jsonLines())
        return Buffer.from(lines.subarray(0, lines.indexOf(LF) + 1));
      return undefined;
    } finally {
      reader.close();
    }
  }

  async #probeRange(range: ByteRange): Promise<Trial> {
    const [prefix, chunks] = [this.#prefix, this.#records.chunks(range)];
    function* lines(): Generator<Buffer> {
      yield prefix;
      yield* chunks;
    }
    const trial = await this.#probe(lines(), this.#shortTimeoutMs);
    this.#hasGoodRecord ||= trial.failure === undefined;
    this.#hasTimedOut ||= trial.isHang;
    return trial;
  }

  async #probe(lines: Iterable<Buffer>, timeoutMs: number = Infinity): Promise<Trial> {
    const trials = this.#trials;
    const trial = await trials.probeLines(lines, this.#records.source, Math.min(timeoutMs, trials.timeoutMs));
    if (trial.failure && !trials.mayBeRecordsFault(trial)) throw errorOf(trial.failure);
    return trial;
  }
}
