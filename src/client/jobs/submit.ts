// Uploads what a job needs from this machine, and hands the job to the master.

import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { packBundle, submitJob, type JobInput, type JobSpec } from '../../jobs/index.ts';
import { writeObjects, type Cluster, type ObjectSource, type TransferOptions } from '../../sdfs/index.ts';

/** After a Ctrl-C. Without the answer, a job that was accepted could not be cancelled. */
const ANSWER_GRACE_MS = 5000;

export type LocalInput = ObjectSource & { name: string };

export type Uploaded = Pick<JobSpec, 'uploadIds' | 'bundle'> & { sources: JobInput[] };

export interface JobDraft {
  inputs: (LocalInput | { source: string })[];
  /** Other jobs have no use for the names of empty files. */
  takesEmptyFiles?: boolean | undefined;
  shippedFolder: string;
  /** Somewhere outside the shipped folder. */
  scratchFolder: string;
  specWith: (uploaded: Uploaded) => JobSpec;
}

function afterGrace(signal: AbortSignal | undefined): AbortSignal | undefined {
  if (signal === undefined) return undefined;
  const late = new AbortController();
  void once(signal, 'abort')
    .then(() => sleep(ANSWER_GRACE_MS, undefined, { ref: false }))
    .then(() => late.abort(signal.reason));
  return late.signal;
}

/** Resolves with the job's id, even if the signal has aborted meanwhile. */
export async function submit(cluster: Cluster, draft: JobDraft, options: TransferOptions): Promise<string> {
  const archive = join(draft.scratchFolder, 'shipment');
  const { digest, sizeBytes, isEmpty } = await packBundle(draft.shippedFolder, archive);
  const sources: ObjectSource[] = draft.inputs
    .filter((input) => 'from' in input)
    .map(({ name: _, ...source }) => source);
  if (!isEmpty) sources.push({ from: archive, sizeBytes });
  const written = sources.length > 0 ? await writeObjects(cluster, sources, options) : undefined;
  try {
    const fileIds = (written?.objects ?? []).map(({ id }) => id).values();
    const nextId = (): string => fileIds.next().value ?? '';
    const spec = draft.specWith({
      uploadIds: written ? [written.uploadId] : [],
      sources: draft.inputs
        .map((input): JobInput => ('from' in input ? { name: input.name, fileId: nextId() } : input))
        .filter((input) => 'source' in input || input.fileId !== '' || draft.takesEmptyFiles),
      bundle: isEmpty ? undefined : { fileId: nextId(), digest },
    });
    options.signal?.throwIfAborted();
    const request = { requestId: randomUUID(), spec };
    const { id } = await cluster.call(submitJob, request, { signal: afterGrace(options.signal) });
    written?.forget();
    return id;
  } catch (error) {
    await written?.abandon();
    throw error;
  }
}
