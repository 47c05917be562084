// What much data does to four nodes: many files to the speed of commands, and a large one to memory.

import { mkdirSync, symlinkSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { MIB, formatSize } from '../../src/base/index.ts';
import { storeStatus } from '../../src/sdfs/index.ts';
import { sha256OfFiles } from '../digests.ts';
import { watchTreeMemory } from '../tree-memory.ts';
import { atMost, figure, medianTime, ratio, under, type Figure } from './figures.ts';
import type { Cluster } from './nodes.ts';
import { sha256OfFolder, writeNoise, writeNoiseFolder } from './noise.ts';
import { flushDisks } from './site.ts';
import { checkBytes, type Trial } from './trial.ts';

const FEW_FILES = 1000;
const GROWTH = 100;
const FILE_BYTES = 100;
const COMMANDS_PER_RUN = 4;
const IDLE_MS = 5000;
const LARGE_FILE_PARTS = 10;

async function timeCommands(
  trial: Trial,
  cluster: Cluster,
  fileCount: number,
): Promise<Record<'ls' | 'put', number[]>> {
  const stored = await cluster.call(cluster.master, storeStatus, {});
  if (stored.fileCount !== fileCount)
    throw new Error(`${stored.fileCount} files are stored, not ${fileCount}.`);
  flushDisks();
  const runs = trial.settings.runs * COMMANDS_PER_RUN;
  const ls = await trial.repeat(async () => (await cluster.run(['ls', 'files/0/0.bin'])).seconds, runs);
  const put = await trial.repeat(
    async (run) => (await cluster.run(['put', 'few/0.bin', `new/${run}`])).seconds,
    runs,
  );
  checkBytes(
    'a new file',
    await cluster.sha256Of('new/0'),
    await sha256OfFiles([trial.site.path('few/0.bin')]),
  );
  await cluster.run(['deletedir', '--purge', 'new']);
  return { ls, put };
}

/** Makes the folder `few`, and `many`, which holds 99 copies of it. The digest is that of `few`. */
export function writeManyFiles(trial: Trial): { fewCount: number; manyCount: number; sha256: string } {
  const { site } = trial;
  const fewCount = trial.scaled(FEW_FILES);
  const sha256 = writeNoiseFolder(site.path('few'), fewCount, FILE_BYTES);
  // putdir follows links, which saves making every file here first.
  mkdirSync(site.path('many'));
  for (let index = 1; index < GROWTH; index++) symlinkSync('../few', site.path(`many/${index}`));
  return { fewCount, manyCount: GROWTH * fewCount, sha256 };
}

export async function manyFiles(trial: Trial): Promise<Figure[]> {
  const { site } = trial;
  const { fewCount, manyCount, sha256 } = writeManyFiles(trial);
  const cluster = await trial.startCluster(4);
  await cluster.run(['putdir', 'few', 'files/0']);
  const few = await timeCommands(trial, cluster, fewCount);
  const { seconds } = await cluster.run(['putdir', 'many', 'files']);
  const many = await timeCommands(trial, cluster, manyCount);
  await cluster.run(['getdir', `files/${GROWTH - 1}`, 'copy']);
  checkBytes('the last folder', sha256OfFolder(site.path('copy')), sha256);
  return [
    medianTime(`\`putdir\` of ${manyCount - fewCount} files of ${FILE_BYTES} bytes`, [seconds]),
    ...(['ls', 'put'] as const).flatMap((command) => [
      medianTime(`\`${command}\` of one file among ${fewCount}`, few[command]),
      medianTime(`among ${manyCount}`, many[command]),
      ratio(`growth in the time of \`${command}\``, many[command], few[command], atMost(2)),
    ]),
  ];
}

/** Of the largest node, from its start until the work is done. */
async function peakMib(cluster: Cluster, work: () => Promise<unknown>): Promise<number | undefined> {
  const watches = cluster.nodes.map(({ process }) => watchTreeMemory(process.pid));
  let peaks: number[] = [];
  await work().finally(() => (peaks = watches.flatMap((stop) => stop() ?? [])));
  return peaks.length > 0 ? Math.max(...peaks) / MIB : undefined;
}

export async function nodeMemory(trial: Trial): Promise<Figure[]> {
  const { sizeBytes } = trial.settings;
  writeNoise(trial.site.path('part'), sizeBytes);
  const parts = Array<string>(LARGE_FILE_PARTS).fill(trial.site.path('part'));
  const cluster = await trial.startCluster(4);
  const idle = await peakMib(cluster, () => sleep(IDLE_MS));
  const scraped = await peakMib(cluster, () =>
    Promise.all(cluster.nodes.map((node) => cluster.scrape(node))),
  );
  const storing = await peakMib(cluster, () => cluster.shell('cat "$@" | "$0" put - large', ...parts));
  await cluster.shell('"$0" cat large | cmp - <(cat "$@")', ...parts);
  return [
    figure('peak of the largest of 4 nodes, idle', idle, 'MiB', under(200)),
    figure('once Prometheus has scraped it', scraped, 'MiB', under(200)),
    figure(`while storing ${formatSize(parts.length * sizeBytes)}`, storing, 'MiB', under(400)),
  ];
}
