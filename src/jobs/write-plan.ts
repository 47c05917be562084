// Plans the write stage, which cuts the lines of the stage before into shards or into a file for each key, and turns
// them into rows. If it needs the fields or the keys of the whole result, a scan surveys them first. No choice here
// depends on the number of tasks, except where they are cut. src/workers/write has the task code.

import { MIB, forEachInSteps, mapInSteps, sortInSteps, type Steps } from '../base/index.ts';
import { MAX_FIELDS } from '../workers/limits.ts';
import type { InputFile, MapleTask, Piece, TaskResult, TaskSettings } from '../workers/task.ts';
import {
  FILES_PER_TASK,
  HALF_HASH_CHARACTERS,
  MAX_FIELD_NAME_BYTES,
  MAX_KEY_FILES,
  SCATTERED_KEY,
  STRIDE_BYTES,
  TOO_MANY_FIELDS,
  TOO_MANY_KEYS,
  type Field,
  type FilesByKey,
  type FilesByOffset,
  type KeySurvey,
  type RowSurvey,
  type SurveyOutput,
  type Table,
} from '../workers/write/spec.ts';
import { partName } from './output-template.ts';
import type { Phase, PhaseKind, SteppedPlan } from './plan.ts';
import type { StageSpec } from './stages.ts';

/** A folder with no `--shards` gets a file for about this much of the result. */
const PART_BYTES = 128 * MIB;

/** What the stage takes from the plan of its job. */
export interface WriteContext {
  spec: StageSpec;
  settings: TaskSettings;
  /** How many tasks so many bytes are worth. */
  taskCountFor(bytes: number): number;
  phaseOf(kind: PhaseKind, tasks: MapleTask[], endsStage: boolean): Phase;
}

/** A write task, which goes on up to the start of the next. */
interface Share {
  start: number;
  layout: FilesByOffset | FilesByKey;
}

class Refusal extends Error {}

function asBytes(name: string): string {
  return Buffer.from(name).toString('latin1');
}

/** The names of plain fields that the user has not named: `key`, `value`, `value2` and so on. */
function defaultName(position: number, taken: ReadonlySet<Field>): string {
  let name = ['key', 'value'][position] ?? `value${position}`;
  while (taken.has(name)) name = `_${name}`;
  return name;
}

function* joinFields(lists: Field[][]): Steps<Set<Field>> {
  const fields = new Set<Field>();
  let nameBytes = 0;
  for (const list of lists) {
    yield* forEachInSteps(list, (field) => {
      if (typeof field === 'string' && !fields.has(field)) nameBytes += field.length;
      fields.add(field);
    });
    if (fields.size > MAX_FIELDS || nameBytes > MAX_FIELD_NAME_BYTES) throw new Refusal(TOO_MANY_FIELDS);
  }
  return fields;
}

/**
 * Each task starts at a stride or at a shard. A shard starts at its share of the bytes, rounded up so that the first
 * line is in the first shard.
 */
function* sharesByOffset(
  names: string[],
  strides: number[],
  totalBytes: number,
  isLoneFile: boolean,
): Steps<Share[]> {
  const shares: Share[] = [];
  let files: FilesByOffset['files'] = [];
  // So small a result has one task, however many threads there are.
  const hasAllShards = totalBytes <= STRIDE_BYTES && names.length > 1 && names.length <= FILES_PER_TASK;
  const startShare = (start: number, continued?: string): void => {
    files = [];
    shares.push({ start, layout: { by: 'offset', continued, files, hasAllShards, isLoneFile } });
  };
  let next = 0;
  const startOf = (number: number): number => Math.ceil((totalBytes * number) / names.length);
  yield* forEachInSteps(names, (name, number) => {
    const start = startOf(number);
    if (strides[next] === start) startShare(strides[next++] as number);
    else if (files.length === FILES_PER_TASK) startShare(start);
    files.push([name, start]);
    const end = number + 1 < names.length ? startOf(number + 1) : Infinity;
    while ((strides[next] ?? Infinity) < end) startShare(strides[next++] as number, name);
  });
  return shares;
}

/** Of keys whose names some file systems take for one, all but the last are marked. Gives the numbers of those. */
function* markedKeys(hashes: string[]): Steps<number[]> {
  const seen = new Set<string>();
  const latest = new Map<string, number>();
  const marked: number[] = [];
  yield* forEachInSteps(hashes, (hash, number) => {
    if (seen.has(hash)) throw new Refusal(SCATTERED_KEY);
    seen.add(hash);
    const folded = hash.slice(0, HALF_HASH_CHARACTERS);
    const earlier = latest.get(folded);
    if (earlier !== undefined) marked.push(earlier);
    latest.set(folded, number);
  });
  return yield* sortInSteps(marked, (a, b) => a - b);
}

/** Each task starts where a survey did, or at a key. */
function* sharesByKey(surveys: KeySurvey[], template: string): Steps<Share[]> {
  const hashes: string[] = [];
  const shares: { start: number; firstKey: number; continues: boolean }[] = [];
  for (const [index, { first, nameHashes, starts }] of surveys.entries()) {
    const continues = surveys[index - 1]?.last === first;
    if (continues) hashes.pop();
    for (const [number, start] of starts.entries())
      shares.push({
        start,
        firstKey: hashes.length + number * FILES_PER_TASK,
        continues: continues && number === 0,
      });
    for (let at = 0; at < nameHashes.length; at += 2 * HALF_HASH_CHARACTERS) {
      if (hashes.push(nameHashes.slice(at, at + 2 * HALF_HASH_CHARACTERS)) > MAX_KEY_FILES)
        throw new Refusal(TOO_MANY_KEYS);
      yield 1;
    }
  }
  const marked = yield* markedKeys(hashes);
  let next = 0;
  return yield* mapInSteps(shares, ({ start, firstKey, continues }): Share => {
    while ((marked[next] ?? Infinity) < firstKey) next++;
    const own = marked.slice(next, next + FILES_PER_TASK).map((number) => number - firstKey);
    return {
      start,
      layout: { by: 'key', template, continues, marked: own.filter((at) => at < FILES_PER_TASK) },
    };
  });
}

export class WritePlanner {
  readonly #context: WriteContext;
  readonly #inputs: InputFile[];
  readonly #totalBytes: number;

  constructor(context: WriteContext, inputs: InputFile[]) {
    this.#context = context;
    this.#inputs = inputs;
    this.#totalBytes = inputs.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
  }

  /** A task delivers any refusal, so that the job fails as others do, and keeps its work. */
  *plan(): SteppedPlan<TaskResult[]> {
    try {
      return yield* this.#surveyAndWrite();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      return yield this.#context.phaseOf(
        'write',
        [this.#task([], { kind: 'scan', failsWith: error.message })],
        true,
      );
    }
  }

  *#surveyAndWrite(): SteppedPlan<TaskResult[]> {
    const { spec, phaseOf } = this.#context;
    const strides = this.#strides();
    const rows = this.#rowRules();
    const template = spec.folder?.template.includes('{key}') ? spec.folder.template : undefined;
    const needsSurvey = (rows ?? template) !== undefined && this.#totalBytes > 0;
    const scans = yield* this.#tasks(strides, (start) => ({ kind: 'survey', start, rows, template }));
    const results = needsSurvey ? yield phaseOf('scan', scans, false) : [];
    const rowSurveys = results.flatMap(({ survey }) => survey?.rows ?? []);
    const table = rows && (yield* this.#table(rows, needsSurvey ? rowSurveys : this.#surveysOfNoRows()));
    const keySurveys = results.flatMap(({ survey }) => survey?.keys ?? []);
    const shares = template
      ? yield* sharesByKey(keySurveys, template)
      : yield* sharesByOffset(yield* this.#fileNames(), strides, this.#totalBytes, spec.folder === undefined);
    if (shares.length === 0) shares.push({ start: 0, layout: { by: 'offset', files: [] } });
    const { compression } = spec;
    const tasks = yield* this.#tasks(
      shares.map(({ start }) => start),
      (start, index) => ({
        kind: 'write',
        start,
        layout: (shares[index] as Share).layout,
        table,
        compression,
      }),
    );
    return yield phaseOf('write', tasks, true);
  }

  /** The offsets at which tasks start, if the bytes alone decide. */
  #strides(): number[] {
    const strideCount = Math.max(1, Math.round(this.#totalBytes / STRIDE_BYTES));
    const count = Math.min(this.#context.taskCountFor(this.#totalBytes), strideCount);
    return Array.from(
      { length: count },
      (_, index) => Math.round((strideCount * index) / count) * STRIDE_BYTES,
    );
  }

  #rowRules(): SurveyOutput['rows'] {
    const { options, impliedFormat } = this.#context.spec;
    const format = options.outputFormat ?? impliedFormat;
    const names = (options.outputColumns ?? []).map(asBytes);
    return format && { format, names, needsObjects: options.outputFormat === undefined };
  }

  /** A result with no rows still has a header if its program has said what its fields are. */
  #surveysOfNoRows(): RowSurvey[] {
    const fields = this.#context.spec.options.outputFields?.map(asBytes);
    return fields ? [{ fields, hasObjects: true, hasBlankLines: false, hasOtherLines: false }] : [];
  }

  /** It is undefined if the lines stay as they are. */
  *#table(
    { format, names, needsObjects }: NonNullable<SurveyOutput['rows']>,
    surveys: RowSurvey[],
  ): Steps<Table | undefined> {
    const has = (kind: Exclude<keyof RowSurvey, 'fields'>): boolean => surveys.some((survey) => survey[kind]);
    const hasOnlyObjects = has('hasObjects') && !has('hasOtherLines');
    if (needsObjects && !hasOnlyObjects) return undefined;
    if (format === 'jsonl' && hasOnlyObjects && !has('hasBlankLines')) return undefined;
    // A blank line is a row of one empty field, unless it is among objects.
    const ofBlankLines = has('hasBlankLines') && !hasOnlyObjects ? [names[0] ?? 0] : [];
    const found = yield* joinFields([names, ...surveys.map(({ fields }) => fields), ofBlankLines]);
    const fields = [...found];
    const header = yield* mapInSteps(fields, (field) =>
      typeof field === 'string' ? field : defaultName(field, found),
    );
    const guardsFormulas = this.#context.spec.options.rawCells !== true;
    return { format, names, fields, header, skipsBlankLines: hasOnlyObjects, guardsFormulas };
  }

  #fileNames(): Steps<string[]> {
    const { folder, options } = this.#context.spec;
    const count = folder ? (options.shards ?? Math.max(1, Math.round(this.#totalBytes / PART_BYTES))) : 1;
    const numbers = Array.from({ length: count }, (_, number) => number);
    return mapInSteps(numbers, (number) => partName(folder?.template ?? '', number, count));
  }

  /** A task for each of the `starts`, which are offsets in the inputs together. */
  #tasks(
    starts: number[],
    outputOf: (start: number, index: number) => MapleTask['output'],
  ): Steps<MapleTask[]> {
    let input = 0;
    let inputStart = 0;
    return mapInSteps(starts, (start, index) => {
      const end = starts[index + 1] ?? this.#totalBytes;
      const pieces: Piece[] = [];
      for (let at = start; at < end;) {
        const file = this.#inputs[input] as InputFile;
        const upTo = Math.min(end, inputStart + file.sizeBytes);
        if (at < upTo) pieces.push({ file, start: at - inputStart, end: upTo - inputStart });
        at = Math.max(at, upTo);
        if (upTo < inputStart + file.sizeBytes) continue;
        input++;
        inputStart += file.sizeBytes;
      }
      return this.#task(pieces, outputOf(start, index));
    });
  }

  #task(pieces: Piece[], output: MapleTask['output']): MapleTask {
    // A job with no separator, such as `sort`, shuffles whole lines. Their fields still have TABs between them.
    const settings = { ...this.#context.settings, separator: this.#context.settings.separator || '\t' };
    return { kind: 'maple', settings, pieces, hasHeaders: false, output };
  }
}
