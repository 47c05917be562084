// Works out the digests by which a job finds kept work. Programs are read from the job's snapshot of them, and not from
// the files that the user may be editing.

import { createHash, hash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join, relative, resolve } from 'node:path';
import { needsCluster, type Location } from '../../storage/location.ts';
import type { Program } from '../../workers/task.ts';
import type { JobBundle } from '../bundle.ts';
import { significantOptions, sortedEntries } from '../options.ts';
import type { JobRequest } from '../request.ts';
import type { Submission } from '../spec.ts';
import type { StageSpec } from '../stages.ts';
import type { WorkKeys } from './work.ts';

const DIGEST_CHARACTERS = 16;

function digestOf(...values: unknown[]): string {
  return hash('sha256', JSON.stringify(values), 'hex').slice(0, DIGEST_CHARACTERS);
}

/** By the name in the working folder, in order. */
async function digestFiles(folder: string): Promise<Map<string, string>> {
  const entries = await readdir(folder, { recursive: true, withFileTypes: true });
  const digests = new Map<string, string>();
  for (const path of entries
    .flatMap((entry) => (entry.isFile() ? join(entry.parentPath, entry.name) : []))
    .sort()) {
    const digest = createHash('sha256');
    for await (const bytes of createReadStream(path) as AsyncIterable<Buffer>) digest.update(bytes);
    digests.set(relative(folder, path), digest.digest('hex').slice(0, DIGEST_CHARACTERS));
  }
  return digests;
}

function fileOf(program: Program | undefined): string | undefined {
  if (program?.kind === 'executable') return program.name;
  return program?.kind === 'module' && program.source.kind === 'file' ? program.source.name : undefined;
}

/** It gives none for a job that does only a part of its work. */
export async function keysOf(
  request: JobRequest,
  stages: StageSpec[],
  bundle: JobBundle,
  { user, host }: Submission,
): Promise<WorkKeys | undefined> {
  const { maple, combine, juice, options } = stages[0] as StageSpec;
  if (options.sample !== undefined) return undefined;
  const files = await digestFiles(bundle.folder);
  const filesBesides = (...programs: (Program | undefined)[]): [string, string][] =>
    [...files].filter(([name]) => !programs.some((program) => fileOf(program) === name));
  const sourceOf = (program: Program | undefined): unknown => [program, files.get(fileOf(program) ?? '')];
  const placeOf = (location: Location): string =>
    needsCluster(location) ? location.text : `${host}:${resolve(location.path)}`;
  const { inputs, prefix, output, files: shipped = [] } = request;
  const fold = combine === undefined && juice?.kind === 'fold' ? juice.fold : undefined;
  return {
    job: digestOf(
      user,
      inputs.map(placeOf),
      prefix?.name,
      placeOf(output),
      shipped.map(({ location }) => placeOf(location)),
      [maple, combine, fileOf(juice)],
      stages.map(({ options, pairing, splitRule, parts }) => [
        significantOptions(options),
        sortedEntries(options.env),
        pairing,
        splitRule,
        parts,
      ]),
    ),
    recipe: {
      program: digestOf(user, sourceOf(maple), sourceOf(combine)),
      files: digestOf(filesBesides(maple, combine, juice)),
      variables: digestOf(sortedEntries(options.env)),
      options: digestOf(
        significantOptions(options, ['maples', 'juices', 'partitioner', 'exclude']),
        options.juices === 0,
        fold,
      ),
    },
    programs: Object.fromEntries(files),
    juices: stages.map((stage) =>
      digestOf(sourceOf(stage.juice), sourceOf(stage.combine), filesBesides(stage.maple)),
    ),
  };
}
