// A job for a cluster as a command words it, and the steps that make it ready to submit.

import { shellWord } from '../../base/index.ts';
import type { JobDraft, LocalInput, Mirror } from '../../client/index.ts';
import {
  MAX_DESCRIPTION_CHARACTERS,
  listOptionsOf,
  isSdfsName,
  inspectFile,
  takesAnyKind,
  withoutSdfsMark,
  type JobRequest,
  type JobSpec,
  type JobTotals,
  type StageSpec,
} from '../../jobs/index.ts';
import type { InputRule, Skips } from '../../sdfs/index.ts';
import {
  inputRuleOf,
  isStandardInput,
  isStreamed,
  localFileSystem,
  parseLocations,
  type ListOptions,
  type SourceFile,
} from '../../storage/index.ts';

interface Listing {
  inputs: JobDraft['inputs'];
  rule: InputRule | undefined;
  skips: Skips;
}

export type SpecBasics = Omit<JobSpec, 'stages' | 'output'>;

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

function uploadOf(source: SourceFile, isOfAnyKind: boolean): LocalInput {
  const {
    location: { text: name },
    stats,
    copy: path = name,
  } = source;
  if (isStreamed(source)) return { name, from: isStandardInput(name) ? process.stdin : path };
  const { identity } = inspectFile(source, path, isOfAnyKind);
  return { name, from: path, sizeBytes: stats?.size, identity };
}

/** A pipe goes straight to the cluster, and never touches this machine's disk. */
export async function listInputs(
  request: JobRequest,
  stages: StageSpec[],
  { scratchFolder, warn }: Pick<ListOptions, 'scratchFolder' | 'warn'>,
  signal: AbortSignal,
): Promise<Listing> {
  const skips: Skips = {};
  const options = { ...listOptionsOf(request, stages), scratchFolder, skips, warn };
  const locations = parseLocations(request.inputs);
  const local = await localFileSystem.list(locations, { ...options, signal });
  const inputs = request.inputs.flatMap(
    (name): JobDraft['inputs'] =>
      local.get(name)?.map((source) => uploadOf(source, takesAnyKind(stages))) ?? [
        { source: withoutSdfsMark(name) },
      ],
  );
  return { inputs, rule: inputRuleOf(locations, options), skips };
}
