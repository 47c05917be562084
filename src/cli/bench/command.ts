// `maplejuice bench`: times a word count on generated text, so that a user can size a machine or a cluster. On a
// cluster the text and the counts belong to the job, so SDFS keeps nothing of them, however the command ends.

import { readFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { join } from 'node:path';
import {
  KIB,
  OperationError,
  byteSize,
  causeOf,
  formatCount,
  formatDuration,
  formatSize,
  readOption,
} from '../../base/index.ts';
import type { JobOutcome } from '../../client/jobs/backend.ts';
import { Scratch } from '../../jobs/scratch.ts';
import { locationIn } from '../../storage/location.ts';
import type { Invocation } from '../command-entry.ts';
import { jobOptionsOf, type JobFlags } from '../jobs/request.ts';
import { withBackend, type JobInvocation } from '../jobs/run.ts';
import { printJson, printLine, printOutput } from '../terminal.ts';
import { writeZipfText, type TextSize } from './zipf-text.ts';

interface BenchFlags extends JobFlags {
  size?: string;
}

const SIZE_RULE = { ...byteSize(KIB), expected: 'at least 1K, such as 512M or 2G' };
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

/** On a cluster the job alone is timed: not its upload, its wait in the queue or its download. */
function clusterSecondsOf({ view }: JobOutcome): number | undefined {
  return view && Math.max((view.endedMs ?? 0) - (view.startedMs ?? 0), 1) / 1000;
}

async function timeWordCount({ backend, flags }: JobInvocation<BenchFlags>): Promise<void> {
  // A wrong address should not cost the time that the text takes to generate.
  await backend.checkReachable();
  const { size = '', tmp, json } = flags;
  const sizeBytes = readOption('--size', size, SIZE_RULE);
  const options = jobOptionsOf(flags);
  await using scratch = new Scratch(tmp);
  const input = join(scratch.folder, 'text');
  const output = join(scratch.folder, 'counts');
  if (!json) printLine(`Generating ${formatSize(sizeBytes)} of text...`);
  const { bytes, words } = generate(input, sizeBytes);
  const outcome = await backend.runAndWait({
    words: ['bench', '--size', size],
    programs: { app: 'wordcount' },
    options,
    inputs: [locationIn('local', input)],
    output: locationIn('local', output),
    keepsNoWork: true,
    tmp,
  });
  if (outcome.summary === undefined) throw new OperationError(outcome.error);
  const { threads, nodes } = outcome.summary;
  const seconds = clusterSecondsOf(outcome) ?? outcome.summary.seconds;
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

export function bench(invocation: Invocation<BenchFlags>): Promise<void> {
  return withBackend(invocation, { isDisposable: true }, timeWordCount);
}
