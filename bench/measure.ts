// Times the contenders as whole processes, and takes a digest of each output for comparison. The rounds are
// interleaved, so that a slow spell of the machine falls on all alike.

import { spawn, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import {
  closeSync,
  createReadStream,
  existsSync,
  openSync,
  readFileSync,
  readdirSync,
  rmSync,
  statSync,
} from 'node:fs';
import { join } from 'node:path';
import { MIB } from '../src/base/index.ts';
import type { Comparison, Contender, Settings } from './model.ts';
import { watchTreeMemory } from './tree-memory.ts';

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1]! + sorted[sorted.length >> 1]!) / 2;
}

export function sha256OfText(text: string): string {
  return createHash('sha256').update(text).digest('hex');
}

/** Hashes the files as one. If they are widened, each character counts as the one byte that it stands for. */
export async function sha256OfFiles(files: string[], isWidened = false): Promise<string> {
  const hash = createHash('sha256');
  for (const file of files) {
    const chunks = createReadStream(file, { highWaterMark: MIB, encoding: isWidened ? 'utf8' : undefined });
    for await (const chunk of chunks as AsyncIterable<string | Buffer>) {
      hash.update(typeof chunk === 'string' ? Buffer.from(chunk, 'latin1') : chunk);
    }
  }
  return hash.digest('hex');
}

/** Adds up a hash of each line, which comes from the sum of a hash of each field. Sums do not depend on order. */
export async function sha256OfUnordered(path: string): Promise<string> {
  const [LF, SPACE, COMMA, OPEN, CLOSE] = Buffer.from('\n ,{}');
  const mix = (hash: number): number => Math.imul(hash ^ (hash >>> 15), 0x2c1b3c6d) >>> 0;
  let [lineCount, total, line, field] = [0, 0, 0, 0];
  for await (const chunk of createReadStream(path, { highWaterMark: MIB }) as AsyncIterable<Buffer>) {
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at]!;
      if (byte === COMMA || byte === CLOSE) {
        line = (line + mix(field)) | 0;
        field = 0;
      } else if (byte === LF) {
        total = (total + mix(line)) % 2 ** 52;
        line = 0;
        lineCount++;
      } else if (byte !== SPACE && byte !== OPEN) {
        field = Math.imul(field ^ byte, 0x01000193);
      }
    }
  }
  return sha256OfText(`${lineCount} ${total}`);
}

/** Hashes a file, or the parts of a folder such as Spark writes. */
function sha256OfOutput(path: string, { isWidened, isUnordered }: Contender): Promise<string> {
  if (isUnordered) return sha256OfUnordered(path);
  if (!statSync(path).isDirectory()) return sha256OfFiles([path], isWidened);
  const parts = readdirSync(path).filter((name) => name.startsWith('part-'));
  const files = parts.sort().map((name) => join(path, name));
  return sha256OfFiles(files, isWidened);
}

export async function sha256OfSortedLines(file: string, tmpDir: string): Promise<string> {
  console.error(`Sorting ${file} with sort, to check the output against`);
  const sort = spawn('sort', ['-S', '1G', '-T', tmpDir, file], {
    env: { ...process.env, LC_ALL: 'C' },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const hash = createHash('sha256');
  sort.stdout.on('data', (chunk: Buffer) => hash.update(chunk));
  await once(sort, 'close');
  if (sort.exitCode !== 0) throw new Error(`sort failed on ${file}. Check that ${tmpDir} has room.`);
  return hash.digest('hex');
}

const FAILURE_LOG_LINES = 15;

/** A command that takes longer is run once: its noise is small beside its time, and repeats would be most of the wait. */
const MAX_REPEATED_SECONDS = 30;

export interface Measurement {
  seconds: number[];
  peakBytes?: number;
  /** Every digest that the output had. More than one means that the command does not give the same output each time. */
  sha256s: Set<string>;
  failure?: string;
}

export async function measure(
  comparisons: Comparison[],
  settings: Settings,
): Promise<Map<Contender, Measurement>> {
  const measurements = new Map<Contender, Measurement>();
  const jobs = new Map<string, { label: string; contender: Contender; measurement: Measurement }>();
  for (const { name, contenders } of comparisons) {
    for (const contender of contenders) {
      const label = `${name}: ${contender.name}`;
      if (contender.skipped) {
        console.error(`Skipping ${label}. ${contender.skipped}`);
        continue;
      }
      const key = JSON.stringify(contender.command);
      if (!jobs.has(key))
        jobs.set(key, { label, contender, measurement: { seconds: [], sha256s: new Set() } });
      measurements.set(contender, jobs.get(key)!.measurement);
    }
  }
  const rounds = Math.max(...[...jobs.values()].map(({ contender }) => contender.runs));
  for (let round = 1; round <= rounds; round++) {
    for (const { label, contender, measurement } of jobs.values()) {
      const isSlow = measurement.seconds.some((seconds) => seconds > MAX_REPEATED_SECONDS);
      if (round > contender.runs || isSlow || measurement.failure) continue;
      await runAndRecord(contender, measurement, settings);
      const progress = `${label}, run ${round} of ${contender.runs}`;
      if (measurement.failure) console.error(`${progress}: ${measurement.failure}`);
      else if (!contender.isBrief) console.error(`${progress}: ${measurement.seconds.at(-1)!.toFixed(2)} s`);
    }
  }
  return measurements;
}

async function runAndRecord(
  contender: Contender,
  measurement: Measurement,
  settings: Settings,
): Promise<void> {
  // A brief command's memory comes from one extra run, which also warms it up; its timed runs go unwatched.
  if (contender.isBrief && measurement.seconds.length === 0) {
    measurement.peakBytes = (await runOnce(contender, settings, true)).peakBytes;
  }
  const { seconds, peakBytes, failure } = await runOnce(contender, settings, !contender.isBrief);
  const writesOutput = contender.expectedSha256 !== null;
  measurement.failure = failure ?? (writesOutput && !existsSync(settings.output) ? 'no output' : undefined);
  if (measurement.failure) return;
  measurement.seconds.push(seconds);
  if (peakBytes) measurement.peakBytes = Math.max(measurement.peakBytes ?? 0, peakBytes);
  if (writesOutput) measurement.sha256s.add(await sha256OfOutput(settings.output, contender));
}

async function runOnce(
  contender: Contender,
  settings: Settings,
  watchesMemory: boolean,
): Promise<{ seconds: number; peakBytes?: number; failure?: string }> {
  // Every run starts alike: no old output, no dirty pages still to write, and its input in the page cache.
  rmSync(settings.output, { recursive: true, force: true });
  spawnSync('sync');
  spawnSync('cat', contender.reads, { stdio: 'ignore' });

  const logPath = join(settings.scratchDir, 'stderr.log');
  const log = openSync(logPath, 'w');
  const [program, ...args] = contender.command;
  const child = spawn(program!, args, {
    cwd: settings.scratchDir,
    env: {
      ...process.env,
      LC_ALL: 'C',
      TMPDIR: settings.scratchDir,
      MAPLEJUICE_CACHE: join(settings.scratchDir, 'cache'),
      ...contender.env,
    },
    stdio: ['ignore', 'ignore', log],
    // In a process group of its own, a whole pipeline can be ended if the benchmark is interrupted.
    detached: true,
  });
  // spawn returns at exec. Forking this large process is no part of the contender's time.
  const startMs = performance.now();
  const { pid } = child;
  const stopWatching = watchesMemory && pid ? watchTreeMemory(pid) : undefined;
  const endGroup = (): void => {
    if (pid) process.kill(-pid, 'SIGTERM');
  };
  process.prependListener('exit', endGroup);
  const error = await once(child, 'exit').then(
    () => undefined,
    (cause: Error) => cause,
  );
  const seconds = (performance.now() - startMs) / 1000;
  const peakBytes = stopWatching?.();
  process.off('exit', endGroup);
  closeSync(log);
  if (child.exitCode === 0) return { seconds, peakBytes };
  console.error(readFileSync(logPath, 'utf8').trimEnd().split('\n').slice(-FAILURE_LOG_LINES).join('\n'));
  return { seconds, failure: error?.message ?? child.signalCode ?? `exit status ${child.exitCode}` };
}
