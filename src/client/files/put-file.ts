// Stores one file.

import {
  BLOCK_BYTES,
  Meter,
  Overwriting,
  Upload,
  fileName,
  openSource,
  streamSource,
  unlessAborted,
  type Cluster,
  type WriteOptions,
} from '../../sdfs/index.ts';

export interface StoredFile {
  /** In its one spelling. */
  name: string;
  sizeBytes: number;
}

/** `from` is the path of a file or a pipe, or a stream such as stdin. The file appears whole or not at all. */
export async function putFile(
  cluster: Cluster,
  from: string | AsyncIterable<Uint8Array>,
  to: string,
  options: WriteOptions = {},
): Promise<StoredFile> {
  const name = fileName(to);
  const source =
    typeof from === 'string' ? await unlessAborted(openSource(from), options.signal) : streamSource(from);
  const plan = {
    names: [name],
    sizeBytes: source.sizeBytes ?? BLOCK_BYTES,
    overwriting: new Overwriting(options),
    meter: new Meter(options, source.sizeBytes, 1),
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
