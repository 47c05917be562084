// The footer of a Parquet file, which says what its columns are and where they lie, and the faults that a file can have.
// Every size and count in it is checked before it is used, because any byte of a file may be damaged.

import { parquetMetadata, parquetSchema } from 'hyparquet/src/metadata.js';
import type {
  ColumnChunk,
  CompressionCodec,
  FileMetaData,
  RowGroup,
  SchemaTree,
} from 'hyparquet/src/types.js';
import { MIB, causeOf, formatSize } from '../../../base/index.ts';
import { DECRYPT_PARQUET } from '../../formats/detect.ts';
import type { ByteRange, InputFile } from '../../task.ts';
import { checkThrift } from './thrift.ts';

const MAGIC = 'PAR1';
const ENCRYPTED_MAGIC = 'PARE';
export const MAGIC_BYTES = 4;
/** The footer's length and the magic end the file. */
export const TRAILER_BYTES = 8;
const MAX_FOOTER_BYTES = 128 * MIB;
/** About how much a value adds to a row's JSON, however well it is encoded. */
const VALUE_WEIGHT = 8;

/** The file breaks the format. The message is a clause, such as "a page fails its checksum". */
export class Damage extends Error {}

/** The file may be sound, but cannot be read here. The message is what follows the file's name in a sentence. */
export class Refusal extends Error {}

const ENCRYPTED = `is an encrypted Parquet file. ${DECRYPT_PARQUET}`;

/** Runs a parser or a codec of a library, which throws all kinds of errors at bytes that it does not expect. */
export function parsing<Result>(what: string, parse: () => Result): Result {
  try {
    return parse();
  } catch (error) {
    const cause = error instanceof TypeError || error instanceof RangeError ? '' : `: ${causeOf(error)}`;
    throw new Damage(`${what} cannot be decoded${cause}`);
  }
}

export function countOf(value: unknown, what: string, limit: number = Number.MAX_SAFE_INTEGER): number {
  const count = typeof value === 'bigint' ? Number(value) : value;
  if (typeof count === 'number' && Number.isInteger(count) && count >= 0 && count <= limit) return count;
  throw new Damage(`${what} is ${typeof count === 'number' ? `given as ${count}` : 'missing'}`);
}

export interface Group {
  /** How many rows the groups before it have. */
  firstRow: number;
  rowCount: number;
  /** About how many bytes its rows have as text, which is a measure of the work of reading them. */
  weight: number;
  /** One for each leaf of the schema, in order. */
  chunks: ColumnChunk[];
}

export interface Footer {
  schema: SchemaTree;
  /** Those that have rows. */
  groups: Group[];
  weight: number;
}

/** Where the footer starts, given the file's last `TRAILER_BYTES`. */
export function footerStartOf(trailer: Buffer, sizeBytes: number): number {
  const magic = trailer.toString('latin1', TRAILER_BYTES - MAGIC_BYTES);
  if (magic === ENCRYPTED_MAGIC) throw new Refusal(ENCRYPTED);
  if (magic !== MAGIC) throw new Damage(`it does not end in ${MAGIC}`);
  const roomBytes = sizeBytes - MAGIC_BYTES - TRAILER_BYTES;
  const footerBytes = countOf(trailer.readUInt32LE(0), "the footer's size", roomBytes);
  if (footerBytes > MAX_FOOTER_BYTES) {
    throw new Refusal(
      `has a Parquet footer of more than ${formatSize(MAX_FOOTER_BYTES)}. Write it again with larger row groups, or as several files.`,
    );
  }
  return sizeBytes - TRAILER_BYTES - footerBytes;
}

export function checkMagic(head: Buffer): void {
  const magic = head.toString('latin1', 0, MAGIC_BYTES);
  if (magic === ENCRYPTED_MAGIC) throw new Refusal(ENCRYPTED);
  if (magic !== MAGIC) throw new Damage(`it does not start with ${MAGIC}`);
}

function weightOf({ columns }: RowGroup): number {
  let weight = 1;
  for (const { meta_data: meta } of columns) {
    // An encrypted column may have no metadata.
    if (meta === undefined) continue;
    weight += countOf(meta.total_uncompressed_size, "a column's size");
    weight += VALUE_WEIGHT * countOf(meta.num_values, "a column's number of values");
  }
  return weight;
}

function groupsOf({ row_groups: all, num_rows: total, schema }: FileMetaData): Group[] {
  const leafCount = schema.slice(1).filter(({ num_children: children }) => !children).length;
  const groups: Group[] = [];
  let firstRow = 0;
  for (const group of all) {
    const rowCount = countOf(group.num_rows, "a row group's number of rows");
    if (rowCount === 0) continue;
    if (group.columns.length !== leafCount) throw new Damage('a row group has other columns than the schema');
    if (group.columns.some(({ meta_data: meta }) => meta && meta.num_values < rowCount))
      throw new Damage('a row group has more rows than values');
    groups.push({ firstRow, rowCount, weight: weightOf(group), chunks: group.columns });
    firstRow += rowCount;
  }
  // Some writers leave the total at 0.
  if (total !== 0n && countOf(total, 'the number of rows') !== firstRow)
    throw new Damage(`the footer counts ${total} rows, and its row groups ${firstRow}`);
  return leafCount === 0 ? [] : groups;
}

/** `bytes` go from the footer's start to the file's end. */
export function parseFooter(bytes: Buffer): Footer {
  parsing('the footer', () => checkThrift(bytes));
  const metadata = parsing('the footer', () => parquetMetadata(bytes, { geoparquet: false }));
  const schema = parsing('the schema', () => parquetSchema(metadata));
  if (schema.count !== metadata.schema.length) throw new Damage('the schema has columns outside its tree');
  const groups = groupsOf(metadata);
  return { schema, groups, weight: groups.reduce((total, { weight }) => total + weight, 0) };
}

/**
 * The groups that belong to the piece from `start` up to `end`. The groups are spread over the file's bytes by their
 * weights, and each belongs to the piece that has its middle. Where a file is compressed evenly, that is where the group
 * lies. Where it is not, or is mostly footer, pieces of one size still get about the same work.
 */
export function groupsIn({ groups, weight }: Footer, start: number, end: number, sizeBytes: number): Group[] {
  let weightBefore = 0;
  return groups.filter((group) => {
    const share = (weightBefore + group.weight / 2) / weight;
    const middle = Math.min(Math.floor(share * sizeBytes), sizeBytes - 1);
    weightBefore += group.weight;
    return start <= middle && middle < end;
  });
}

/** The pages of one column in one row group. */
export interface Chunk {
  start: number;
  end: number;
  /** Nulls and empty lists count too. */
  valueCount: number;
  codec: CompressionCodec;
}

export function chunkOf(chunk: ColumnChunk | undefined, leaf: SchemaTree, footerStart: number): Chunk {
  const meta = chunk?.meta_data;
  if (chunk?.crypto_metadata !== undefined) throw new Refusal(ENCRYPTED);
  if (chunk?.file_path)
    throw new Refusal(
      'only describes other Parquet files, and has no rows. Name those files, or their folder.',
    );
  if (
    meta === undefined ||
    meta.type !== leaf.element.type ||
    meta.path_in_schema.join('.') !== leaf.path.join('.')
  )
    throw new Damage('a row group has other columns than the schema');
  const dataStart = countOf(meta.data_page_offset, "a column's position", footerStart);
  // Some writers give 0 for a column that has no dictionary.
  const start = Math.min(
    countOf(meta.dictionary_page_offset || dataStart, "a dictionary's position"),
    dataStart,
  );
  const sizeBytes = countOf(meta.total_compressed_size, "a column's size", footerStart - start);
  return { start, end: start + sizeBytes, valueCount: Number(meta.num_values), codec: meta.codec };
}

type ReadRange = (start: number, end: number) => Buffer | Promise<Buffer>;

/** The stretches of a file that hold its footer and its first `rowCount` rows. Of a damaged file, they show the damage. */
export async function rangesOfFirstRows(
  rowCount: number,
  sizeBytes: number,
  read: ReadRange,
): Promise<ByteRange[]> {
  let footerStart = Math.max(sizeBytes - TRAILER_BYTES, 0);
  let end = MAGIC_BYTES;
  try {
    footerStart = footerStartOf(await read(footerStart, sizeBytes), sizeBytes);
    const { groups } = parseFooter(await read(footerStart, sizeBytes));
    const chunks = groups.filter(({ firstRow }) => firstRow < rowCount).flatMap((group) => group.chunks);
    for (const { meta_data: meta } of chunks)
      end = Math.max(end, Number(meta?.data_page_offset) + Number(meta?.total_compressed_size) || 0);
  } catch (error) {
    if (!(error instanceof Damage || error instanceof Refusal)) throw error;
  }
  return [
    { start: 0, end: Math.min(end, footerStart) },
    { start: footerStart, end: sizeBytes },
  ];
}

/** The planner spends no more time on a file than it takes to parse this much. */
const MAX_MEASURED_FOOTER_BYTES = MIB;
/** A damaged footer may give any weight, and must not make a job of countless tasks. */
const MAX_MEASURED_GROUP_WEIGHT = 256 * MIB;

/**
 * What the planner needs to make even tasks, because a Parquet file may hold a thousand times its size. It gives nothing
 * for a file that cannot be read, which is left for its task to report.
 */
export async function measureParquet(
  sizeBytes: number,
  read: ReadRange,
): Promise<Partial<Pick<InputFile, 'expansion' | 'isSplittable'>>> {
  if (sizeBytes < MAGIC_BYTES + TRAILER_BYTES) return {};
  try {
    const start = footerStartOf(await read(sizeBytes - TRAILER_BYTES, sizeBytes), sizeBytes);
    if (sizeBytes - start > MAX_MEASURED_FOOTER_BYTES) return {};
    const { groups, weight } = parseFooter(await read(start, sizeBytes));
    const expansion = Math.ceil(Math.min(weight, groups.length * MAX_MEASURED_GROUP_WEIGHT) / sizeBytes);
    return { expansion: Math.max(expansion, 1), isSplittable: groups.length > 1 };
  } catch (error) {
    if (error instanceof Damage || error instanceof Refusal) return {};
    throw error;
  }
}
