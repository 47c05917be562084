// Walks the columns of a row group in step, and puts lists, maps and structs together again as JSON.
//
// Parquet stores only the leaves of its schema, each as a column of entries. An entry's definition level counts how many
// of the optional and repeated nodes above it are there, and it has a value only if all are. Its repetition level says
// which list it continues, or is 0 if it starts a row.

import type { Encoding, SchemaTree } from 'hyparquet/src/types.js';
import { quote } from '../../../base/index.ts';
import { NULL, OTHER_JSON, TEXT } from '../source.ts';
import {
  DictionaryIndexes,
  Runs,
  Value,
  decoderOf,
  takeSized,
  widthOf,
  type Decoder,
  type Dictionary,
} from './encodings.ts';
import { Damage, Refusal, countOf } from './footer.ts';
import type { Page, PageReader } from './pages.ts';
import { Text, formatAsItIs, formatOf, type Format } from './values.ts';

/** A list or a map takes two levels of the schema, and a struct one. */
const MAX_SCHEMA_DEPTH = 200;
const AFTER_LAST = -1;
const NO_VALUES: Decoder = { next: () => undefined };

const COMMA = 0x2c;
const COLON = 0x3a;

/** The highest levels that an entry can have at some node of the schema. */
interface Levels {
  definition: number;
  repetition: number;
}

function bitsOf(maxLevel: number): number {
  return 32 - Math.clz32(maxLevel);
}

function unevenColumns(): Damage {
  return new Damage('the columns of a row group do not agree on its rows');
}

/** A position in a leaf's column. It is at an entry that has not been taken yet. */
export class Column implements Field {
  readonly columns: Column[] = [this];
  readonly schema: SchemaTree;
  definition = AFTER_LAST;
  repetition = 0;
  /** How many of the group's rows have been taken whole. */
  rowsTaken = 0;
  readonly #maxDefinition: number;
  readonly #maxRepetition: number;
  readonly #plainFormat: Format;
  readonly #value = new Value();
  #format: Format;
  #pages: PageReader | undefined;
  #dictionary: Dictionary | undefined;
  #definitions = Runs.zeros();
  #repetitions = Runs.zeros();
  #decoder = NO_VALUES;
  #leftInPage = 0;
  #leftInLaterPages = 0;

  constructor(schema: SchemaTree, { definition, repetition }: Levels) {
    this.schema = schema;
    this.#maxDefinition = definition;
    this.#maxRepetition = repetition;
    this.#plainFormat = formatOf(schema.element);
    this.#format = this.#plainFormat;
  }

  get isAtEnd(): boolean {
    return this.definition === AFTER_LAST;
  }

  /** Goes to the first entry of a row group. */
  start(pages: PageReader, entryCount: number, rowCount: number): void {
    if (this.#maxRepetition === 0 ? entryCount !== rowCount : entryCount < rowCount) throw unevenColumns();
    this.#pages = pages;
    this.#dictionary = undefined;
    this.#leftInLaterPages = entryCount;
    this.rowsTaken = -1;
    this.skip();
    if (this.repetition !== 0) throw unevenColumns();
  }

  /** Adds the entry's value to the text, and returns the kind of its cell. */
  take(text: Text): number {
    const kind = this.definition === this.#maxDefinition ? this.#format(text, this.#value) : NULL;
    this.skip();
    return kind;
  }

  skip(): void {
    if (this.#leftInPage === 0 && !this.#turnPage()) return;
    this.#leftInPage--;
    const definition = this.#definitions.next();
    const repetition = this.#maxRepetition === 0 ? 0 : this.#repetitions.next();
    if (definition > this.#maxDefinition || repetition > this.#maxRepetition)
      throw new Damage('a level is out of range');
    if (definition === this.#maxDefinition) this.#decoder.next();
    if (repetition === 0) this.rowsTaken++;
    this.definition = definition;
    this.repetition = repetition;
  }

  /** Returns false at the end of the row group. */
  #turnPage(): boolean {
    if (this.#pages === undefined) throw unevenColumns();
    if (this.#decoder.isDrained?.() === false) throw new Damage('a page has more values than it should');
    this.#decoder = NO_VALUES;
    while (this.#leftInLaterPages > 0) {
      const page = this.#pages.next();
      if (page.header.type === 'DICTIONARY_PAGE') this.#readDictionary(page);
      else if (page.header.type !== 'INDEX_PAGE') this.#startPage(page);
      if (this.#leftInPage > 0) return true;
    }
    this.#pages = undefined;
    this.definition = AFTER_LAST;
    this.repetition = 0;
    this.rowsTaken++;
    return false;
  }

  /** Numbers and times are turned into text once, here. Strings are text already. */
  #readDictionary({ header, body }: Page): void {
    const { element } = this.schema;
    const maxCount = element.type === 'BOOLEAN' ? 2 : body.length / (widthOf(element) ?? 4) || 1;
    const count = countOf(header.dictionary_page_header?.num_values, "a dictionary's size", maxCount);
    const value = new Value();
    const decoder = decoderOf(value, body, 'PLAIN', element, count);
    const bounds = new Uint32Array(2 * count);
    const text = element.type === 'BYTE_ARRAY' ? undefined : new Text();
    const kinds = new Uint8Array(text ? count : 0);
    for (let index = 0; index < count; index++) {
      decoder.next();
      bounds[2 * index] = text ? text.length : value.start;
      if (text) kinds[index] = this.#plainFormat(text, value);
      bounds[2 * index + 1] = text ? text.length : value.end;
    }
    this.#dictionary = text ? { bytes: text.bytes, bounds, kinds } : { bytes: body, bounds };
  }

  #startPage({ header, levels, body }: Page): void {
    const v2 = header.type === 'DATA_PAGE_V2' ? header.data_page_header_v2 : undefined;
    const v1 = header.type === 'DATA_PAGE' ? header.data_page_header : undefined;
    const count = countOf((v1 ?? v2)?.num_values, "a page's number of values", this.#leftInLaterPages);
    if (count === 0) return;
    let rest = body;
    const takeLevels = (maxLevel: number, encoding: Encoding | undefined, inV2: Buffer): Runs => {
      if (v2 || maxLevel === 0) return new Runs(inV2, bitsOf(maxLevel));
      if (encoding !== 'RLE') throw new Damage("a page's levels are not run-length encoded");
      const [bytes, after] = takeSized(rest);
      rest = after;
      return new Runs(bytes, bitsOf(maxLevel));
    };
    const split = countOf(
      v2?.repetition_levels_byte_length ?? 0,
      "the size of a page's levels",
      levels.length,
    );
    this.#repetitions = takeLevels(
      this.#maxRepetition,
      v1?.repetition_level_encoding,
      levels.subarray(0, split),
    );
    this.#definitions = takeLevels(
      this.#maxDefinition,
      v1?.definition_level_encoding,
      levels.subarray(split),
    );
    this.#startValues(rest, (v1 ?? v2)?.encoding, count);
    this.#leftInPage = count;
    this.#leftInLaterPages -= count;
  }

  #startValues(bytes: Buffer, encoding: Encoding | undefined, maxCount: number): void {
    if (encoding === 'RLE_DICTIONARY' || encoding === 'PLAIN_DICTIONARY') {
      // A column of nulls may have no dictionary.
      const dictionary = this.#dictionary ?? { bytes, bounds: new Uint32Array(0) };
      this.#decoder = new DictionaryIndexes(this.#value, bytes, dictionary);
      this.#format = dictionary.kinds ? formatAsItIs : this.#plainFormat;
    } else {
      this.#decoder = decoderOf(this.#value, bytes, encoding, this.schema.element, maxCount);
      this.#format = this.#plainFormat;
    }
  }
}

/** A field of a row, or a part of one. */
export interface Field {
  /** The leaves under it. There is at least one. */
  columns: Column[];
  /** Adds its next value to the text, and returns the kind of its cell. */
  take(text: Text): number;
}

function takeAsJson(field: Field, text: Text): void {
  const start = text.length;
  const kind = field.take(text);
  if (kind === NULL) text.addLatin1('null');
  else if (kind === TEXT) text.quoteFrom(start);
}

/** Whether a node at this level is absent. If so, each of its columns has one entry that says it, which is taken. */
function skipIfAbsent(columns: Column[], level: number): boolean {
  const { definition } = columns[0] as Column;
  const isAbsent = definition < level;
  for (const column of columns) {
    if (isAbsent ? column.definition !== definition : column.definition < level) throw unevenColumns();
    if (isAbsent) column.skip();
  }
  return isAbsent;
}

function optional(field: Field, { definition }: Levels): Field {
  const { columns } = field;
  return { columns, take: (text) => (skipIfAbsent(columns, definition) ? NULL : field.take(text)) };
}

/** `levels` are those of the repeated node. */
function repeated(item: Field, { definition, repetition }: Levels, brackets: '[]' | '{}'): Field {
  const { columns } = item;
  const first = columns[0] as Column;
  const take = (text: Text): number => {
    text.addByte(brackets.charCodeAt(0));
    for (let hasMore = !skipIfAbsent(columns, definition); hasMore;) {
      takeAsJson(item, text);
      hasMore = first.repetition === repetition;
      for (const column of columns) {
        if (column.repetition !== first.repetition || (hasMore && column.definition < definition))
          throw unevenColumns();
      }
      if (hasMore) text.addByte(COMMA);
    }
    text.addByte(brackets.charCodeAt(1));
    return OTHER_JSON;
  };
  return { columns, take };
}

/** A JSON object's keys are strings, so any other key becomes the string of its JSON. */
function mapEntry(key: Field, value: Field): Field {
  const take = (text: Text): number => {
    const start = text.length;
    if (key.take(text) === NULL) text.addLatin1('null');
    text.quoteFrom(start);
    text.addByte(COLON);
    takeAsJson(value, text);
    return OTHER_JSON;
  };
  return { columns: [...key.columns, ...value.columns], take };
}

export function nameOf({ element }: SchemaTree): string {
  if (typeof element.name !== 'string') throw new Damage('a column has no name');
  return element.name;
}

export function findDuplicate(names: string[]): string | undefined {
  const seen = new Set<string>();
  return names.find((name) => seen.size === seen.add(name).size);
}

function struct(node: SchemaTree, levels: Levels): Field {
  const names = node.children.map(nameOf);
  const duplicate = findDuplicate(names);
  if (duplicate !== undefined) {
    throw new Refusal(
      `has two fields named ${quote(duplicate)} in its column ${quote(node.path[0] as string)}. ` +
        'Rename one, or leave the column out with --select.',
    );
  }
  const members = node.children.map((child, index) => ({
    label: Buffer.from(`${index === 0 ? '{' : ','}${JSON.stringify(names[index])}:`).toString('latin1'),
    field: fieldOf(child, levels),
  }));
  const take = (text: Text): number => {
    for (const { label, field } of members) {
      text.addLatin1(label);
      takeAsJson(field, text);
    }
    text.addLatin1('}');
    return OTHER_JSON;
  };
  return { columns: members.flatMap(({ field }) => field.columns), take };
}

function levelsAt({ element }: SchemaTree, above: Levels): Levels {
  const { repetition_type: type } = element;
  if (type === undefined) throw new Damage('a column is neither required, optional nor repeated');
  return {
    definition: above.definition + (type === 'REQUIRED' ? 0 : 1),
    repetition: above.repetition + (type === 'REPEATED' ? 1 : 0),
  };
}

/** A value of the node that is known to be there. `levels` are the node's own. */
function presentValue(node: SchemaTree, levels: Levels): Field {
  const { element, children, path } = node;
  if (path.length > MAX_SCHEMA_DEPTH) {
    throw new Refusal(
      `nests its column ${quote(path[0] as string)} more than ${MAX_SCHEMA_DEPTH} levels deep. Leave it out with --select.`,
    );
  }
  const [inner] = children;
  if (inner === undefined) return new Column(node, levels);
  const type = element.logical_type?.type ?? element.converted_type;
  const isMap = type === 'MAP' || type === 'MAP_KEY_VALUE';
  if (children.length > 1 || inner.element.repetition_type !== 'REPEATED' || (!isMap && type !== 'LIST'))
    return struct(node, levels);
  const innerLevels = levelsAt(inner, levels);
  const [first, second, third] = inner.children;
  if (isMap && first && second && !third)
    return repeated(mapEntry(fieldOf(first, innerLevels), fieldOf(second, innerLevels)), innerLevels, '{}');
  // In the lists of older writers, the repeated node is the item itself. The format tells them by these signs.
  const isItem =
    first === undefined ||
    second !== undefined ||
    first.element.repetition_type === 'REPEATED' ||
    ['array', `${element.name}_tuple`].includes(inner.element.name);
  return repeated(isItem ? presentValue(inner, innerLevels) : fieldOf(first, innerLevels), innerLevels, '[]');
}

export function fieldOf(node: SchemaTree, above: Levels = { definition: 0, repetition: 0 }): Field {
  const levels = levelsAt(node, above);
  const field = presentValue(node, levels);
  if (levels.repetition > above.repetition) return repeated(field, levels, '[]');
  // A leaf tells by itself whether it is null.
  return levels.definition > above.definition && node.children.length > 0 ? optional(field, levels) : field;
}

/** Throws unless every column has given exactly `count` rows of its group, which has `rowCount`. */
export function checkRowsTaken(columns: Column[], count: number, rowCount: number): void {
  for (const column of columns)
    if (column.rowsTaken !== count || column.repetition !== 0 || column.isAtEnd !== (count === rowCount))
      throw unevenColumns();
}
