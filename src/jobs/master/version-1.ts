// Reads the jobs that version 1 of the format stored. Its spec had a shape for each command, and its entries held no
// decisions: every node worked out for itself whether a job was refused and which one started next.
//
// The replay must come to the decisions of that time, when jobs ran one after another. It borrows the rules of
// `queue.ts` and `inputs.ts` that still give those, so a rule that changes must leave its old form here.

import { atOnce } from '../../base/index.ts';
import type { AttemptRecord } from '../attempts.ts';
import type { JobTotals } from '../methods.ts';
import type { FailedAttempt } from '../report.ts';
import type { FileInputs, IndexOutline, JobInput, JobSpec } from '../spec.ts';
import type { StageSpec } from '../stages.ts';
import { findSources } from './inputs.ts';
import { checkOutput, type Output } from './outputs.ts';
import { checkRoom, entriesToStart, mayFreeOutput } from './queue.ts';
import type { CommandOf, JobCommand, JobEnding, JobResult, JobTable, QueuedJob } from './state.ts';

type Files = { inputs: JobInput[] } & Pick<FileInputs, 'rule' | 'skips'>;

export type Version1Spec = Pick<JobSpec, 'description' | 'uploadIds'> & {
  shipment?: JobSpec['bundle'];
  force: boolean;
} & (
    | ({ command: 'run'; stages: StageSpec[]; output?: string; searchIndex?: IndexOutline } & Files)
    | ({ command: 'maple'; stage: StageSpec; prefix: string; append: boolean; recipe?: string } & Files)
    | {
        command: 'juice';
        stage: StageSpec;
        laterStages: StageSpec[];
        prefix: string;
        output: string;
        deleteInput: boolean;
      }
  );

type EndCommand = { job: string; nowMs: number; attempts: AttemptRecord[] } & (
  | { type: 'jobs.succeed'; revision: number; output: Output; totals: JobTotals; keepsReplaced?: true }
  | { type: 'jobs.fail'; error: string; failed?: FailedAttempt }
  | { type: 'jobs.cancel' }
);

export type Version1Command =
  { type: 'jobs.submit'; spec: Version1Spec; nowMs: number; keepsEmptyResult?: true } | EndCommand;

export function isVersion1(command: JobCommand | Version1Command): command is Version1Command {
  return ['jobs.submit', 'jobs.succeed', 'jobs.fail', 'jobs.cancel'].includes(command.type);
}

export function specFromVersion1(old: Version1Spec): JobSpec {
  const { description, uploadIds, shipment: bundle, force } = old;
  const common = { description, uploadIds, bundle };
  if (old.command === 'juice') {
    const inputs = { kind: 'prefix', name: old.prefix, deleteInput: old.deleteInput } as const;
    const stages = [old.stage, ...old.laterStages];
    return { ...common, inputs, stages, output: { kind: 'file', name: old.output, force } };
  }
  const inputs = { kind: 'files', sources: old.inputs, rule: old.rule, skips: old.skips } as const;
  if (old.command === 'maple') {
    const { prefix: name, append, recipe } = old;
    return {
      ...common,
      inputs,
      stages: [old.stage],
      output: { kind: 'prefix', name, force, append, recipe },
    };
  }
  const { stages, output: name, searchIndex } = old;
  const output: JobSpec['output'] =
    name === undefined ? { kind: 'result', searchIndex } : { kind: 'file', name, force };
  return { ...common, inputs, stages, output };
}

export function replayVersion1(table: JobTable, command: Version1Command): JobResult {
  const { nowMs } = command;
  const result: JobResult = {};
  if (command.type === 'jobs.submit') {
    const spec = specFromVersion1(command.spec);
    // The queue's limit counted the spec in its old shape.
    const sizeBytes = JSON.stringify(command.spec).length;
    checkSubmission(table, spec, sizeBytes);
    result.job = table.queue(
      { type: 'jobs.queue', spec, nowMs },
      { keepsEmptyResult: command.keepsEmptyResult === true, sizeBytes },
    );
  } else {
    replayEnd(table, command);
  }
  releaseDropped(table);
  while (table.running.size === 0 && table.queued.size > 0) {
    const first = table.queued.values().next().value as QueuedJob;
    for (const entry of atOnce(entriesToStart(table, first, nowMs))) {
      const { message } = table.apply(asInVersion1(table, entry));
      if (message !== undefined) throw new Error(`A job of version 1 could not be started. ${message}`);
    }
    releaseDropped(table);
  }
  return result;
}

/** The entry that ended a job released all of its holds. */
function releaseDropped({ data }: JobTable): void {
  while (data.hasDropped) data.releaseDropped();
}

/** The digests of a PREFIX's sources were read at the job's end, and not when its inputs were pinned. */
function asInVersion1(table: JobTable, entry: JobCommand): JobCommand {
  if (entry.type === 'jobs.end') return withJuices(table, entry);
  return 'recipe' in entry ? { ...entry, recipe: undefined } : entry;
}

function checkSubmission(table: JobTable, spec: JobSpec, sizeBytes: number): void {
  checkRoom(table, sizeBytes);
  const uploadIds = [...new Set(spec.uploadIds)];
  for (const uploadId of uploadIds) table.data.checkAdopt(uploadId);
  const ahead = [...table.running.values(), ...table.queued.values()].map((job) => job.spec);
  const mayOutputChange = ahead.some((other) => mayFreeOutput(other, spec));
  if (!mayOutputChange) checkOutput(table.data, spec);
  const { inputs, output } = spec;
  const mayMakeInput = ({ output: made }: JobSpec): boolean =>
    inputs.kind === 'prefix' ? made.kind === 'prefix' && made.name === inputs.name : made.kind === 'file';
  const skipsSources = output.kind === 'prefix' && output.append && output.recipe !== undefined;
  if (!(skipsSources && mayOutputChange) && !ahead.some(mayMakeInput))
    atOnce(findSources(table.data, spec, uploadIds));
}

/** Only the queued juices of a maple failed with it, up to a later maple that replaced the keys. */
function withJuices({ running, queued }: JobTable, entry: CommandOf<'jobs.end'>): CommandOf<'jobs.end'> {
  const { job, ending } = entry;
  const prefix = (running.get(job) ?? queued.get(job))?.spec.output;
  const error = `Its maple, ${job}, ${ending.state === 'cancelled' ? 'was cancelled' : 'failed'}. Run both again.`;
  const dependents: { job: string; error: string }[] = [];
  for (const { id, spec } of [...queued.values()].slice([...queued.keys()].indexOf(job) + 1)) {
    const { inputs, output } = spec;
    if (prefix?.kind !== 'prefix') break;
    if (output.kind === 'prefix' && output.name === prefix.name && !output.append) break;
    if (inputs.kind === 'prefix' && inputs.name === prefix.name) dependents.push({ job: id, error });
  }
  return { ...entry, dependents };
}

function replayEnd(table: JobTable, command: EndCommand): void {
  const { job, attempts, nowMs } = command;
  const end = (ending: JobEnding, keepsReplaced?: boolean): void =>
    table.end(withJuices(table, { type: 'jobs.end', job, ending, attempts, nowMs }), keepsReplaced);
  if (command.type === 'jobs.cancel') {
    end({ state: 'cancelled' });
  } else if (command.type === 'jobs.fail') {
    end({ state: 'failed', error: command.error, failed: command.failed });
  } else if (table.running.get(job)?.commits.revision === command.revision) {
    end(
      { state: 'succeeded', output: command.output, totals: command.totals },
      command.keepsReplaced === true,
    );
  } else {
    table.apply({ type: 'jobs.progress', job, commits: [], attempts });
  }
}
