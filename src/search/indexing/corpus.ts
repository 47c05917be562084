// Finds the documents of the inputs, names them, and numbers them in the byte order of their names. So a tie in
// relevance is broken by number, and no server needs the names to rank.

import { basename, resolve } from 'node:path';
import { formatCatalog, type CatalogEntry, type Shape } from '../../../exe_src/index.ts';
import { KIB, UsageError, quote } from '../../base/index.ts';
import {
  isSdfsName,
  isStreamed,
  listSources,
  withSdfsMark,
  withoutSdfsMark,
  type Source,
} from '../../jobs/index.ts';
import { compareNames, folderName, sourceFiles, type Cluster } from '../../sdfs/index.ts';
import { MAX_DOCUMENTS } from '../store/manifest.ts';

/** This much prose makes a block of about 4 KiB. */
const TEXT_BYTES_PER_WORD_BLOCK = 32 * KIB;
/** A server keeps 16 bytes for each block of its shard. */
const MAX_WORD_BLOCKS = 1 << 20;

interface Found {
  /** What the job calls it. */
  file: string;
  /** What results call it. */
  name: string;
  sizeBytes: number;
}

export interface Corpus {
  /** By number. An empty file has no words, and is left out. */
  documents: Found[];
  shape: Shape;
  /** The local files of each input, so that the job need not list them again. */
  listed: Map<string, Source[]>;
  /** Local files and folders that were left out for the `_` that starts their names. Users may not expect that. */
  passedOver: string[];
}

export interface CorpusRequest {
  inputs: string[];
  /** The index that is being made. An earlier one there is no document. */
  output: string;
  shards: number;
  /** For inputs that are written `sdfs:NAME`. */
  cluster?: Cluster;
  signal: AbortSignal;
}

async function listLocal(
  input: string,
  { output, signal }: CorpusRequest,
  passedOver: string[],
): Promise<Source[]> {
  const onPassedOver = (path: string): void => {
    if (basename(path).startsWith('_')) passedOver.push(path);
  };
  const sources = await listSources([input], signal, { onPassedOver });
  if (sources[0]?.name === input && isStreamed(sources[0]))
    throw new UsageError(`${input} is not a file or a folder. A document needs a name: save it as a file.`);
  const [root, index] = [resolve(input), resolve(output)];
  if (!`${index}/`.startsWith(root.replace(/\/?$/, '/'))) return sources;
  return sources.filter(({ name }) => !resolve(name).startsWith(`${index}/`));
}

function describeLocal(input: string, sources: Source[]): Found[] {
  const rootLength = input.replace(/\/+$/, '').length + 1;
  return sources.map(({ name: file, stats }) => ({
    file,
    name: file === input ? basename(file) : file.slice(rootLength),
    sizeBytes: stats?.size ?? 0,
  }));
}

/** The folder that was named, or else the one in which a file's name or a pattern starts. */
function rootOf(source: string, file: string): string {
  const parts = file.split('/').slice(0, -1);
  const spelled = source.split('/');
  const firstOther = parts.findIndex((part, at) => part !== spelled[at]);
  return parts.slice(0, firstOther < 0 ? undefined : firstOther).join('/');
}

async function listStored(input: string, { cluster, output, signal }: CorpusRequest): Promise<Found[]> {
  if (cluster === undefined) throw new Error(`${input} needs a cluster`);
  const source = withoutSdfsMark(input);
  const root = folderName(source);
  const index = isSdfsName(output) ? `${folderName(withoutSdfsMark(output))}/` : undefined;
  return (await sourceFiles(cluster, source, { signal })).map(({ name, sizeBytes }) => {
    if (index !== undefined && name.startsWith(index))
      throw new UsageError(`${input} holds the index ${output} itself. Keep the index in another folder.`);
    const start = rootOf(root, name).length;
    return { file: withSdfsMark(name), name: name.slice(start && start + 1), sizeBytes };
  });
}

function refuseNamesakes(sorted: Found[]): void {
  const at = sorted.findIndex(({ name }, index) => name === sorted[index + 1]?.name);
  const [first, second] = [sorted[at], sorted[at + 1]];
  if (first === undefined || second === undefined) return;
  throw new UsageError(
    `Two documents would be named ${quote(first.name)}: ${first.file} and ${second.file}. ` +
      'Index a folder that holds them both, or leave one out.',
  );
}

export async function findCorpus(request: CorpusRequest): Promise<Corpus> {
  const listed = new Map<string, Source[]>();
  const groups: Found[][] = [];
  const passedOver: string[] = [];
  for (const input of request.inputs) {
    const sources = isSdfsName(input) ? undefined : await listLocal(input, request, passedOver);
    if (sources) listed.set(input, sources);
    groups.push(sources ? describeLocal(input, sources) : await listStored(input, request));
  }
  const found = groups.flat().sort((a, b) => compareNames(a.name, b.name));
  refuseNamesakes(found);
  if (new Set(found.map(({ file }) => file)).size < found.length)
    throw new UsageError('One input lies within another, so its files would be indexed twice. Leave it out.');
  const documents = found.filter(({ sizeBytes }) => sizeBytes > 0);
  if (documents.length > MAX_DOCUMENTS)
    throw new UsageError(
      `There are ${documents.length} documents, and an index holds ${MAX_DOCUMENTS} at most.`,
    );
  const { shards } = request;
  const textBytes = documents.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
  const wordBlocks = Math.min(
    Math.floor(textBytes / shards / TEXT_BYTES_PER_WORD_BLOCK) + 1,
    MAX_WORD_BLOCKS,
  );
  const named = new Set([...request.inputs, request.output].map((name) => resolve(name)));
  return {
    documents,
    shape: { shards, wordBlocks },
    listed,
    passedOver: passedOver.filter((path) => !named.has(resolve(path))),
  };
}

export function catalogOf({ documents, shape }: Corpus): string {
  return formatCatalog(
    shape,
    documents.map(({ file, name }, id): CatalogEntry => [file, id, name]),
  );
}
