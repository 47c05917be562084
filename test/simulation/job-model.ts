// What jobs give if they run one by one, in the order of their ids. It knows nothing of the master's rules for waits,
// so a job that starts too early reads or leaves other lines than it does here.

import { crc32 } from 'node:zlib';
import type { JobSpec } from '../../src/jobs/spec.ts';

/** The sources that jobs share, each with the names that it stands for. Any other source is one plain name. */
export const SHARED_SOURCES: Record<string, RegExp> = {
  'work/a': /^work\/a$/,
  'work/b': /^work\/b$/,
  'work/sub': /^work\/sub(\/|$)/,
  'work/sub/c': /^work\/sub\/c$/,
  work: /^work\//,
  'work/[ab]': /^work\/[ab]$/,
  'work/*/c': /^work\/\w+\/c$/,
};

/** The model keeps all the parts of a folder as one file of this name. */
export const PARTS = 'parts';

/** Each maple adds its job's mark to a line, so a line tells which jobs it has been through. */
export const marked = (line: string, mark: string) => `${line.slice(0, -1)} ${mark}\n`;

/** The order of the lines does not change it, so tasks can add it up in a counter. */
export const digestOf = (lines: string[]) => lines.reduce((sum, line) => sum + (crc32(line) % 65_536), 0);

/** A job that the cluster has accepted. Its times are places in the order of the Raft log. */
export interface AcceptedJob {
  id: string;
  spec: JobSpec;
  acceptedAt: number;
  endedAt: number;
  hasSucceeded: boolean;
}

export interface Result {
  lines: string[];
  /** The lines that all maples read, and the digest of what all stages wrote. */
  counters: { lines: number; digest: number };
}

const selects = (source: string, name: string) => SHARED_SOURCES[source]?.test(name) ?? source === name;
const makesFolder = ({ stages }: JobSpec) => stages.at(-1)!.parts !== undefined;
const outputOf = ({ output }: JobSpec) => output as Extract<JobSpec['output'], { name: string }>;
const appends = ({ output }: JobSpec) => output.kind === 'prefix' && output.append;

function sourcesOf({ inputs }: JobSpec) {
  return inputs.kind === 'files' ? inputs.sources.map((input) => (input as { source: string }).source) : [];
}

/** A job may put files of any name into its folder, so a source that could match one of them counts. */
function readsOutputOf(reader: JobSpec, writer: JobSpec) {
  const { name } = outputOf(writer);
  if (reader.inputs.kind === 'prefix') return reader.inputs.name === name;
  const names = makesFolder(writer) ? [name, `${name}/c`] : [name];
  return sourcesOf(reader).some((source) => names.some((each) => selects(source, each)));
}

export class JobModel {
  /** The lines of each file and PREFIX, by name. */
  readonly stored: Map<string, string[]>;
  readonly #earlier: AcceptedJob[] = [];

  constructor(inputs: Map<string, string[]>) {
    this.stored = new Map(inputs);
  }

  /** Says why a job that comes next must fail, if it must. */
  causeOfFailure(spec: JobSpec, acceptedAt = Infinity) {
    const fails = spec.stages.some(({ options: { env } }) => env?.FAILS ?? env?.FAILS_LATE);
    return this.causeOfRefusal(spec) ?? this.#failedInput(spec, acceptedAt) ?? (fails && 'its program fails');
  }

  /** A resume may replace the output of a try that it has waited for, unless another job has written there since. */
  mayReplaceOutput(spec: JobSpec, acceptedAt: number) {
    const writer = this.#earlier.findLast(
      (job) => job.hasSucceeded && outputOf(job.spec).name === outputOf(spec).name,
    );
    const isAwaitedTry = writer && writer.spec.keys?.job === spec.keys?.job && writer.endedAt > acceptedAt;
    return Boolean(spec.stages[0].options.resume && isAwaitedTry);
  }

  /** These causes can be known before the job runs. */
  causeOfRefusal(spec: JobSpec) {
    const unmet = this.#earlier.find(({ id, hasSucceeded }) => !hasSucceeded && spec.after?.includes(id));
    if (unmet) return `it is to run after ${unmet.id}`;
    if (this.#read(spec) === undefined) return 'an input is missing';
    const { name, force } = outputOf(spec);
    const clash = [...this.stored.keys()].find((other) =>
      other === name
        ? makesFolder(spec) || !(force || appends(spec))
        : other.startsWith(`${name}/`) || name.startsWith(`${other}/`),
    );
    return clash && `${clash} exists`;
  }

  /** Adds the next job. One that has not succeeded changes no name, and has no result. */
  run(job: AcceptedJob): Result | undefined {
    this.#earlier.push(job);
    if (!job.hasSucceeded) return undefined;
    const { spec } = job;
    const { inputs, output, stages } = spec;
    const counters = { lines: 0, digest: 0 };
    let lines = this.#read(spec)!;
    for (const [index, { options }] of stages.entries()) {
      if (index > 0 || inputs.kind === 'files') {
        lines = lines.map((line) => marked(line, options.env!.MARK));
        counters.lines += lines.length;
      }
      if (output.kind !== 'prefix') counters.digest += digestOf(lines);
    }
    const name = makesFolder(spec) ? `${outputOf(spec).name}/${PARTS}` : outputOf(spec).name;
    this.stored.set(name, [...((appends(spec) && this.stored.get(name)) || []), ...lines]);
    if (inputs.kind === 'prefix' && inputs.deleteInput) this.stored.delete(inputs.name);
    return { lines, counters };
  }

  #read(spec: JobSpec) {
    if (spec.inputs.kind === 'prefix') return this.stored.get(spec.inputs.name);
    const matches = sourcesOf(spec).map((source) =>
      [...this.stored].filter(([name]) => selects(source, name)),
    );
    return matches.every(({ length }) => length > 0)
      ? matches.flat().flatMap(([, lines]) => lines)
      : undefined;
  }

  /** A job fails with one whose output it was waiting to read, unless a job between the two makes that name afresh. */
  #failedInput(spec: JobSpec, acceptedAt: number) {
    const isRemade = (failed: AcceptedJob, index: number) =>
      this.#earlier
        .slice(index + 1)
        .some(
          (later) =>
            later.hasSucceeded &&
            outputOf(later.spec).name === outputOf(failed.spec).name &&
            !appends(later.spec),
        );
    const failed = this.#earlier.find(
      (job, index) =>
        !job.hasSucceeded &&
        job.endedAt > acceptedAt &&
        readsOutputOf(spec, job.spec) &&
        !isRemade(job, index),
    );
    return failed && `it reads the output of ${failed.id}`;
  }
}
