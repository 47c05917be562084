// Stores one file, or adds to one.

import { unlessAborted } from '../../base/index.ts';
import {
  BLOCK_BYTES,
  Meter,
  Overwriting,
  Upload,
  describeName,
  fileName,
  openSource,
  streamSource,
  type Cluster,
  type Expectation,
  type WriteOptions,
} from '../../sdfs/index.ts';

export interface StoredFile {
  /** In its one spelling. */
  name: string;
  sizeBytes: number;
}

/** The path of a file or a pipe, or a stream such as stdin. */
type Origin = string | AsyncIterable<Uint8Array>;

export interface PutOptions extends WriteOptions {
  /** What a stream is expected to hold. With it, a short one takes no more memory than it needs. */
  sizeBytes?: number | undefined;
}

/** `replicas` counts only if the file is new. */
export interface AppendOptions extends Omit<PutOptions, 'force' | 'confirmOverwrite'> {
  /** What must have the name, at the moment of the commit. By default a missing file is made. */
  expects?: Expectation | undefined;
}

async function write(
  cluster: Cluster,
  from: Origin,
  name: string,
  options: PutOptions,
  appends?: { expects: Expectation | undefined },
): Promise<StoredFile> {
  const source =
    typeof from === 'string'
      ? await unlessAborted(openSource(from), options.signal)
      : { ...streamSource(from), sizeBytes: options.sizeBytes };
  const plan = {
    names: [name],
    sizeBytes: source.sizeBytes ?? BLOCK_BYTES,
    overwriting: new Overwriting(options),
    meter: new Meter(options, source.sizeBytes, 1),
    appends,
  };
  try {
    return await Upload.run(cluster, plan, options, async (upload) => {
      const file = await upload.sendFile(name, source);
      const sizeBytes = file.blocks.reduce((sum, block) => sum + block.sizeBytes, 0);
      await upload.finish([file]);
      return { name, sizeBytes };
    });
  } finally {
    source.close();
  }
}

/** The file appears whole or not at all. */
export async function putFile(
  cluster: Cluster,
  from: Origin,
  to: string,
  options: PutOptions = {},
): Promise<StoredFile> {
  return write(cluster, from, fileName(to), options);
}

/** The bytes appear together or not at all, and once, whoever else appends. The size is theirs. */
export async function appendFile(
  cluster: Cluster,
  from: Origin,
  to: string,
  { expects, ...options }: AppendOptions = {},
): Promise<StoredFile> {
  const name = fileName(to);
  const existing = await cluster.call(describeName, { name }, { signal: options.signal });
  const replicas = existing?.kind === 'file' ? existing.replicas : options.replicas;
  return write(cluster, from, name, { ...options, replicas, force: true }, { expects });
}
