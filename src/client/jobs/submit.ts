// Submits a request to a cluster: compiles it, uploads its programs and local inputs, and hands the spec to the master.

import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { packBundle } from '../../jobs/bundle-archive.ts';
import { inspectFile } from '../../jobs/inputs.ts';
import { submitJob } from '../../jobs/methods.ts';
import { compileJob, listRulesOf, writesToCluster, type JobRequest } from '../../jobs/request.ts';
import { Scratch } from '../../jobs/scratch.ts';
import { firstStageOf, type JobInput, type JobSpec } from '../../jobs/spec.ts';
import { takesAnyKind } from '../../jobs/stages.ts';
import type { Skips } from '../../sdfs/input-rule.ts';
import { writeObjects, type ObjectSource } from '../../sdfs/transfer/objects.ts';
import type { Cluster } from '../../sdfs/transfer/transfer.ts';
import { isStandardInput, isStreamed } from '../../storage/local-listing.ts';
import { localFileSystem } from '../../storage/local.ts';
import type { Location } from '../../storage/location.ts';
import type { SourceFile, Storage } from '../../storage/storage.ts';
import type { JobListener } from './backend.ts';
import { SdfsCopies } from './sdfs-copies.ts';

/** After a Ctrl-C the master's answer is awaited for this long, because a job without a known id cannot be cancelled. */
const ANSWER_GRACE_MS = 5000;

/** What the steps of a `ClusterBackend` share. */
export interface ClusterContext {
  cluster: Cluster;
  storage: Storage;
  listener: JobListener;
  signal: AbortSignal;
}

/** A local file or pipe that has yet to be uploaded, or a source in SDFS, which the master expands. */
type PendingInput = { name: string; upload: ObjectSource } | { source: string };

/** Resolves with the job's id and the spec that was sent, even if the signal has aborted in the meantime. */
export async function submitRequest(
  request: JobRequest,
  context: ClusterContext,
): Promise<{ id: string; spec: JobSpec }> {
  const { cluster, storage, listener, signal } = context;
  await using scratch = new Scratch(request.tmp);
  const copies = new SdfsCopies(cluster, scratch.folder, signal);
  await copies.addProgramsOf(request);
  const compiled = await compileJob({ ...request, copies: copies.paths }, { scratch, signal });
  const spec = await listLocalInputs(compiled, request, scratch, context);
  // The master would refuse a taken output too, but only after the upload.
  if (sourcesOf(spec).some((input) => 'upload' in input) && writesToCluster(request))
    await storage.checkOutput(request.output, { isFolder: request.isFolder, mayReplace: request.force });
  listener.transferStarted?.('upload');
  return await uploadAndSubmit(spec, scratch, context).finally(() => listener.stepEnded?.());
}

function sourcesOf<Source>({ inputs }: JobSpec<Source>): Source[] {
  return inputs.kind === 'files' ? inputs.sources : [];
}

/** Replaces each local input with the files that it stands for. */
async function listLocalInputs(
  spec: JobSpec<Location>,
  request: JobRequest,
  scratch: Scratch,
  { listener, signal }: ClusterContext,
): Promise<JobSpec<PendingInput>> {
  const { inputs, stages } = spec;
  if (inputs.kind === 'prefix') return { ...spec, inputs };
  const skips: Skips = {};
  const listing = await localFileSystem.list(inputs.sources, {
    ...listRulesOf(request, stages),
    scratchFolder: scratch.folder,
    skips,
    warn: (sentence) => listener.warned?.(sentence),
    signal,
  });
  const sources = inputs.sources.flatMap(({ scheme, path, text }): PendingInput[] => {
    if (scheme !== 'local') return [{ source: path }];
    return (listing.get(text) ?? []).map((file) => pendingUploadOf(file, takesAnyKind(stages)));
  });
  return { ...spec, inputs: { ...inputs, sources, skips } };
}

/** A pipe goes straight to the cluster, and never touches this machine's disk. */
function pendingUploadOf(file: SourceFile, isOfAnyKind: boolean): PendingInput {
  const name = file.location.text;
  const path = file.copy ?? name;
  if (isStreamed(file)) return { name, upload: { from: isStandardInput(name) ? process.stdin : path } };
  const { identity } = inspectFile(file, path, isOfAnyKind);
  return { name, upload: { from: path, sizeBytes: file.stats?.size, identity } };
}

async function uploadAndSubmit(
  pending: JobSpec<PendingInput>,
  scratch: Scratch,
  { cluster, listener, signal }: ClusterContext,
): Promise<{ id: string; spec: JobSpec }> {
  const archive = join(scratch.folder, 'bundle-archive');
  const { digest, sizeBytes, isEmpty } = await packBundle(scratch.bundleFolder, archive);
  const uploads = sourcesOf(pending).flatMap((input) => ('upload' in input ? [input.upload] : []));
  if (!isEmpty) uploads.push({ from: archive, sizeBytes });
  const options = { signal, onProgress: listener.transferred?.bind(listener) };
  const written = uploads.length > 0 ? await writeObjects(cluster, uploads, options) : undefined;
  try {
    const fileIds = (written?.objects ?? []).map(({ id }) => id);
    const spec: JobSpec = {
      ...pending,
      inputs: uploadedInputsOf(pending, fileIds),
      bundle: isEmpty ? undefined : { fileId: fileIds.at(-1) ?? '', digest },
      uploadIds: written ? [written.uploadId] : [],
    };
    if (spec.inputs.kind === 'prefix' && !firstStageOf(spec).juice)
      listener.noted?.('It has no juice, so the lines pass through, sorted by key.');
    signal.throwIfAborted();
    const call = { requestId: randomUUID(), spec };
    const { id } = await cluster.call(submitJob, call, { signal: afterGrace(signal) });
    written?.forget();
    return { id, spec };
  } catch (error) {
    await written?.abandon();
    throw error;
  }
}

/** `fileIds` are in the order of the uploads. An empty file has no object, and its id is empty. */
function uploadedInputsOf(spec: JobSpec<PendingInput>, fileIds: string[]): JobSpec['inputs'] {
  const { inputs } = spec;
  if (inputs.kind === 'prefix') return inputs;
  const takesEmptyFiles = firstStageOf(spec).splitRule?.takesEmptyFiles;
  const ids = fileIds.values();
  const sources = inputs.sources.flatMap((input): JobInput[] => {
    if ('source' in input) return [input];
    const fileId = ids.next().value ?? '';
    return fileId !== '' || takesEmptyFiles ? [{ name: input.name, fileId }] : [];
  });
  return { ...inputs, sources };
}

function afterGrace(signal: AbortSignal): AbortSignal {
  const late = new AbortController();
  void once(signal, 'abort')
    .then(() => sleep(ANSWER_GRACE_MS, undefined, { ref: false }))
    .then(() => late.abort(signal.reason));
  return late.signal;
}
