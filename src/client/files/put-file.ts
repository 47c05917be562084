// Stores one file, or appends to one. `sdfs/transfer/upload.ts` does the writing.

import { Readable } from 'node:stream';
import { ReadStream } from 'node:tty';
import { OperationError, quote, unlessAborted } from '../../base/index.ts';
import { isRpcError } from '../../net/method.ts';
import { BLOCK_BYTES } from '../../sdfs/blocks/methods.ts';
import { describeName, type AppendCondition, type FileAttributes } from '../../sdfs/methods.ts';
import { fileName } from '../../sdfs/names.ts';
import { openSource, streamSource, type LocalSource } from '../../sdfs/transfer/local-source.ts';
import { ProgressMeter, type Cluster, type WriteOptions } from '../../sdfs/transfer/transfer.ts';
import { OverwritePolicy, Upload } from '../../sdfs/transfer/upload.ts';

export interface PutResult {
  /** The normalized name. */
  name: string;
  sizeBytes: number;
}

/** The path of a file or a pipe, or a stream such as stdin. */
type PutInput = string | AsyncIterable<Uint8Array>;

export interface PutOptions extends WriteOptions {
  /** The expected size of a stream. With it, a short stream takes no more memory than it needs. */
  sizeBytes?: number | undefined;
  /** The attributes for a stream or a pipe. A regular file has its own. */
  attributes?: FileAttributes | undefined;
}

/** `replicas` counts only if the file is new. */
export interface AppendOptions extends Omit<PutOptions, 'force' | 'confirmOverwrite'> {
  /** Whether the file must exist, or must not, at the moment of the commit. By default a missing file is made. */
  expects?: AppendCondition | undefined;
}

interface WriteMode {
  appends?: { expects: AppendCondition | undefined };
  /** Nothing is committed if there are no bytes. */
  skipsEmpty?: boolean;
}

/** The file appears whole or not at all. */
export async function putFile(
  cluster: Cluster,
  from: PutInput,
  to: string,
  options: PutOptions = {},
): Promise<PutResult> {
  const name = fileName(to);
  const isTerminal = from instanceof ReadStream;
  return withSource(from, options, (source) =>
    options.force || source.sizeBytes !== undefined
      ? write(cluster, source, name, options, {})
      : writePipe(cluster, source, name, options, isTerminal),
  );
}

/**
 * The bytes appear together or not at all, and exactly once, whoever else appends. The result's size counts only them.
 */
export async function appendFile(
  cluster: Cluster,
  from: PutInput,
  to: string,
  { expects, ...options }: AppendOptions = {},
): Promise<PutResult> {
  const name = fileName(to);
  const existing = await cluster.call(describeName, { name }, { signal: options.signal });
  const replicas = existing?.kind === 'file' ? existing.replicas : options.replicas;
  return withSource(from, options, (source) =>
    write(cluster, source, name, { ...options, replicas, force: true }, { appends: { expects } }),
  );
}

async function withSource<Result>(
  from: PutInput,
  options: PutOptions,
  use: (source: LocalSource) => Promise<Result>,
): Promise<Result> {
  const source =
    typeof from === 'string'
      ? await unlessAborted(openSource(from), options.signal)
      : { ...streamSource(from), sizeBytes: options.sizeBytes };
  return use(source).finally(() => source.close());
}

function write(
  cluster: Cluster,
  source: LocalSource,
  name: string,
  options: PutOptions,
  { appends, skipsEmpty }: WriteMode,
): Promise<PutResult> {
  const plan = {
    names: [name],
    sizeBytes: source.sizeBytes ?? BLOCK_BYTES,
    overwritePolicy: new OverwritePolicy(options),
    meter: new ProgressMeter(options, source.sizeBytes, 1),
    appends,
  };
  const given = source.attributes ?? options.attributes;
  // A file that an append makes gets the input's mode, so that it stays private, but not the input's time.
  const attributes = given && appends ? { mode: given.mode } : given;
  return Upload.run(cluster, plan, options, async (upload) => {
    const file = await upload.sendFile(name, source);
    const sizeBytes = file.blocks.reduce((sum, block) => sum + block.sizeBytes, 0);
    if (sizeBytes > 0 || !skipsEmpty) await upload.finish([{ ...file, attributes }]);
    return { name, sizeBytes };
  });
}

function emptyInput(name: string): OperationError {
  const cause = `The input is empty, so ${quote(name)} was not replaced`;
  return new OperationError(
    `${cause}. Did the command before the pipe fail? To empty the file, pass --force.`,
  );
}

/** A pipe is empty when the command before it has failed, so an empty pipe may make a file but never replaces one. */
async function writePipe(
  cluster: Cluster,
  source: LocalSource,
  name: string,
  options: PutOptions,
  isTerminal: boolean,
): Promise<PutResult> {
  let isRead = false;
  const fill = (target: Buffer): Promise<number> => {
    isRead = true;
    return source.fill(target);
  };
  try {
    const stored = await write(cluster, { ...source, fill }, name, options, { skipsEmpty: true });
    if (stored.sizeBytes > 0) return stored;
  } catch (error) {
    if (isRead || isTerminal || !isRpcError(error, 'recently-written')) throw error;
    // If the pipe is empty, the user must hear that, and not just the advice to pass --force.
    const hasInput = (await unlessAborted(source.fill(Buffer.alloc(1)), options.signal)) > 0;
    throw hasInput ? error : emptyInput(name);
  }
  const nothing = streamSource(Readable.from([]));
  return write(
    cluster,
    nothing,
    name,
    { ...options, force: true },
    { appends: { expects: 'nothing' } },
  ).catch((error: unknown) => {
    throw isRpcError(error, 'name-taken') ? emptyInput(name) : error;
  });
}
