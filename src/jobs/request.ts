// A job as the user asked for it, and the steps that ready its programs wherever it is to run.

import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { UsageError, causeOf } from '../base/index.ts';
import {
  STANDARD_OUTPUT,
  compressionOfOutput,
  localFileSystem,
  needsCluster,
  parseLocation,
  type Copies,
  type Destination,
  type ListRules,
  type Listing,
} from '../storage/index.ts';
import type { ModuleDescription } from '../workers/index.ts';
import type { ModuleLoad } from './describe-module.ts';
import type { Isolation } from './isolate.ts';
import type { JobOptions } from './options.ts';
import type { Scratch } from './scratch.ts';
import { JobBundle } from './bundle.ts';
import { ProgramFinder, resolveStages, type ProgramNames, type StageSpec } from './stages.ts';

export interface JobRequest {
  programs: ProgramNames;
  inputs: string[];
  listed?: Listing;
  options: JobOptions;
  files?: string[];
  /** Files to ship under other names than their own. */
  renamedFiles?: { path: string; name: string }[];
  /** Where the job's files lie already, if they do. Its programs are then a `stage`. */
  shippedFolder?: string;
  /** Standard output if not given. */
  output?: string;
  /** What the inputs leave out as the job's own result, where that is not `output`. */
  ownOutput?: string;
  /** Whether the output is a folder, for a stage that has `parts`. */
  isFolder?: boolean;
  /** Takes the result, in place of `output`. */
  destination?: Destination;
  force?: boolean;
  tmp?: string;
  logFolder?: string;
  isolation?: Isolation;
  copies?: Copies;
}

export interface PreparedPrograms {
  stages: StageSpec[];
  shippedFolder: string;
}

export async function destinationOf({
  output,
  isFolder,
  force = false,
}: Pick<JobRequest, 'output' | 'isFolder' | 'force'>): Promise<Destination> {
  if (output === undefined) return localFileSystem.createFile(STANDARD_OUTPUT);
  const location = parseLocation(output);
  return isFolder
    ? localFileSystem.createFolder(location)
    : localFileSystem.createFile(location, { mayReplace: force });
}

/** A job that was translated from Hadoop's terms skips the names that Hadoop would. */
export function listOptionsOf(request: JobRequest, stages: StageSpec[] = []): ListRules {
  const { programs, options, output, ownOutput = output, logFolder, tmp, copies, listed } = request;
  const { exclude } = stages[0]?.options ?? options;
  const location = ownOutput === undefined ? undefined : parseLocation(ownOutput);
  return { exclude, hasHadoopRule: 'stage' in programs, output: location, logFolder, tmp, copies, listed };
}

export function makeLogFolder(folder: string): void {
  try {
    mkdirSync(folder, { recursive: true });
  } catch (error) {
    throw new UsageError(`Cannot keep logs in ${folder}: ${causeOf(error)}. Name another --log-dir.`);
  }
}

/** Only a result that is one file of lines is compressed: not a PREFIX, a folder or an index. */
function withCompression(stages: StageSpec[], { programs, output, destination }: JobRequest): StageSpec[] {
  const makesLines = 'half' in programs ? programs.half === 'juice' : !('stage' in programs);
  const compression = makesLines && !destination ? compressionOfOutput(output ?? '') : undefined;
  return compression ? stages.with(-1, { ...(stages.at(-1) as StageSpec), compression }) : stages;
}

export async function preparePrograms(
  request: JobRequest,
  scratch: Scratch,
  describe: (load: ModuleLoad) => Promise<ModuleDescription>,
): Promise<PreparedPrograms> {
  const { programs, options, files = [], renamedFiles = [], copies: allCopies = new Map() } = request;
  if (request.shippedFolder !== undefined && 'stage' in programs) {
    scratch.startPackageScope();
    return { stages: [programs.stage], shippedFolder: request.shippedFolder };
  }
  // An input of `maple` goes by its plain SDFS name, which a local program may have too.
  const copies = new Map([...allCopies].filter(([name]) => needsCluster(parseLocation(name))));
  const bundle = new JobBundle(join(scratch.folder, 'shipped'));
  const shippedFolder = bundle.folder;
  for (const path of files) bundle.addFile(copies.get(path) ?? path);
  for (const { path, name } of renamedFiles) bundle.addFile(copies.get(path) ?? path, name);
  const finder = new ProgramFinder(bundle, (name) => describe({ name, options, shippedFolder }), copies);
  return { stages: withCompression(await resolveStages(programs, options, finder), request), shippedFolder };
}

/** For a job that will not run here: only a user's module is worth starting a thread for. */
export function prepareElsewhere(
  request: JobRequest,
  scratch: Scratch,
  signal: AbortSignal,
): Promise<PreparedPrograms> {
  return preparePrograms(request, scratch, async (load) =>
    (await import('./describe-module.ts')).describeInOwnPool(load, scratch, signal),
  );
}
