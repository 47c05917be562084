// Completes a job's bundle with the programs and files that earlier jobs have written. The master has its own node do
// this once, as the job starts. The result is the bundle that the client would have made of the same files, so the
// executors, their caches and a PREFIX's recipe need not know that some came late.

import { mkdir, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { UsageError, isDiskFull, quote } from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import { writeObjects } from '../../sdfs/transfer/objects.ts';
import type { Cluster } from '../../sdfs/transfer/transfer.ts';
import { checkReserve } from '../../workers/files.ts';
import { packBundle } from '../bundle-archive.ts';
import { checkEncoding, isScript, makeExecutable } from '../bundle.ts';
import type { BundleCache } from './caches.ts';
import type { CompletedBundle, LateFiles } from './methods.ts';
import { discard, type JobFolders } from './scratch.ts';

const RESERVE_CHECK_INTERVAL_MS = 10;

/** Copies a file, a folder, a PREFIX or one of its keys from SDFS. It resolves with false if there is none. */
export type CopyForJob = (
  cluster: Cluster,
  name: string,
  path: string,
  signal: AbortSignal,
) => Promise<boolean>;

interface Resources {
  cluster: Cluster;
  copyForJob: CopyForJob;
  bundles: BundleCache;
  folders: JobFolders;
}

async function isFile(path: string): Promise<boolean> {
  return (await stat(path).catch(() => undefined))?.isFile() ?? false;
}

async function gather(
  { bundle, files, executables, startedNames }: LateFiles,
  folder: string,
  { cluster, copyForJob, bundles }: Resources,
  signal: AbortSignal,
): Promise<void> {
  await (bundle ? bundles.unpack(bundle, folder, signal) : mkdir(folder));
  const pathOf = (name: string): string => {
    const path = join(folder, name);
    if (path.startsWith(`${folder}/`)) return path;
    throw new UsageError(`${quote(name)} would lead out of the working folder. Choose another name.`);
  };
  for (const { source, name } of files) {
    const path = pathOf(name);
    // The client has copied the old bytes, if their writer was submitted just after it had asked.
    await rm(path, { recursive: true, force: true });
    await mkdir(dirname(path), { recursive: true });
    if (!(await copyForJob(cluster, source, path, signal)))
      throw new UsageError(`There is no file or folder ${quote(source)} in SDFS. ls shows what there is.`);
    if ((await isFile(path)) && isScript(path)) makeExecutable(path);
  }
  for (const name of executables) {
    const path = pathOf(name);
    if (!(await isFile(path)))
      throw new UsageError(`The program ${quote(name)} is not a file in SDFS. ls shows what there is.`);
    checkEncoding(path, name);
    makeExecutable(path);
  }
  for (const path of startedNames.map((name) => join(folder, name)))
    if (path.startsWith(`${folder}/`) && (await isFile(path))) makeExecutable(path);
}

export async function addLateFiles(
  late: LateFiles,
  resources: Resources,
  callerGone: AbortSignal,
): Promise<CompletedBundle> {
  const { path, reserveBytes } = await resources.folders.makeTemporary();
  const diskFull = new AbortController();
  const signal = AbortSignal.any([callerGone, diskFull.signal]);
  const reserveTimer = setInterval(() => {
    try {
      checkReserve(path, reserveBytes);
    } catch (error) {
      diskFull.abort(error);
    }
  }, RESERVE_CHECK_INTERVAL_MS);
  try {
    const [folder, archive] = [join(path, 'shipped'), join(path, 'archive')];
    await gather(late, folder, resources, signal);
    const { digest, sizeBytes } = await packBundle(folder, archive, signal);
    const written = await writeObjects(resources.cluster, [{ from: archive, sizeBytes }], { signal });
    // The job adopts the upload at once. If the master has gone, the upload expires.
    written.forget();
    return { bundle: { fileId: written.objects[0]!.id, digest }, uploadId: written.uploadId };
  } catch (error) {
    if (!diskFull.signal.aborted && !isDiskFull(error)) throw error;
    throw new RpcError(
      'disk-full',
      "The master's disk for temporary files has no room to gather the job's programs and files. Free some space there, or start that node with another --tmp.",
    );
  } finally {
    clearInterval(reserveTimer);
    await discard(path);
  }
}
