// Cuts each stage of a job at its shuffle, into halves that one machine runs as small jobs of their own.
// Together with the paths, they are the job.json that driver.py reads.

import { join, resolve } from 'node:path';
import { UsageError } from '../../base/index.ts';
import {
  isSdfsName,
  isStandardInput,
  type JobOptions,
  type JobRequest,
  type StageSpec,
} from '../../jobs/index.ts';

export const SHIPPED_FOLDER = 'shipped';

interface Half {
  /** What a failure calls its task. */
  name: string;
  stage: StageSpec;
  separator: string;
}

/** What an executor asks of `run --spark-task`. */
export interface TaskOrder {
  half: Half;
  /** What programs are told that the input is called. */
  name: string;
  input: string;
  output: string;
  tmp: string;
  /** Holds SHIPPED_FOLDER. */
  package: string;
}

export interface SparkJob {
  inputs: { name: string; uri: string }[];
  /** Without it, the driver writes the result to a file for this command to deliver. */
  output?: string;
  force: boolean;
  maples?: number;
  /** Whether no file may be cut, since Spark would lose its header or misread its encoding. */
  readsWhole: boolean;
  textOptions: { lineSep?: string };
  /** Prints a file's header. */
  header?: Half;
  stages: { maple: Half; juice?: Half; juices?: number }[];
}

export function isUri(path: string | undefined): path is string {
  return /^[a-z][\w+.-]*:\//i.test(path ?? '');
}

export function checkSparkPaths({ inputs, output, files = [], programs }: JobRequest): void {
  const stored = [...inputs, output, ...files, ...Object.values(programs)].find(
    (path) => typeof path === 'string' && isSdfsName(path),
  ) as string | undefined;
  if (stored !== undefined)
    throw new UsageError(
      `Spark cannot read or write ${stored}. Use a local path, or a URI such as hdfs://HOST/PATH.`,
    );
  if (inputs.some((path) => isStandardInput(path) || path.startsWith('/dev/fd/')))
    throw new UsageError("Spark's executors cannot read a pipe. Save it to a file that they can all see.");
}

function halfOf(name: string, programs: Omit<StageSpec, 'options'>, options: JobOptions): Half {
  // Spark runs the tasks side by side, and tries them again.
  const alone: JobOptions = { maples: 1, threads: 1, attempts: 1, partitioner: 'range' };
  return {
    name,
    stage: { ...programs, options: { ...options, ...alone } },
    separator: options.separator ?? '\t',
  };
}

export function sparkJobOf({ inputs, output, force = false }: JobRequest, stages: StageSpec[]): SparkJob {
  const { header = false, split = true, encoding, newline, maples } = stages[0]?.options ?? {};
  // The driver puts the header before each piece that does not come from a file.
  const fromBlocks: JobOptions = { header, encoding: undefined };
  const readHeader = { maple: { kind: 'command', command: 'head -n 1' } } as const;
  return {
    inputs: inputs.map((name) => ({ name, uri: isUri(name) ? name : `file:${resolve(name)}` })),
    output: isUri(output) ? output : undefined,
    force,
    maples,
    readsWhole: header || !split || encoding !== undefined,
    textOptions: newline === 'lf' ? { lineSep: '\n' } : {},
    header: header ? halfOf('header', readHeader, { encoding, newline, juices: 0 }) : undefined,
    stages: stages.map(({ maple, combine, juice = combine, options }, index) => {
      const prefix = index === 0 ? '' : `stage${index + 1}-`;
      const isGrouped = options.juices !== 0;
      const mapleOptions = { ...options, ...(index > 0 && fromBlocks), juices: Number(isGrouped) };
      return {
        maple: halfOf(`${prefix}maple`, { maple, combine: isGrouped ? combine : undefined }, mapleOptions),
        juice: isGrouped
          ? halfOf(`${prefix}juice`, { juice }, { ...options, ...fromBlocks, juices: 1 })
          : undefined,
        juices: options.juices,
      };
    }),
  };
}

export function requestOfTask({
  half: { stage },
  name,
  input,
  output,
  tmp,
  ...order
}: TaskOrder): JobRequest {
  return {
    programs: { stage },
    shippedFolder: join(order.package, SHIPPED_FOLDER),
    inputs: [name],
    copies: new Map([[name, input]]),
    options: stage.options,
    output,
    tmp,
    // A whole job would run the combiner again, as its juice.
    isolation: stage.combine && { taskId: 'maple-1', printsInput: false },
  };
}
