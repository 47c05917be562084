// Reads the jobs that version 1 of the format stored. Its spec had a shape for each command, and its entries held no
// decisions: every node worked out for itself whether a job was refused and which one started next.
//
// The replay must come to the decisions of that time. It borrows the rules of `queue.ts` and `inputs.ts` while they
// still give those, so a rule that changes must leave its old form here.

import type { AttemptRecord } from '../attempts.ts';
import type { JobTotals } from '../methods.ts';
import type { FailedAttempt } from '../report.ts';
import type { FileInputs, IndexOutline, JobInput, JobSpec } from '../spec.ts';
import type { StageSpec } from '../stages.ts';
import type { Output } from './outputs.ts';
import { checkSubmission, entriesToStartNext, entryToEnd } from './queue.ts';
import type { JobCommand, JobEnding, JobResult, JobTable } from './state.ts';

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
  while (table.running.size === 0 && table.queued.size > 0) {
    for (const entry of entriesToStartNext(table, nowMs)) {
      const { message } = table.apply(entry);
      if (message !== undefined) throw new Error(`A job of version 1 could not be started. ${message}`);
    }
  }
  return result;
}

function replayEnd(table: JobTable, command: EndCommand): void {
  const { job, attempts, nowMs } = command;
  const end = (ending: JobEnding, keepsReplaced?: boolean): void =>
    table.end(entryToEnd(table, job, ending, attempts, nowMs), keepsReplaced);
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
