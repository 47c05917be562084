// Replays a job's plan over the results in the log, to find the phase that it has reached, or its output.

import type { Run, SideFile, TaskResult } from '../../workers/index.ts';
import { replicatedLocator } from '../locators.ts';
import type { JobTotals } from '../cluster/methods.ts';
import { planJuice, planMaple, planRun, runsOf, type Job, type Phase, type Plan } from '../plan.ts';
import { RemarkCollector } from '../remarks.ts';
import { withoutRepeats } from '../side-files.ts';
import { cutSplits, type Sizing } from '../splits.ts';
import type { StageSpec } from '../stages.ts';
import { inputFilesOf, splitsAt, stagesOf } from './layout.ts';
import { fileIdIn } from './places.ts';
import type { ActiveJob } from './queue/active-job.ts';
import { keyedFormatOf, makesFolder } from './queue/job-files.ts';
import type { Layout, Output } from './queue/records.ts';
import { clusterJuices, clusterMaples } from './sizing.ts';

export interface Leg {
  /** Its index in the plan. */
  number: number;
  phase: Phase;
  /** Whether its tasks leave their runs on their nodes' disks, where they can be lost. */
  isKept: boolean;
}

function sizingOf({ slots, cuts }: Layout): Sizing {
  return {
    splits: (inputs, { maples, split = true }, stage) =>
      stage === 0 ? splitsAt(cuts, inputs) : cutSplits(inputs, maples ?? clusterMaples(inputs, slots), split),
    juices: (bytes, runCount) => clusterJuices(bytes, runCount, slots),
  };
}

function planOf(active: ActiveJob, layout: Layout): Plan<TaskResult[]> {
  const { spec, sources } = active;
  const job: Job = {
    stages: stagesOf(spec),
    inputs: inputFilesOf(active, layout.formats),
    shippedFolder: '',
    slots: layout.slots,
    memoryBytes: layout.taskMemoryBytes * layout.slots,
    sizing: sizingOf(layout),
  };
  if (sources.keyed === undefined) return spec.command === 'run' ? planRun(job) : planMaple(job);
  const { format, runs } = sources.keyed;
  const [{ combine, juice, options, compression }, ...laterStages] = job.stages as [
    StageSpec,
    ...StageSpec[],
  ];
  const { separator, newline, combinedBy, hasRawPairs } = format;
  const first: StageSpec = {
    combine: hasRawPairs ? combine : combinedBy && { kind: 'fold', fold: combinedBy },
    juice,
    compression,
    options: { ...options, separator, newline, sortValues: format.sortValues || options.sortValues },
  };
  const located = runs.map((run): Run => ({ ...run, path: replicatedLocator(run.path) }));
  return planJuice({ ...job, stages: [first, ...laterStages] }, located, format);
}

function keepsRuns({ kind, tasks: [first] }: Phase): boolean {
  return kind === 'partition' || (first?.task.kind === 'maple' && first.task.output.kind === 'runs');
}

/** It holds for one revision of the job. */
export class Course {
  readonly revision: number;
  readonly #job: ActiveJob;
  readonly #layout: Layout;
  readonly #plan: Plan<TaskResult[]>;
  readonly #legs: Leg[] = [];
  #finalResults: TaskResult[] | undefined;

  constructor(job: ActiveJob, layout: Layout) {
    this.revision = job.revision;
    this.#job = job;
    this.#layout = layout;
    this.#plan = planOf(job, layout);
    this.#resume([]);
  }

  /** Undefined once every phase is done. */
  get current(): Leg | undefined {
    return this.#finalResults ? undefined : this.#legs.at(-1);
  }

  /** The phase whose kept runs the current one reads. */
  get source(): Leg | undefined {
    const { kind, stage } = this.current?.phase ?? {};
    if (kind !== 'ranges' && kind !== 'juice') return undefined;
    return this.#legs.find(({ isKept, phase }) => isKept && phase.stage === stage);
  }

  advance(): void {
    for (let leg; (leg = this.current);) {
      const commits = this.#job.commitsOf(leg.number);
      if (commits.size < leg.phase.tasks.length) return;
      this.#resume(leg.phase.tasks.map((_task, index) => commits.get(index)?.outcome.result as TaskResult));
    }
  }

  output(): Output {
    const { spec } = this.#job;
    const results = this.#finalResults ?? [];
    if (makesFolder(spec)) {
      const named = results.filter(({ part }) => part !== undefined);
      return {
        parts: named.map(({ lines, part = '' }) => ({
          name: part,
          fileId: lines?.end ? fileIdIn(lines.path) : '',
          sizeBytes: lines?.end ?? 0,
        })),
        sideFiles: this.#sideFiles().map(({ name, path, end }) => ({
          name,
          fileId: fileIdIn(path),
          sizeBytes: end,
        })),
      };
    }
    if (spec.command !== 'maple')
      return { fileIds: results.flatMap(({ lines }) => (lines?.end ? [fileIdIn(lines.path)] : [])) };
    const header = results.find((result) => result.header !== undefined)?.header;
    const runs = runsOf(results).map((run) => ({ ...run, path: fileIdIn(run.path) }));
    return { format: keyedFormatOf(spec.stage, header), runs };
  }

  totals(retries: number): JobTotals {
    const { inputs, keyed } = this.#job.sources;
    const sum = <Item>(items: Item[], amountOf: (item: Item) => number): number =>
      items.reduce((total, item) => total + amountOf(item), 0);
    const commits = this.#job.allCommits();
    const maples = commits.filter(({ attempt }) => attempt.phase === 'maple').map(({ outcome }) => outcome);
    const collector = new RemarkCollector();
    for (const { attempt, outcome } of commits.toSorted((a, b) => a.phase - b.phase || a.index - b.index))
      collector.add(attempt.task, outcome.result);
    return {
      inputFiles: inputs.length,
      inputBytes: keyed?.version.sizeBytes ?? sum(inputs, ({ sizeBytes }) => sizeBytes),
      outputBytes:
        sum(this.#sideFiles(), ({ end }) => end) +
        sum(this.#finalResults ?? [], ({ lines, runs }) => lines?.end ?? runs?.at(-1)?.indexEnd ?? 0),
      maples: maples.length,
      juices: commits.filter(({ attempt }) => attempt.phase === 'juice').length,
      spills: sum(maples, ({ result }) => Math.max(0, (result.runs?.length ?? 0) - 1)),
      nodes: this.#layout.nodeCount,
      threads: this.#layout.slots,
      retries,
      localInputBytes: sum(maples, ({ localBytes }) => localBytes),
      remoteInputBytes: sum(maples, ({ remoteBytes }) => remoteBytes),
      counters: this.#job.counters(),
      ...collector.remarks,
      combinedBy: keyed?.format.combinedBy ?? keyed?.format.partlyCombinedBy,
    };
  }

  #sideFiles(): SideFile[] {
    return withoutRepeats(this.#job.allCommits().flatMap(({ outcome }) => outcome.result.sideFiles ?? []));
  }

  #resume(results: TaskResult[]): void {
    const next = this.#plan.next(results);
    if (next.done) return void (this.#finalResults = next.value);
    const isKept = this.#job.spec.command !== 'maple' && keepsRuns(next.value);
    this.#legs.push({ number: this.#legs.length, phase: next.value, isKept });
  }
}
