// `maplejuice search index`: lists the documents, runs the job, and reports on the index.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CATALOG_FILE, SEARCH_INDEX, type SkipReason } from '../../../exe_src/index.ts';
import {
  OperationError,
  UsageError,
  formatCount,
  formatDuration,
  formatSize,
  printable,
  readWholeNumber,
  shellWord,
} from '../../base/index.ts';
import { Scratch } from '../../jobs/scratch.ts';
import type { IndexOutline } from '../../jobs/spec.ts';
import { countSkips, type Skips } from '../../sdfs/input-rule.ts';
import { MAX_SHARDS } from '../../search/index-files.ts';
import {
  INDEX_FORMAT,
  IndexWriter,
  catalogOf,
  findCorpus,
  type SkippedFile,
  type WrittenIndex,
} from '../../search/indexing.ts';
import { isStandardOutput } from '../../storage/local.ts';
import { locationIn, parseLocation, parseLocations } from '../../storage/location.ts';
import type { FolderDestination, Storage } from '../../storage/storage.ts';
import type { Invocation } from '../command-entry.ts';
import { failureReportOf, printFailure } from '../jobs/failure-report.ts';
import { describeSkips, printOutcome } from '../jobs/report.ts';
import { settingsOf, type JobFlags } from '../jobs/request.ts';
import { withBackend, type ClusterJobInvocation, type JobInvocation } from '../jobs/run.ts';
import { colour, isQuiet, printLine, printWarning, report } from '../terminal.ts';

const MAX_SKIPPED_SHOWN = 20;

const SKIP_CAUSES: Record<SkipReason, string> = {
  binary: 'it is not text',
  'not-utf-8': 'it is not UTF-8 text. To index it, name its encoding, as in --encoding latin1',
  damaged: 'it is compressed, and is damaged, cut short or in a form of xz that cannot be read',
};

function printSkipped(skipped: SkippedFile[]): void {
  for (const { file, reason } of skipped.slice(0, MAX_SKIPPED_SHOWN))
    printWarning(`Skipped ${file}: ${SKIP_CAUSES[reason]}.`);
  const more = skipped.length - MAX_SKIPPED_SHOWN;
  if (more > 0) printWarning(`Skipped ${formatCount(more, 'more file')}. --json lists them all.`);
}

async function reportIndex(
  flags: JobFlags,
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

function indexNameOf({ output }: JobFlags): string {
  if (isStandardOutput(output) || output === '')
    throw new UsageError('An index is a folder. Name one with -o.');
  return output;
}

function createIndex(storage: Storage, flags: JobFlags, scratch: Scratch): Promise<FolderDestination> {
  const options = { format: INDEX_FORMAT, mayReplace: flags.force, scratchFolder: scratch.folder };
  return storage.createFolder(parseLocation(indexNameOf(flags)), options);
}

/** The documents are listed before the job is submitted, so it is this command that must wait, and not the job. */
async function waitForJobs({ backend, flags }: ClusterJobInvocation, ids: string[]): Promise<void> {
  for (const id of ids) {
    if (!isQuiet(flags)) printLine(`Waiting for ${id} (--after).`);
    const { view } = await backend.wait(id);
    if (view?.state === 'succeeded') continue;
    const ending = view?.state === 'cancelled' ? 'was cancelled' : 'failed';
    throw new OperationError(`--after names ${view?.id}, which ${ending}. Run that job again first.`);
  }
}

async function makeIndex(invocation: JobInvocation<JobFlags>): Promise<void> {
  const { backend, operands, flags, signal } = invocation;
  const startedMs = performance.now();
  const { tmp } = flags;
  await using scratch = new Scratch(tmp);
  const output = parseLocation(indexNameOf(flags));
  const inputs = parseLocations(operands);
  const shards = readWholeNumber('--shards', flags.shards as string, 1, MAX_SHARDS);
  // These are the shards of the index, and not the job option of the same name.
  const { options, after, typedWords } = settingsOf({ ...flags, shards: undefined });
  if (options.juices === 0)
    throw new UsageError('--juices must be at least 1: juice makes the blocks of the index.');
  const target = await createIndex(backend.storage, flags, scratch);
  let writer: IndexWriter | undefined;
  try {
    if (after && invocation.cluster) await waitForJobs(invocation, after);
    const listing = { exclude: options.exclude, output, tmp, scratchFolder: scratch.folder, signal };
    const corpus = await findCorpus(backend.storage, inputs, shards, listing);
    const catalog = join(scratch.folder, CATALOG_FILE);
    writeFileSync(catalog, catalogOf(corpus));
    writer = new IndexWriter({ ...corpus.shape, idLimit: corpus.documents.length }, target);
    const { summary, failed, error } = await backend.runAndWait({
      words: ['search', 'index', ...operands, '-o', output.text],
      programs: { app: `builtin:${SEARCH_INDEX}` },
      typedWords,
      options,
      files: [{ location: locationIn('local', catalog) }],
      inputs,
      listed: corpus.listed,
      output,
      destination: writer,
      searchIndex: writer.outline,
      keepsNoWork: true,
      tmp,
    });
    if (failed)
      return printFailure(failureReportOf(failed), undefined, flags.json === true && process.stdout);
    if (summary === undefined) throw new OperationError(error);
    await reportIndex(flags, writer.written as WrittenIndex, corpus.skips, performance.now() - startedMs);
  } finally {
    await writer?.close();
    await target.close();
  }
}

export function index(invocation: Invocation<JobFlags>): Promise<void> {
  return withBackend(invocation, { paths: [...invocation.operands, invocation.flags.output] }, makeIndex);
}

/** `wait` calls this to file the blocks of a cluster's job into shards, after the job's own command has gone. */
export async function fetchIndex(
  invocation: ClusterJobInvocation,
  id: string,
  outline: IndexOutline,
): Promise<void> {
  const { backend, flags } = invocation;
  await using scratch = new Scratch(flags.tmp);
  const target = await createIndex(backend.storage, flags, scratch);
  const writer = new IndexWriter(outline, target);
  try {
    const outcome = await backend.wait(id, {
      output: parseLocation(indexNameOf(flags)),
      destination: writer,
    });
    const { skips = {}, startedMs = 0, endedMs = 0 } = outcome.view ?? {};
    if (writer.written) await reportIndex(flags, writer.written, skips, endedMs - startedMs);
    else await printOutcome(invocation, outcome);
  } finally {
    await writer.close();
    await target.close();
  }
}
