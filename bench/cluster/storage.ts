// What stored data costs four nodes: many files in the speed of commands, a large one in memory, and the trash, old
// versions and copies in time, traffic and space.

import { mkdirSync, symlinkSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { KIB, MIB, formatSize } from '../../src/base/index.ts';
import { putFile } from '../../src/client/files/put-file.ts';
import { blockSpace } from '../../src/sdfs/blocks/methods.ts';
import { describeName, readRetention, storeStatus } from '../../src/sdfs/methods.ts';
import { sha256OfFiles } from '../measure.ts';
import { watchTreeMemory } from '../tree-memory.ts';
import { atMost, figure, medianTime, ratio, under, type Figure } from './figures.ts';
import { flushRequests, footprintsOf, growth } from './footprint.ts';
import { INSPECTED, type Cluster } from './nodes.ts';
import { flushDisks, waitUntil } from './processes.ts';
import { checkBytes, sha256OfFolder, writeNoise, writeNoiseFolder, type CaseContext } from './trial.ts';

const FEW_FILES = 1000;
const GROWTH = 100;
const FILE_BYTES = 100;
const COMMANDS_PER_RUN = 4;
const IDLE_MS = 5000;
const LARGE_FILE_PARTS = 10;

async function timeCommands(
  context: CaseContext,
  cluster: Cluster,
  fileCount: number,
): Promise<Record<'ls' | 'put', number[]>> {
  const stored = await cluster.call(cluster.master, storeStatus, {});
  if (stored.fileCount !== fileCount)
    throw new Error(`${stored.fileCount} files are stored, not ${fileCount}.`);
  flushDisks();
  const runs = context.settings.runs * COMMANDS_PER_RUN;
  const ls = await context.repeat(async () => (await cluster.run(['ls', 'files/0/0.bin'])).seconds, runs);
  const put = await context.repeat(
    async (run) => (await cluster.run(['put', 'few/0.bin', `new/${run}`])).seconds,
    runs,
  );
  checkBytes(
    'a new file',
    await cluster.sha256Of('new/0'),
    await sha256OfFiles([context.sandbox.path('few/0.bin')]),
  );
  await cluster.run(['deletedir', '--purge', 'new']);
  return { ls, put };
}

/** Makes the folder `few`, and `many`, which holds 99 copies of it. The digest is that of `few`. */
function writeManyFiles(context: CaseContext): {
  fewCount: number;
  manyCount: number;
  sha256: string;
} {
  const { sandbox } = context;
  const fewCount = context.scaled(FEW_FILES);
  const sha256 = writeNoiseFolder(sandbox.path('few'), fewCount, FILE_BYTES);
  // putdir follows links, which saves making every file here first.
  mkdirSync(sandbox.path('many'));
  for (let index = 1; index < GROWTH; index++) symlinkSync('../few', sandbox.path(`many/${index}`));
  return { fewCount, manyCount: GROWTH * fewCount, sha256 };
}

export async function manyFiles(context: CaseContext): Promise<Figure[]> {
  const { sandbox } = context;
  const { fewCount, manyCount, sha256 } = writeManyFiles(context);
  const cluster = await context.startCluster(4);
  await cluster.run(['putdir', 'few', 'files/0']);
  const few = await timeCommands(context, cluster, fewCount);
  const { seconds } = await cluster.run(['putdir', 'many', 'files']);
  const many = await timeCommands(context, cluster, manyCount);
  await cluster.run(['getdir', `files/${GROWTH - 1}`, 'copy']);
  checkBytes('the last folder', sha256OfFolder(sandbox.path('copy')), sha256);
  return [
    medianTime(`\`putdir\` of ${manyCount - fewCount} files of ${FILE_BYTES} bytes`, [seconds]),
    ...(['ls', 'put'] as const).flatMap((command) => [
      medianTime(`\`${command}\` of one file among ${fewCount}`, few[command]),
      medianTime(`among ${manyCount}`, many[command]),
      ratio(`growth in the time of \`${command}\``, many[command], few[command], atMost(2)),
    ]),
  ];
}

/** Returns the peak memory of the largest node, from its start until the work is done. */
async function peakMib(cluster: Cluster, work: () => Promise<unknown>): Promise<number | undefined> {
  const watches = cluster.nodes.map(({ process }) => watchTreeMemory(process.pid));
  let peaks: number[] = [];
  await work().finally(() => {
    peaks = watches.flatMap((stop) => stop() ?? []);
  });
  return peaks.length > 0 ? Math.max(...peaks) / MIB : undefined;
}

export async function nodeMemory(context: CaseContext): Promise<Figure[]> {
  const { sizeBytes } = context.settings;
  writeNoise(context.sandbox.path('part'), sizeBytes);
  const parts = Array<string>(LARGE_FILE_PARTS).fill(context.sandbox.path('part'));
  const cluster = await context.startCluster(4);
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

const OVERWRITES_PER_STRETCH = 1000;
const STRETCHES = 10;
const OVERWRITTEN_BYTES = 16 * KIB;

export async function deleteAndRestore(context: CaseContext): Promise<Figure[]> {
  const { manyCount, sha256 } = writeManyFiles(context);
  const cluster = await context.startCluster(4);
  await cluster.run(['putdir', 'few', 'files-0/0']);
  await cluster.run(['putdir', 'many', 'files-0']);

  /** It waits for every node, so that no command pays for the one before it. */
  const expectFiles = (folder: string, fileCount: number): Promise<unknown> =>
    waitUntil(`${fileCount} files in ${folder} on every node`, async () => {
      for (const node of cluster.nodes) {
        const health = await cluster.call(node, storeStatus, {});
        const entry = await cluster.call(node, describeName, { name: folder, stale: true });
        const isRight = health.fileCount === fileCount && health.trash.fileCount === manyCount - fileCount;
        if (!isRight || (entry === null) !== (fileCount === 0)) return false;
      }
      return true;
    });
  const time = async (command: string[], fileCount: number): Promise<number> => {
    flushDisks();
    const { seconds } = await cluster.run(command);
    await expectFiles(command.at(-1)!, fileCount);
    return seconds;
  };

  await expectFiles('files-0', manyCount);
  const rounds = await context.repeat(async (round) => {
    const folder = `files-${round + 1}`;
    const rename = await time(['rename', `files-${round}`, folder], manyCount);
    const deletedir = await time(['deletedir', folder], 0);
    return { rename, deletedir, restore: await time(['restore', folder], manyCount) };
  });
  await cluster.run(['getdir', `files-${rounds.length}/1`, 'copy']);
  checkBytes('a restored folder', sha256OfFolder(context.sandbox.path('copy')), sha256);
  const renames = rounds.map(({ rename }) => rename);
  return [
    medianTime(`\`rename\` of a folder of ${manyCount} files`, renames),
    ...(['deletedir', 'restore'] as const).flatMap((command) => {
      const seconds = rounds.map((round) => round[command]);
      return [
        medianTime(`\`${command}\` of it`, seconds),
        ratio(`time of \`${command}\` over \`rename\``, seconds, renames, atMost(3)),
      ];
    }),
  ];
}

/**
 * What a line's processes read and wrote, on files, pipes and sockets alike. Linux adds a child's counters
 * to its parent's when the child ends, so the shell's own hold them all.
 */
async function trafficOf(cluster: Cluster, line: string): Promise<{ bytes: number; seconds: number }> {
  const { stdout, seconds } = await cluster.shell(`${line} && echo "$(</proc/$$/io)"`);
  const counters = [...stdout.matchAll(/^[rw]char: (\d+)$/gm)];
  return { bytes: counters.reduce((sum, [, count]) => sum + Number(count), 0), seconds };
}

export async function copying(context: CaseContext): Promise<Figure[]> {
  const { sizeBytes } = context.settings;
  const sha256 = writeNoise(context.sandbox.path('large'), sizeBytes);
  writeNoise(context.sandbox.path('small'), 1);
  const cluster = await context.startCluster(4);
  for (const name of ['large', 'small']) await cluster.run(['put', name, name]);

  /** A client reads its own code as it starts, so the traffic for a file of one byte is taken off. */
  const measure = async (lineOf: (name: string) => string): Promise<{ bytes: number; seconds: number }> => {
    flushDisks();
    const small = await trafficOf(cluster, lineOf('small'));
    const large = await trafficOf(cluster, lineOf('large'));
    return { bytes: large.bytes - small.bytes, seconds: large.seconds };
  };
  const copies = await context.repeat(async (round) => {
    const copy = await measure((name) => `"$0" cp ${name} ${name}-${round}`);
    checkBytes('the copy', await cluster.sha256Of(`large-${round}`), sha256);
    return copy;
  });
  const piped = await measure((name) => `"$0" cat ${name} | "$0" put - ${name}-piped`);
  checkBytes('the piped copy', await cluster.sha256Of('large-piped'), sha256);
  // The pipe alone accounts for twice the file.
  if (piped.bytes < 3 * sizeBytes)
    throw new Error('/proc/PID/io does not count the traffic of sockets here.');
  const mostBytes = Math.max(...copies.map(({ bytes }) => bytes));
  return [
    medianTime(
      `\`cp\` of ${formatSize(sizeBytes)}`,
      copies.map(({ seconds }) => seconds),
    ),
    figure("its client's traffic, beyond that for one byte (worst)", mostBytes / KIB, 'KiB', under(16)),
    medianTime('`cat | put` of it', [piped.seconds]),
    figure("its clients' traffic, the pipe included", piped.bytes / MIB, 'MiB'),
  ];
}

export async function overwrites(context: CaseContext): Promise<Figure[]> {
  const { sandbox } = context;
  const sha256s = [0, 1].map((index) => writeNoise(sandbox.path(`text-${index}`), OVERWRITTEN_BYTES));
  const cluster = await context.startCluster(4, INSPECTED);
  const { maxVersions } = await cluster.call(cluster.master, readRetention, {});
  const perStretch = Math.max(context.scaled(OVERWRITES_PER_STRETCH), maxVersions + 1);

  const write = async (stretchCount: number): Promise<void> => {
    // The client's code runs here, since a process for each write would spend most of the time starting.
    for (let index = 0; index < stretchCount * perStretch; index++)
      await putFile(cluster.client, sandbox.path(`text-${(index % perStretch) % 2}`), 'file', {
        force: true,
      });
    checkBytes('the last version', await cluster.sha256Of('file'), sha256s[(perStretch - 1) % 2]!);
    await waitUntil("the readers' grace to end, and only the kept versions' blocks to be left", async () => {
      const spaces = await Promise.all(cluster.nodes.map((node) => cluster.call(node, blockSpace, {})));
      return spaces.every(({ stored }) => stored.blockCount === maxVersions + 1);
    });
  };

  await write(1);
  const early = await footprintsOf(cluster);
  await flushRequests(cluster);
  const earlyFlushed = await footprintsOf(cluster);
  await write(STRETCHES - 1);
  const late = await footprintsOf(cluster);
  await flushRequests(cluster);
  const lateFlushed = await footprintsOf(cluster);

  const [newest] = await cluster.json<{ version: number }[]>(['versions', 'file']);
  if (newest?.version !== STRETCHES * perStretch)
    throw new Error(`The file was written ${newest?.version} times.`);
  return [
    growth(
      `most that a node's blocks grow, from ${perStretch} writes of a file to ${newest.version}`,
      'blocks',
      early,
      late,
      under(1),
    ),
    growth('its Raft log on disk, when just compacted', 'raftLog', earlyFlushed, lateFlushed, under(4)),
    growth('its live memory, when just compacted', 'live', earlyFlushed, lateFlushed, under(1)),
    growth('its live memory, with what the Raft log and the retry results have taken', 'live', early, late),
    growth('its resident set', 'resident', early, late),
    growth('its vm.log', 'nodeLog', early, late),
  ];
}
