// The rules of the queue: which job is refused, which starts next, and which fail with another. Each function reads
// the table of jobs and changes nothing. The master proposes the entries that they give.

import { MIB, NewerReleaseError, OperationError, USAGE_STATUS, formatSize } from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import { slicesOf } from '../../sdfs/batches.ts';
import type { AttemptRecord } from '../attempts.ts';
import type { JobSpec } from '../spec.ts';
import { findSources } from './inputs.ts';
import { checkOutput } from './outputs.ts';
import type { CommandOf, JobCommand, JobEnding, JobTable } from './state.ts';

export const MAX_QUEUED_JOBS = 1000;
const MAX_QUEUED_BYTES = 64 * MIB;
const INPUTS_PER_ENTRY = 2000;

/** It throws for a job that is certain to fail, whatever the jobs ahead of it do. */
export function checkSubmission(
  table: JobTable,
  spec: JobSpec,
  sizeBytes = JSON.stringify(spec).length,
): void {
  checkRoom(table, sizeBytes);
  const uploadIds = [...new Set(spec.uploadIds)];
  for (const uploadId of uploadIds) table.data.checkAdopt(uploadId);
  const ahead = [...table.running.values(), ...table.queued.values()].map((job) => job.spec);
  const mayOutputChange = ahead.some((other) => mayFreeOutput(other, spec));
  if (!mayOutputChange) checkOutput(table.data, spec);
  // The sources that an append skips depend on what its PREFIX holds when it starts.
  const { output } = spec;
  const skipsSources = output.kind === 'prefix' && output.append && output.recipe !== undefined;
  if ((skipsSources && mayOutputChange) || ahead.some((other) => mayMakeInput(other, spec))) return;
  findSources(table.data, spec, uploadIds);
}

function checkRoom({ queued }: JobTable, sizeBytes: number): void {
  const queuedBytes = queued.values().reduce((total, job) => total + job.sizeBytes, sizeBytes);
  if (queued.size < MAX_QUEUED_JOBS && queuedBytes <= MAX_QUEUED_BYTES) return;
  throw new RpcError(
    'queue-full',
    `The queue is full: it takes ${MAX_QUEUED_JOBS} jobs, with ${formatSize(MAX_QUEUED_BYTES)} of names and ` +
      'options in all. Wait for some to finish, or cancel some.',
  );
}

function mayFreeOutput({ inputs, output }: JobSpec, { output: wanted }: JobSpec): boolean {
  if (wanted.kind === 'result') return false;
  if (inputs.kind === 'prefix') return inputs.deleteInput && inputs.name === wanted.name;
  return output.kind === 'prefix' && wanted.kind === 'prefix' && wanted.append && output.name === wanted.name;
}

function mayMakeInput({ output }: JobSpec, { inputs }: JobSpec): boolean {
  return inputs.kind === 'prefix'
    ? output.kind === 'prefix' && output.name === inputs.name
    : output.kind === 'file';
}

/**
 * Jobs run one at a time, in the order of submission. This gives the entries that start the next one, or that fail
 * it because its input is missing or its output exists. It gives none if no job is due.
 */
export function entriesToStartNext(table: JobTable, nowMs: number): JobCommand[] {
  const [next] = table.queued.values();
  if (next === undefined || table.running.size > 0) return [];
  const { id: job, spec } = next;
  try {
    checkOutput(table.data, spec);
    const { matches, skips, ...sources } = findSources(table.data, spec, [job]);
    const batches = [...slicesOf(sources.inputs, INPUTS_PER_ENTRY)];
    const last = batches.pop() ?? [];
    const offset = batches.length * INPUTS_PER_ENTRY;
    return [
      ...batches.map((inputs, index): JobCommand => ({
        type: 'jobs.inputs',
        job,
        offset: index * INPUTS_PER_ENTRY,
        inputs,
      })),
      { type: 'jobs.start', job, offset, sources: { ...sources, inputs: last }, matches, skips, nowMs },
    ];
  } catch (error) {
    if (!(error instanceof OperationError) || error instanceof NewerReleaseError) throw error;
    return [
      entryToEnd(table, job, { state: 'failed', error: error.message, exitStatus: USAGE_STATUS }, [], nowMs),
    ];
  }
}

export function entryToEnd(
  table: JobTable,
  job: string,
  ending: JobEnding,
  attempts: AttemptRecord[],
  nowMs: number,
): CommandOf<'jobs.end'> {
  const jobs = juicesOf(table, job);
  const error = `Its maple, ${job}, ${ending.state === 'cancelled' ? 'was cancelled' : 'failed'}. Run both again.`;
  return {
    type: 'jobs.end',
    job,
    nowMs,
    ending,
    attempts,
    ...(jobs.length > 0 && { dependents: { jobs, error } }),
  };
}

/**
 * The queued juices that would read no keys, or older ones, if this maple did not succeed. Those behind a later maple
 * that replaces the keys are not among them.
 */
function juicesOf({ running, queued }: JobTable, maple: string): string[] {
  const prefix = (running.get(maple) ?? queued.get(maple))?.spec.output;
  if (prefix?.kind !== 'prefix') return [];
  const behind = [...queued.values()].slice([...queued.keys()].indexOf(maple) + 1);
  const juices: string[] = [];
  for (const { id, spec } of behind) {
    const { inputs, output } = spec;
    if (output.kind === 'prefix' && output.name === prefix.name && !output.append) break;
    if (inputs.kind === 'prefix' && inputs.name === prefix.name) juices.push(id);
  }
  return juices;
}
