// The programs and shipped files that a job takes from SDFS. The client copies each into the job's bundle, unless an
// earlier job could still write it. Such a file is late: the master's node adds it to the bundle as the job starts.

import { USAGE_STATUS, causeOf, quote } from '../../base/index.ts';
import { RpcError, isRpcError } from '../../net/method.ts';
import { retry } from '../../net/retry.ts';
import type { SdfsContext } from '../../sdfs/context.ts';
import { folderName } from '../../sdfs/names.ts';
import type { Program } from '../../workers/task.ts';
import { HOLDER_MAX_WAIT_MS, completeBundle, type LateFiles } from '../executor/methods.ts';
import type { Writer } from '../methods.ts';
import { hasLateFiles, makesFolder, type JobSpec, type ShippedSource } from '../spec.ts';
import { recipeOf } from './inputs.ts';
import { entryToEnd } from './queue.ts';
import type { JobCommand, JobTable, QueuedJob } from './state.ts';
import { findWaits } from './waits.ts';

/** A stored file hides the key `PREFIX_K` of the same name, so it does not matter who writes that PREFIX. */
function isHiddenKey({ data }: JobTable, source: string, written: string): boolean {
  if (!folderName(source).startsWith(`${written}_`)) return false;
  try {
    return data.expand(source, ['file']).kind === 'file';
  } catch (error) {
    if (isRpcError(error, 'not-found', 'bad-name')) return false;
    throw error;
  }
}

/** The unfinished jobs on whose output the source depends, oldest first. */
export function writersOf(table: JobTable, source: string): Writer[] {
  const reader: JobSpec = {
    description: '',
    inputs: { kind: 'files', sources: [] },
    stages: [],
    output: { kind: 'result' },
    uploadIds: [],
    shipped: [{ source }],
  };
  const byName = new Map<string, Writer[]>();
  for (const { job, name, needsSuccess } of findWaits(table, reader)) {
    if (!needsSuccess || name === undefined || isHiddenKey(table, source, name)) continue;
    const { spec } = (table.running.get(job) ?? table.queued.get(job))!;
    const { output } = spec;
    const earlier = output.kind === 'prefix' && output.append ? (byName.get(name) ?? []) : [];
    earlier.push({ job, name, isFile: output.kind === 'file' && !makesFolder(spec) });
    byName.set(name, earlier);
  }
  return [...byName.values()].flat();
}

function programsOf({ stages }: JobSpec): Program[] {
  return stages.flatMap(({ maple, combine, juice }) => [maple, combine, juice]).flatMap((each) => each ?? []);
}

function hasUsersModule(spec: JobSpec): boolean {
  return programsOf(spec).some((program) => program.kind === 'module' && program.source.kind === 'file');
}

/**
 * Brings a spec up to date with what has happened since its client asked for the writers: one of them may have failed,
 * or a new one may have been queued. It throws if the job cannot be taken.
 */
export function withCurrentWriters(table: JobTable, spec: JobSpec): JobSpec {
  const update = (shipped: ShippedSource): ShippedSource => {
    const { source } = shipped;
    for (const job of shipped.writers ?? []) {
      const state = table.jobs.get(job)?.record.state;
      if (state !== 'failed' && state !== 'cancelled') continue;
      const how = state === 'failed' ? state : 'was cancelled';
      throw new RpcError(
        'failed',
        `The job needs ${quote(source)} from ${job}, which ${how}. Run both again.`,
      );
    }
    const writers = shipped.writers ? [] : writersOf(table, source).map(({ job }) => job);
    if (writers.length === 0) return shipped;
    // The stages came from loading the module, with bytes that are about to be replaced.
    if (!hasUsersModule(spec)) return { ...shipped, writers };
    const cause = `${writers[0]} was submitted a moment ago, and writes ${quote(source)}`;
    throw new RpcError('failed', `${cause}. Run the command again, and the job will wait for it.`);
  };
  if (spec.shipped === undefined) return spec;
  const updated = { ...spec, shipped: spec.shipped.map(update) };
  // The recipe includes the bundle's digest, which is not known until the late files are in it.
  if (hasLateFiles(updated) && spec.output.kind === 'prefix')
    updated.output = { ...spec.output, recipe: undefined };
  return updated;
}

function lateFilesOf(spec: JobSpec): LateFiles {
  const { bundle, shipped = [] } = spec;
  const programs = programsOf(spec);
  return {
    bundle,
    files: shipped.flatMap(({ source, name, writers }) =>
      writers && name !== undefined ? { source, name } : [],
    ),
    executables: programs.flatMap((program) => (program.kind === 'executable' ? program.name : [])),
    startedNames: programs.flatMap((program) => (program.kind === 'words' ? program.words.slice(0, 1) : [])),
  };
}

/** Has this node add the job's late files to its bundle. Resolves with the entry for that, or with one that fails the job. */
export async function entryToCompleteBundle(
  { rpc, local, table }: Pick<SdfsContext, 'rpc' | 'local'> & { table: JobTable },
  { id: job, spec }: QueuedJob,
  signal: AbortSignal,
): Promise<JobCommand> {
  const isUsersFault = (error: unknown): boolean =>
    error instanceof RpcError && error.exitStatus === USAGE_STATUS;
  // A cluster that restarts has a master before it has the holders of every file.
  const isPassing = (error: unknown): boolean => !isUsersFault(error) && !isRpcError(error, 'disk-full');
  try {
    const completed = await retry({ maxWaitMs: HOLDER_MAX_WAIT_MS, signal, isPassing }, () =>
      rpc.call(local, completeBundle, lateFilesOf(spec), { signal, timeoutMs: 0 }),
    );
    const recipe =
      spec.output.kind === 'prefix' ? recipeOf({ ...spec, bundle: completed.bundle }) : undefined;
    return { type: 'jobs.bundle', job, ...completed, recipe };
  } catch (error) {
    const ending = isUsersFault(error)
      ? { error: causeOf(error), exitStatus: USAGE_STATUS }
      : { error: `Its programs and files could not be gathered. ${causeOf(error)}` };
    return entryToEnd(table, job, { state: 'failed', ...ending }, [], Date.now());
  }
}
