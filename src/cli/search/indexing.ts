// `maplejuice search index`: lists the documents, runs the job, and reports on the index.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CATALOG_FILE, SEARCH_INDEX, type SkipReason } from '../../../exe_src/index.ts';
import {
  UsageError,
  formatCount,
  formatDuration,
  formatSize,
  printable,
  readWholeNumber,
  shellWord,
} from '../../base/index.ts';
import { JobFailure, Scratch, type JobRequest } from '../../jobs/index.ts';
import { countSkips, type Skips } from '../../sdfs/index.ts';
import {
  INDEX_FORMAT,
  IndexWriter,
  MAX_SHARDS,
  catalogOf,
  findCorpus,
  type SkippedFile,
  type WrittenIndex,
} from '../../search/index.ts';
import {
  isStandardOutput,
  localFileSystem,
  parseLocation,
  parseLocations,
  type FolderDestination,
  type Storage,
} from '../../storage/index.ts';
import type { Invocation } from '../command-entry.ts';
import { colour, printLine, printWarning, report } from '../terminal.ts';
import { printFailure, reportOf } from '../run/failure-report.ts';
import { describeSkips } from '../run/messages.ts';
import { jobOptionsOf } from '../run/request.ts';
import { watchJob } from '../run/watch.ts';

const MAX_SKIPPED_SHOWN = 20;

const SKIP_CAUSES: Record<SkipReason, string> = {
  binary: 'it is not text',
  'not-utf-8': 'it is not UTF-8 text. To index it, name its encoding, as in --encoding latin1',
  damaged: 'it is compressed, and is damaged, cut short or in a form of xz that cannot be read',
};

export interface IndexFlags {
  output?: string;
  shards?: string;
  force?: boolean;
  tmp?: string;
  json?: boolean;
  quiet?: boolean;
}

/** What differs between this machine and a cluster. */
export interface Venue {
  storage: Storage;
  /** Gives the job's result to the writer, and has it published. */
  run(request: JobRequest, writer: IndexWriter): Promise<unknown>;
}

function printSkipped(skipped: SkippedFile[]): void {
  for (const { file, reason } of skipped.slice(0, MAX_SKIPPED_SHOWN))
    printWarning(`Skipped ${file}: ${SKIP_CAUSES[reason]}.`);
  const more = skipped.length - MAX_SKIPPED_SHOWN;
  if (more > 0) printWarning(`Skipped ${formatCount(more, 'more file')}. --json lists them all.`);
}

export async function reportIndex(
  flags: IndexFlags,
  written: WrittenIndex,
  skips: Skips,
  elapsedMs: number,
): Promise<void> {
  const {
    manifest: { id, documents, shards },
    skipped,
    sizeBytes,
  } = written;
  const { output = '', json, quiet } = flags;
  const summary = {
    state: 'succeeded',
    id,
    documents,
    shards,
    sizeBytes,
    seconds: elapsedMs / 1000,
    skipped,
    skips,
    skippedFiles: skipped.length + countSkips(skips),
  };
  if (json) return report({ json }, summary, []);
  printSkipped(skipped);
  if (documents === 0) printWarning('No input is a text file with anything in it, so the index is empty.');
  if (quiet) return;
  for (const line of describeSkips(skips)) printLine(line);
  printLine(
    `${colour.green('Done')} in ${formatDuration(elapsedMs)}: indexed ${formatCount(documents, 'document')} ` +
      `in ${formatCount(shards, 'shard')}, wrote ${formatSize(sizeBytes)} to ${printable(output)}.\n` +
      `To serve it, run: maplejuice search dev ${shellWord(output)}`,
  );
}

export function indexNameOf({ output }: IndexFlags): string {
  if (isStandardOutput(output) || output === '')
    throw new UsageError('An index is a folder. Name one with -o.');
  return output;
}

export function createIndex(
  storage: Storage,
  flags: IndexFlags,
  scratch: Scratch,
): Promise<FolderDestination> {
  const options = { format: INDEX_FORMAT, mayReplace: flags.force, scratchFolder: scratch.folder };
  return storage.createFolder(parseLocation(indexNameOf(flags)), options);
}

export async function makeIndex(invocation: Invocation, scratch: Scratch, venue: Venue): Promise<void> {
  const startedMs = performance.now();
  const { operands: inputs, signal } = invocation;
  const flags: IndexFlags = invocation.flags;
  const output = indexNameOf(flags);
  const { json = false, tmp } = flags;
  const shards = readWholeNumber('--shards', flags.shards ?? '', 1, MAX_SHARDS);
  const options = jobOptionsOf(invocation.flags);
  if (options.juices === 0)
    throw new UsageError('--juices must be at least 1: juice makes the blocks of the index.');
  const target = await createIndex(venue.storage, flags, scratch);
  let writer: IndexWriter | undefined;
  try {
    const listing = {
      exclude: options.exclude,
      output: parseLocation(output),
      tmp,
      scratchFolder: scratch.folder,
      signal,
    };
    const corpus = await findCorpus(venue.storage, parseLocations(inputs), shards, listing);
    const catalog = join(scratch.folder, CATALOG_FILE);
    writeFileSync(catalog, catalogOf(corpus));
    writer = new IndexWriter({ ...corpus.shape, idLimit: corpus.documents.length }, target);
    const programs = { app: `builtin:${SEARCH_INDEX}` };
    await venue.run(
      { programs, inputs, listed: corpus.listed, ownOutput: output, options, files: [catalog], tmp },
      writer,
    );
    await reportIndex(flags, writer.written as WrittenIndex, corpus.skips, performance.now() - startedMs);
  } catch (error) {
    if (!(error instanceof JobFailure)) throw error;
    printFailure(reportOf(error.failed), undefined, json && process.stdout);
  } finally {
    await writer?.close();
    await target.close();
  }
}

export async function indexHere(invocation: Invocation): Promise<void> {
  const { tmp, json = false, quiet = false }: IndexFlags = invocation.flags;
  await using scratch = new Scratch(tmp);
  await makeIndex(invocation, scratch, {
    storage: localFileSystem,
    run: (request, destination) => watchJob({ ...request, destination }, quiet || json, invocation.signal),
  });
}
