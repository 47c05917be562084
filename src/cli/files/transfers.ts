// `put`, `append`, `putdir`, `get`, `getdir` and `cat`.

import { basename } from 'node:path';
import { formatSize, readWholeNumber } from '../../base/index.ts';
import {
  appendFile,
  getFile,
  getFolder,
  putFile,
  putFolder,
  readName,
  type WriteOptions,
} from '../../client/index.ts';
import { MAX_REPLICAS } from '../../sdfs/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { reportDone, writeOutput } from '../output.ts';
import { describeFiles, versionOf, withDisplay } from './display.ts';

const STANDARD_STREAM = '-';

function writeOptions({ replicas, force }: { replicas?: string; force?: boolean }): WriteOptions {
  if (replicas === undefined) return { force };
  return { force, replicas: readWholeNumber('--replicas', replicas, 1, MAX_REPLICAS) };
}

function endsOf([local = '', to = '']: string[]): [from: string | AsyncIterable<Uint8Array>, to: string] {
  if (local === STANDARD_STREAM) return [process.stdin, to];
  return [local, to.endsWith('/') ? to + basename(local) : to];
}

export async function put({ cluster, operands, flags, signal }: ClusterInvocation): Promise<void> {
  const options = writeOptions(flags);
  const { name, sizeBytes } = await withDisplay('put', signal, (display) =>
    putFile(cluster, ...endsOf(operands), { ...options, ...display }),
  );
  await reportDone(flags, { name, size: sizeBytes }, `Stored ${name} (${formatSize(sizeBytes)}).`);
}

export async function append({ cluster, operands, flags, signal }: ClusterInvocation): Promise<void> {
  const options = writeOptions(flags);
  const { name, sizeBytes } = await withDisplay('append', signal, (display) =>
    appendFile(cluster, ...endsOf(operands), { ...options, ...display }),
  );
  await reportDone(flags, { name, appended: sizeBytes }, `Appended ${formatSize(sizeBytes)} to ${name}.`);
}

export async function putdir({ cluster, operands, flags, signal }: ClusterInvocation): Promise<void> {
  const [local = '', prefix = ''] = operands;
  const options = { ...writeOptions(flags), deleteMissing: flags.delete === true };
  const { folder, stored, identical, deleted } = await withDisplay('putdir', signal, (display) =>
    putFolder(cluster, local, prefix, { ...options, ...display }),
  );
  const sentences = [
    `Stored ${describeFiles(stored)} in ${folder}/.`,
    ...(identical.fileCount > 0 ? [`Skipped ${describeFiles(identical)} as identical.`] : []),
    ...(deleted.fileCount > 0 ? [`Deleted ${describeFiles(deleted)}.`] : []),
  ];
  const counts = { stored: stored.fileCount, skipped: identical.fileCount, deleted: deleted.fileCount };
  await reportDone(flags, { folder, ...counts, size: stored.sizeBytes }, sentences.join(' '));
}

export async function cat({ cluster, operands, flags, signal }: ClusterInvocation): Promise<void> {
  for (const name of operands) {
    const { bytes } = await readName(cluster, name, {
      stale: flags.stale === true,
      version: versionOf(flags),
      signal,
    });
    for await (const piece of bytes) await writeOutput(piece);
  }
}

export async function get(invocation: ClusterInvocation): Promise<void> {
  const { cluster, operands, flags, signal } = invocation;
  const [from = '', local = ''] = operands;
  if (local === STANDARD_STREAM) return cat({ ...invocation, operands: [from] });
  const { name, path, sizeBytes } = await withDisplay('get', signal, (display) =>
    getFile(cluster, from, local, { stale: flags.stale === true, version: versionOf(flags), ...display }),
  );
  await reportDone(
    flags,
    { name, path, size: sizeBytes },
    `Fetched ${name} (${formatSize(sizeBytes)}) into ${path}.`,
  );
}

export async function getdir({ cluster, operands, flags, signal }: ClusterInvocation): Promise<void> {
  const [prefix = '', path = ''] = operands;
  const fetched = await withDisplay('getdir', signal, (display) =>
    getFolder(cluster, prefix, path, { stale: flags.stale === true, ...display }),
  );
  await reportDone(
    flags,
    { path, files: fetched.fileCount, size: fetched.sizeBytes },
    `Fetched ${describeFiles(fetched)} into ${path}.`,
  );
}
