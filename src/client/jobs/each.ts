// Finds the items of `each` for a cluster. The client reads the lists of `--lines` and takes a sample itself, and it
// checks the outputs, because only it can see a local folder. Otherwise the master expands the inputs that are in SDFS.

import { UsageError } from '../../base/index.ts';
import { asItems, checkOutputs, readLists, type Item, type ListContext } from '../../jobs/each/items.ts';
import { versionOf } from '../../jobs/inputs.ts';
import { listRulesOf, type JobRequest } from '../../jobs/request.ts';
import { firstStageOf } from '../../jobs/spec.ts';
import { eachOf, type StageSpec } from '../../jobs/stages.ts';
import { needsCluster, type Location } from '../../storage/location.ts';
import { fetchSource, isNotFound, type Listing, type SourceFile } from '../../storage/storage.ts';
import { waitForEarlierJobs, type SampledInputs } from './sample.ts';
import { uploadOf, type ClusterContext, type PendingInput } from './submit.ts';

function listStored(
  request: JobRequest,
  { inputs, stages }: SampledInputs,
  { storage, signal }: ClusterContext,
  skips?: SampledInputs['skips'],
): Promise<Listing> {
  const stored = inputs.sources.filter(needsCluster);
  return storage.list(stored, { ...listRulesOf(request, stages), ...(skips && { skips }), signal });
}

/** Lists all inputs, once the jobs that could still write them have ended. */
async function listAll(
  request: JobRequest,
  listed: SampledInputs,
  context: ClusterContext,
): Promise<SourceFile[]> {
  const what = eachOf(listed.stages)?.takesLines ? 'The list is read' : 'The sample is taken';
  await waitForEarlierJobs(request, listed.inputs, context, what);
  const stored = await listStored(request, listed, context, listed.skips).catch((error: unknown) => {
    throw isNotFound(error) ? new UsageError((error as Error).message) : error;
  });
  return listed.inputs.sources.flatMap(({ text }) => stored.get(text) ?? listed.listing.get(text) ?? []);
}

function sourceOf(file: SourceFile, stages: StageSpec[]): PendingInput {
  const { path, text: name, tag } = file.location;
  if (needsCluster(file.location)) return { source: path, tag };
  return { name, upload: uploadOf(file, stages), version: versionOf(file), tag };
}

function itemOf({ location: { text, tag } }: SourceFile): Item {
  return { name: text, tag };
}

async function sourcesOfLines(
  lists: SourceFile[],
  request: JobRequest,
  context: ListContext,
): Promise<PendingInput[]> {
  const { storage, scratchFolder, signal } = context;
  const copies: SourceFile[] = [];
  for (const list of lists) copies.push(await fetchSource(storage, list, scratchFolder, signal));
  const lines = await readLists(copies, context);
  await checkOutputs(lines, request, context);
  const last = lines.at(-1);
  if (last === undefined) return [];
  const upload = { from: last.path, sizeBytes: (last.offset ?? 0) + last.sizeBytes };
  return [{ name: last.name, upload, version: undefined, lines }];
}

export async function sourcesOfEach(
  request: JobRequest,
  listed: SampledInputs,
  context: ClusterContext,
): Promise<PendingInput[]> {
  const { inputs, stages, listing, scratchFolder } = listed;
  const { takesLines, template } = eachOf(stages) ?? {};
  const { sample } = firstStageOf(listed).options;
  const listContext = { ...context, stages, scratchFolder };
  if (takesLines) return sourcesOfLines(await listAll(request, listed, context), request, listContext);
  if (sample !== undefined) {
    const files = asItems((await listAll(request, listed, context)).slice(0, sample));
    await checkOutputs(files.map(itemOf), request, listContext);
    return files.map((file) => sourceOf(file, stages));
  }
  const filesOf = (found: Listing, { text }: Location): SourceFile[] => asItems(found.get(text) ?? []);
  if (template !== undefined) {
    // An input that is missing may be the output of an earlier job. The master checks again when this one starts.
    const stored = await listStored(request, listed, context).catch((error: unknown): Listing => {
      if (isNotFound(error)) return new Map();
      throw error;
    });
    const files = inputs.sources.flatMap((input) => filesOf(needsCluster(input) ? stored : listing, input));
    await checkOutputs(files.map(itemOf), request, listContext);
  }
  return inputs.sources.flatMap((input) =>
    needsCluster(input)
      ? { source: input.path }
      : filesOf(listing, input).map((file) => sourceOf(file, stages)),
  );
}
