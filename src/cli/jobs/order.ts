// A job for a cluster as a command words it, and the steps that make it ready to submit.

import { shellWord } from '../../base/index.ts';
import type { JobDraft, LocalInput, Mirror } from '../../client/index.ts';
import {
  MAX_DESCRIPTION_CHARACTERS,
  checkStandardInput,
  isSdfsName,
  listSources,
  isStandardInput,
  isStreamed,
  checkFile,
  takesWholeFiles,
  type Source,
  withoutSdfsMark,
  type JobRequest,
  type JobSpec,
  type JobTotals,
  type StageSpec,
} from '../../jobs/index.ts';

export type SpecBasics = Parameters<JobDraft['specWith']>[0] & Pick<JobSpec, 'description' | 'force'>;

export interface Order {
  /** Its inputs and its output are on the cluster if they are written `sdfs:NAME`. */
  request: JobRequest;
  /** The command and its operands, for lists and logs. */
  words: string[];
  /** The input of `juice`. */
  prefix?: string;
  specOf: (stages: StageSpec[], basics: SpecBasics) => JobSpec;
  /** A doubt about a job that has succeeded. */
  warningOf?: (totals: JobTotals) => string | undefined;
}

export function descriptionOf({ words }: Order): string {
  const text = words.map(shellWord).join(' ');
  const cutMark = '...';
  return text.length <= MAX_DESCRIPTION_CHARACTERS
    ? text
    : text.slice(0, MAX_DESCRIPTION_CHARACTERS - cutMark.length).toWellFormed() + cutMark;
}

/** Folders come first, as a program may be inside one. */
export async function fetchPrograms(
  { programs, files = [], renamedFiles = [] }: JobRequest,
  mirror: Mirror,
): Promise<void> {
  const paths = [...files, ...renamedFiles.map(({ path }) => path)];
  for (const path of paths.filter(isSdfsName)) await mirror.addFileOrFolder(path);
  for (const text of Object.values(programs))
    if (typeof text === 'string' && isSdfsName(text)) await mirror.addFile(text);
}

function uploadOf(source: Source, isTakenWhole: boolean): LocalInput {
  const { name, stats } = source;
  if (isStreamed(source)) return { name, from: isStandardInput(name) ? process.stdin : name };
  if (!isTakenWhole) checkFile(name, name);
  return { name, from: name, sizeBytes: stats?.size };
}

/** A pipe goes straight to the cluster, and never touches this machine's disk. */
export async function listInputs(
  { inputs: names, listed }: JobRequest,
  stages: StageSpec[],
  signal: AbortSignal,
): Promise<JobDraft['inputs']> {
  checkStandardInput(names);
  const inputs: JobDraft['inputs'][] = [];
  for (const name of names) {
    if (isSdfsName(name)) inputs.push([{ source: withoutSdfsMark(name) }]);
    else
      inputs.push(
        (await listSources([name], signal, { listed })).map((source) =>
          uploadOf(source, takesWholeFiles(stages)),
        ),
      );
  }
  return inputs.flat();
}
