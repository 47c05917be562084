// The fields of the inputs of a module that declares its `inputs`. A maple task notes them as it reads, and reports them
// as findings. The plan joins those of all tasks, and the juice tasks get them in their settings.

import { MIB, formatSize, quote, type RowBatch } from '../../base/index.ts';
import { MAX_FIELDS } from '../limits.ts';
import {
  TaskError,
  type Findings,
  type InputFields,
  type ModuleInput,
  type Piece,
  type UnseenFields,
} from '../task.ts';

/** The names go into the Raft log with each maple task's result, so these limits keep that small. */
const MAX_NAME_CHARACTERS = MIB;
const MAX_SHORT_LAYOUTS_PER_TASK = 16;
/** In JSON Lines each row may have other fields. Only those that this many rows in a row share get a short layout. */
const MIN_ROWS_FOR_SHORT_LAYOUT = 16;
const SHORT_LAYOUT_CHARACTERS = 7;
const MAX_FIELDS_SHOWN = 30;

/** Collects names in the order in which they first come, which does not depend on how the input is cut. */
class FieldSet {
  readonly names = new Set<string>();
  readonly #tag: string;
  #characterCount = 0;

  constructor(tag: string) {
    this.#tag = tag;
  }

  add(fields: readonly string[]): this {
    for (const name of fields) {
      if (this.names.has(name)) continue;
      this.names.add(name);
      this.#characterCount += name.length;
    }
    if (this.names.size <= MAX_FIELDS && this.#characterCount <= MAX_NAME_CHARACTERS) return this;
    throw new TaskError(
      'stop',
      `The rows of the input ${quote(this.#tag)} have more than ${MAX_FIELDS} different fields, or ` +
        `${formatSize(MAX_NAME_CHARACTERS)} of names. Keep those that you need with --select.`,
    );
  }
}

/** Adds what was found in later input. It changes neither list. */
export function joinFields(
  earlier: readonly InputFields[] = [],
  later: readonly InputFields[],
): InputFields[] {
  const byTag = new Map(earlier.map((input) => [input.tag, input]));
  for (const { tag, fields, layouts } of later) {
    const known = byTag.get(tag);
    const { names } = new FieldSet(tag).add(known?.fields ?? []).add(fields);
    const isKnown = known && Object.keys(layouts).every((layout) => Object.hasOwn(known.layouts, layout));
    byTag.set(tag, {
      tag,
      fields: [...names],
      layouts: isKnown ? known.layouts : { ...known?.layouts, ...layouts },
    });
  }
  return [...byTag.values()];
}

export function joinUnseen(earlier: UnseenFields | undefined, later: UnseenFields): UnseenFields {
  if (earlier === undefined) return later;
  const unseen = new Set(later.fields);
  return { file: earlier.file, fields: earlier.fields.filter((name) => unseen.has(name)) };
}

/** `fields` are some or all of those that the file has. */
export function describeMissing(file: string, missing: string, fields: readonly string[]): string {
  const shown = fields.slice(0, MAX_FIELDS_SHOWN).map((name) => quote(name));
  const list = fields.length > MAX_FIELDS_SHOWN ? `${shown.join(', ')} and more` : shown.join(', ');
  const found = fields.length === 0 ? 'Its rows have no fields' : `Its fields are ${list}`;
  return `${file} has no field ${quote(missing)}. ${found}. Name one of them, or leave the file out with --exclude.`;
}

/** Every job loads this file, and most never need `node:crypto`. */
function digestOf(text: string): string {
  return process
    .getBuiltinModule('node:crypto')
    .hash('sha256', text, 'base64')
    .slice(0, SHORT_LAYOUT_CHARACTERS);
}

/** Gives the fields that a layout stands for. */
export function fieldsOfLayout(layout: string, inputs: readonly ModuleInput[]): readonly string[] {
  if (layout.startsWith('[')) return JSON.parse(layout) as string[];
  const fields = inputs.find(({ layouts = {} }) => Object.hasOwn(layouts, layout))?.layouts?.[layout];
  if (fields === undefined) throw new Error(`${quote(layout)} is no layout that this job's maple has given`);
  return fields;
}

/** What is known of the piece that is being read. */
interface PieceFields {
  piece: Piece;
  input: ModuleInput;
  found: FieldSet;
  layouts: InputFields['layouts'];
  /** The layout for each list of fields that batches have had, and whether it is a short one. */
  known: WeakMap<readonly string[], { layout: string; isShort: boolean } | undefined>;
  /** Set if the file's format gives all of its rows the same fields. */
  hasHeader: boolean;
  hasRows: boolean;
}

/** Serves one maple task. */
export class FieldTracker {
  readonly #inputs: readonly ModuleInput[];
  readonly #shortLayouts = new Set<string>();
  #current!: PieceFields;

  constructor(inputs: readonly ModuleInput[]) {
    this.#inputs = inputs;
  }

  startPiece(piece: Piece): void {
    const { tag = '' } = piece.file;
    const input = this.#inputs.find((each) => each.tag === tag) ?? { tag };
    const found = new FieldSet(tag);
    this.#current = {
      piece,
      input,
      found,
      layouts: {},
      known: new WeakMap(),
      hasHeader: false,
      hasRows: false,
    };
  }

  /** `header` has the fields of all of the file's rows, if its format says which they are. */
  note({ fields }: RowBatch, header: readonly string[] | undefined): void {
    const current = this.#current;
    this.#noteHeader(header);
    current.hasRows = true;
    if (current.known.has(fields)) return;
    current.known.set(fields, undefined);
    current.found.add(fields);
  }

  /** A layout is the fields as JSON or, for the few lists that most rows have, a digest of that. */
  layoutOf({ fields, length }: RowBatch): string {
    const { known, layouts, hasHeader } = this.#current;
    const mayBeShort = hasHeader || length >= MIN_ROWS_FOR_SHORT_LAYOUT;
    const earlier = known.get(fields);
    if (earlier !== undefined && (earlier.isShort || !mayBeShort)) return earlier.layout;
    const json = JSON.stringify(fields);
    const digest = mayBeShort ? digestOf(json) : '';
    if (mayBeShort && this.#shortLayouts.size < MAX_SHORT_LAYOUTS_PER_TASK) this.#shortLayouts.add(digest);
    const isShort = this.#shortLayouts.has(digest);
    if (isShort) layouts[digest] = [...fields];
    known.set(fields, { layout: isShort ? digest : json, isShort });
    return isShort ? digest : json;
  }

  /** It throws if the piece shows that its file lacks a field that the module requires. */
  endPiece(header: readonly string[] | undefined): Findings {
    this.#noteHeader(header);
    const { piece, input, found, layouts, hasHeader, hasRows } = this.#current;
    const { file, start, end } = piece;
    const fields = [...found.names];
    const findings: Findings = { inputFields: [{ tag: input.tag, fields, layouts }] };
    if (hasHeader || !hasRows) return findings;
    if (start === 0 && end >= file.sizeBytes) {
      this.#checkRequired();
      return findings;
    }
    // Another piece of the file may have what this one lacks, so the plan decides.
    const missing = this.#missing;
    const shown = missing.length === 0 ? [] : fields.slice(0, MAX_FIELDS_SHOWN + 1);
    return { ...findings, cutFiles: [{ file: file.name, tag: input.tag, missing, fields: shown }] };
  }

  get #missing(): string[] {
    const { input, found } = this.#current;
    return (input.requires ?? []).filter((name) => !found.names.has(name));
  }

  #noteHeader(header: readonly string[] | undefined): void {
    const current = this.#current;
    if (header === undefined || header.length === 0 || current.hasHeader) return;
    current.hasHeader = true;
    current.found.add(header);
    this.#checkRequired();
  }

  #checkRequired(): void {
    const { piece, found } = this.#current;
    const [missing] = this.#missing;
    if (missing !== undefined)
      throw new TaskError('stop', describeMissing(piece.file.name, missing, [...found.names]));
  }
}
