// The peak disk space of a job of many stages beside that of a few, on four nodes and on one machine.

import { lstatSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { MIB, errorCode, formatSize } from '../../src/base/index.ts';
import { generatedInput } from '../inputs.ts';
import { sha256OfFiles, sha256OfText } from '../measure.ts';
import { atMost, figure, ratio, type Figure } from './figures.ts';
import { checkBytes, type CaseContext } from './trial.ts';

const FEW_STAGES = 3;
const MANY_STAGES = 20;
/** Stages of this size are quick, which leaves the least time to free an earlier one's data. */
const INPUT_BYTES = 16 * MIB;
const SAMPLE_EVERY_MS = 20;
const BYTES_PER_DISK_BLOCK = 512;

/** Each stage moves a line's first character to its end, so the result shows how many stages have run. */
function moduleOf(stageCount: number): string {
  const stage = '{ maple: (line, emit) => emit(line.slice(1) + line[0]) }';
  return `export const stages = Array.from({ length: ${stageCount} }, () => (${stage}));\n`;
}

function sha256After(stageCount: number, inputPath: string): string {
  const lines = readFileSync(inputPath, 'latin1').split('\n').slice(0, -1);
  const moved = lines.map((line) => `${line.slice(stageCount)}${line.slice(0, stageCount)}\n`);
  return sha256OfText(moved.sort().join(''));
}

/** Whatever is deleted during the walk counts as nothing. */
function diskBytesUnder(path: string): number {
  try {
    const stats = lstatSync(path);
    const names = stats.isDirectory() ? readdirSync(path) : [];
    const ownBytes = BYTES_PER_DISK_BLOCK * stats.blocks;
    return names.reduce((total, name) => total + diskBytesUnder(join(path, name)), ownBytes);
  } catch (error) {
    if (errorCode(error) === 'ENOENT') return 0;
    throw error;
  }
}

async function peakDiskBytes(folders: string[], work: () => Promise<unknown>): Promise<number> {
  let peakBytes = 0;
  const sampler = setInterval(() => {
    const bytes = folders.reduce((total, folder) => total + diskBytesUnder(folder), 0);
    peakBytes = Math.max(peakBytes, bytes);
  }, SAMPLE_EVERY_MS);
  await work().finally(() => clearInterval(sampler));
  return peakBytes;
}

async function peaksOf(
  context: CaseContext,
  inputPath: string,
  stageCount: number,
): Promise<{ onCluster: number; local: number }> {
  const { sandbox, settings } = context;
  const program = sandbox.path(`stages-${stageCount}.mjs`);
  writeFileSync(program, moduleOf(stageCount));
  const sha256 = sha256After(stageCount, inputPath);

  // Each job gets a new cluster, so that neither pays for what the other has left.
  const cluster = await context.startCluster(4);
  await cluster.run(['put', inputPath, 'in']);
  // A node's --tmp is in its data folder.
  const folders = cluster.nodes.map((node) => cluster.folderOf(node));
  const onCluster = await peakDiskBytes(folders, () =>
    cluster.run(['run', program, 'sdfs:in', '-o', 'sdfs:out']),
  );
  checkBytes(`the result of ${stageCount} stages`, await cluster.sha256Of('out'), sha256);
  await cluster.kill(cluster.running);

  const folder = sandbox.path(`local-${stageCount}`);
  mkdirSync(folder);
  const output = join(folder, 'out');
  const flags = ['-o', output, '--tmp', folder, '--threads', String(settings.threads)];
  const local = await peakDiskBytes([folder], () =>
    sandbox.run([settings.binary, 'run', program, inputPath, ...flags]),
  );
  checkBytes(`the local result of ${stageCount} stages`, await sha256OfFiles([output]), sha256);
  return { onCluster, local };
}

export async function manyStages(context: CaseContext): Promise<Figure[]> {
  const input = generatedInput('random-lines', context.scaled(INPUT_BYTES), context.settings.outDir);
  const few = await peaksOf(context, input.plainFile, FEW_STAGES);
  const many = await peaksOf(context, input.plainFile, MANY_STAGES);
  const compare = (where: string, fewBytes: number, manyBytes: number): Figure[] => [
    figure(
      `peak disk of ${FEW_STAGES} stages over ${formatSize(input.bytes)}, ${where}`,
      fewBytes / MIB,
      'MiB',
    ),
    figure(`of ${MANY_STAGES} stages`, manyBytes / MIB, 'MiB'),
    ratio('the second over the first', [manyBytes], [fewBytes], atMost(1.5)),
  ];
  return [
    ...compare('on 4 nodes', few.onCluster, many.onCluster),
    ...compare('with the local `run`', few.local, many.local),
  ];
}
