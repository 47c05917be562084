// Finds the documents of the inputs, names them, and numbers them in the byte order of their names. So a tie in
// relevance is broken by number, and no server needs the names to rank.

import { formatCatalog, type CatalogEntry, type Shape } from '../../../exe_src/index.ts';
import { KIB, UsageError, quote } from '../../base/index.ts';
import { compareNames, type Skips } from '../../sdfs/index.ts';
import {
  isStreamed,
  type ListOptions,
  type Listing,
  type Location,
  type SourceFile,
  type Storage,
} from '../../storage/index.ts';
import { MAX_DOCUMENTS } from '../store/manifest.ts';

/** This much prose makes a block of about 4 KiB. */
const TEXT_BYTES_PER_WORD_BLOCK = 32 * KIB;
/** A server keeps 16 bytes for each block of its shard. */
const MAX_WORD_BLOCKS = 1 << 20;

interface Document {
  /** What the job calls it. */
  file: string;
  /** What results call it. */
  name: string;
  sizeBytes: number;
}

export interface Corpus {
  /** By number. An empty file has no words, and is left out. */
  documents: Document[];
  shape: Shape;
  /** The files of each input, so that the job need not list them again. */
  listed: Listing;
  skips: Skips;
}

function documentsOf(input: Location, sources: SourceFile[]): Document[] {
  if (sources[0]?.location.text === input.text && isStreamed(sources[0]))
    throw new UsageError(
      `${input.text} is not a file or a folder. A document needs a name: save it as a file.`,
    );
  return sources.map(({ location, relativeName, sizeBytes }) => ({
    file: location.text,
    name: relativeName,
    sizeBytes,
  }));
}

function refuseNamesakes(sorted: Document[]): void {
  const at = sorted.findIndex(({ name }, index) => name === sorted[index + 1]?.name);
  const [first, second] = [sorted[at], sorted[at + 1]];
  if (first === undefined || second === undefined) return;
  throw new UsageError(
    `Two documents would be named ${quote(first.name)}: ${first.file} and ${second.file}. ` +
      'Index a folder that holds them both, or leave one out.',
  );
}

/** The `output` of the options is the index that is being made, so that an earlier index there is not indexed. */
export async function findCorpus(
  storage: Storage,
  inputs: Location[],
  shards: number,
  options: ListOptions,
): Promise<Corpus> {
  const skips: Skips = {};
  const listed = await storage.list(inputs, { ...options, skips });
  const groups = inputs.map((input) => documentsOf(input, listed.get(input.text) ?? []));
  const found = groups.flat().sort((a, b) => compareNames(a.name, b.name));
  refuseNamesakes(found);
  if (new Set(found.map(({ file }) => file)).size < found.length)
    throw new UsageError('One input lies within another, so its files would be indexed twice. Leave it out.');
  const documents = found.filter(({ sizeBytes }) => sizeBytes > 0);
  if (documents.length > MAX_DOCUMENTS)
    throw new UsageError(
      `There are ${documents.length} documents, and an index holds ${MAX_DOCUMENTS} at most.`,
    );
  const textBytes = documents.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
  const wordBlocks = Math.min(
    Math.floor(textBytes / shards / TEXT_BYTES_PER_WORD_BLOCK) + 1,
    MAX_WORD_BLOCKS,
  );
  return { documents, shape: { shards, wordBlocks }, listed, skips };
}

export function catalogOf({ documents, shape }: Corpus): string {
  return formatCatalog(
    shape,
    documents.map(({ file, name }, id): CatalogEntry => [file, id, name]),
  );
}
