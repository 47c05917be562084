// `maplejuice bench`: times a word count on generated text, so that a user can size a machine or a cluster.

import { readFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { join } from 'node:path';
import {
  KIB,
  OperationError,
  UsageError,
  causeOf,
  formatCount,
  formatDuration,
  formatSize,
  parseSize,
  quote,
} from '../base/index.ts';
import { Scratch, type JobRequest } from '../jobs/index.ts';
import { writeZipfText, type TextSize } from './bench/zipf-text.ts';
import type { Invocation } from './program.ts';
import type { WatchedSummary } from './run/messages.ts';
import { jobOptionsOf } from './run/request.ts';
import { watchJob } from './run/watch.ts';
import { printJson, printLine, printOutput } from './terminal.ts';

interface BenchFlags {
  size?: string;
  tmp?: string;
  json?: boolean;
}

/** Runs a word count of one local file into another. */
export type TimedCount = (request: JobRequest, scratch: Scratch) => Promise<WatchedSummary>;

const SEED = 1;

function generate(path: string, sizeBytes: number): TextSize {
  try {
    return writeZipfText(path, sizeBytes, SEED);
  } catch (error) {
    throw new OperationError(
      `Cannot write the text: ${causeOf(error)}. Choose a smaller --size, or another --tmp.`,
    );
  }
}

/** Returns the number of distinct words. A time means nothing unless the counts are right. */
function checkCounts(path: string, words: number): number {
  const lines = readFileSync(path, 'latin1').split('\n').slice(0, -1);
  const counted = lines.reduce((total, line) => total + Number(line.slice(line.indexOf('\t') + 1)), 0);
  if (counted !== words)
    throw new OperationError(`The job counted ${counted} words, but the text has ${words}.`);
  return lines.length;
}

export async function benchWith(flags: Invocation['flags'], count: TimedCount): Promise<void> {
  const { size = '', tmp, json = false }: BenchFlags = flags;
  const sizeBytes = parseSize(size) ?? 0;
  if (sizeBytes < KIB)
    throw new UsageError(`--size must be at least 1K, such as 512M or 2G, not ${quote(size)}.`);
  const options = jobOptionsOf(flags);
  await using scratch = new Scratch(tmp);
  const input = join(scratch.folder, 'text');
  const output = join(scratch.folder, 'counts');
  if (!json) printLine(`Generating ${formatSize(sizeBytes)} of text...`);
  const { bytes, words } = generate(input, sizeBytes);
  const request = { programs: { app: 'wordcount' }, inputs: [input], options, output, tmp };
  const { seconds, threads, nodes } = await count(request, scratch);
  const distinctWords = checkCounts(output, words);
  const megabytesPerSecond = bytes / 1e6 / seconds;
  const processor = nodes === undefined ? (cpus()[0]?.model ?? 'this machine') : undefined;
  const figures = { bytes, words, distinctWords, threads, seconds, megabytesPerSecond, processor, nodes };
  if (json) return printJson(figures, process.stdout);
  printOutput(
    `Counted ${words.toLocaleString('en')} words (${distinctWords.toLocaleString('en')} distinct) in ` +
      `${formatDuration(seconds * 1000)}: ${megabytesPerSecond.toFixed(0)} MB/s with ` +
      `${formatCount(threads, 'thread')} on ${processor ?? formatCount(nodes ?? 0, 'node')}.\n`,
  );
}

export function bench({ flags, signal }: Invocation): Promise<void> {
  return benchWith(flags, (request) => watchJob(request, flags.json === true, signal));
}
