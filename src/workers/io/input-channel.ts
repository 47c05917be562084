// How a task on a node reads its input. Its paths are locators, which are names for data in the cluster. The task asks
// its node where a position of a locator is, and blocks until the node replies with extents. An extent is a stretch of
// a file on this disk: one of the node's replicas, or a copy that it has fetched. The task reads those files itself, so
// only requests and replies cross between threads and processes, and no records do.

import { closeSync, openSync } from 'node:fs';
import { receiveMessageOnPort, type MessagePort } from 'node:worker_threads';
import { crc32 } from 'node:zlib';
import { causeOf } from '../../base/index.ts';
import { readAt } from '../files.ts';
import { HEARTBEAT_INTERVAL_MS } from '../limits.ts';
import { TaskError, type TaskFailure } from '../task.ts';

/** A locator that ends in `+N` stands for the bytes from N on of the locator before it. Small files share objects so. */
export function locatorAt(locator: string, offset: number): string {
  return offset === 0 ? locator : `${locator}+${offset}`;
}

/** Requests and extents name only the `base`, so one extent serves all the files in it. */
export function baseOf(locator: string): { base: string; offset: number } {
  const plus = locator.lastIndexOf('+');
  if (plus < 0) return { base: locator, offset: 0 };
  return { base: locator.slice(0, plus), offset: Number(locator.slice(plus + 1)) };
}

export interface Extent {
  locator: string;
  start: number;
  end: number;
  /** The byte at `start` is at `offset` in this file. */
  path: string;
  offset: number;
  /** If the bytes are not verified yet: the CRC-32 of each chunk, counted from `start`. */
  checks?: { chunkBytes: number; checksums: number[] };
}

export interface InputRequest {
  locator: string;
  position: number;
  /** Where the read that needs the position ends. */
  end?: number;
  /** The index of the piece that is being read. */
  piece?: number;
  /** The file of an earlier extent, which turned out to be missing or damaged. */
  faultyPath?: string;
}

/** The extents of a reply replace those of all earlier replies. */
export type InputReply = { extents: Extent[] } | { failure: TaskFailure };

export type RequestInput = (request: InputRequest) => InputReply;

/** The node posts its reply on `port`. Then it stores 1 in `replyFlag` and notifies, which wakes the task's thread. */
export interface InputChannel {
  port: MessagePort;
  replyFlag: Int32Array;
}

/** Blocks this thread until the node replies. `onWait` is called meanwhile, and may throw to give up. */
export function requestOverChannel(
  channel: InputChannel,
  request: InputRequest,
  onWait: () => void,
): InputReply {
  channel.port.postMessage(request);
  for (;;) {
    Atomics.store(channel.replyFlag, 0, 0);
    const reply = receiveMessageOnPort(channel.port);
    if (reply !== undefined) return reply.message as InputReply;
    Atomics.wait(channel.replyFlag, 0, 0, HEARTBEAT_INTERVAL_MS);
    onWait();
  }
}

/** Reads locators through the extents that the node gives. If an extent's file is faulty, it asks for another. */
export class LocatorReader {
  readonly #requestInput: RequestInput;
  #extents = new Map<string, Extent[]>();
  #openFile: { path: string; descriptor: number } | undefined;
  #chunk: Buffer = Buffer.alloc(0);
  /** Which verified chunk `#chunk` holds. Many small files lie in one, and each would otherwise verify it again. */
  #chunkPlace: { extent: Extent; index: number } | undefined;

  constructor(requestInput: RequestInput) {
    this.#requestInput = requestInput;
  }

  /** Fills all of `target`, with verified bytes. */
  read(path: string, target: Uint8Array, start: number, piece: number | undefined): void {
    const { base: locator, offset } = baseOf(path);
    const position = offset + start;
    let faultyPath: string | undefined;
    for (let filled = 0; filled < target.length;) {
      const at = position + filled;
      const known = faultyPath === undefined ? this.#find(locator, at) : undefined;
      const extent =
        known ?? this.#ask({ locator, position: at, end: position + target.length, piece, faultyPath });
      try {
        filled += this.#readFrom(extent, target.subarray(filled, extent.end - position), at - extent.start);
        faultyPath = undefined;
      } catch (error) {
        if (extent.path === faultyPath)
          throw new TaskError('retry', `Cannot read ${extent.path}: ${causeOf(error)}.`, {
            badInput: locator,
          });
        faultyPath = extent.path;
      }
    }
  }

  forget(): void {
    this.close();
    this.#extents.clear();
  }

  close(): void {
    if (this.#openFile !== undefined) closeSync(this.#openFile.descriptor);
    this.#openFile = undefined;
  }

  #find(locator: string, position: number): Extent | undefined {
    return this.#extents.get(locator)?.find(({ start, end }) => start <= position && position < end);
  }

  #ask(request: InputRequest): Extent {
    const reply = this.#requestInput(request);
    if ('failure' in reply) throw new TaskError(reply.failure.remedy, reply.failure.message, reply.failure);
    this.#extents = Map.groupBy(reply.extents, ({ locator }) => locator);
    const extent = this.#find(request.locator, request.position);
    if (extent === undefined) throw new Error(`${request.locator} has no byte ${request.position}`);
    return extent;
  }

  /** Returns how much of `target` it filled, from `from` bytes into the extent. */
  #readFrom(extent: Extent, target: Uint8Array, from: number): number {
    if (extent.checks === undefined) return this.#fill(extent, target, from);
    const { chunkBytes, checksums } = extent.checks;
    const index = Math.floor(from / chunkBytes);
    const skippedBytes = from - index * chunkBytes;
    const length = Math.min(chunkBytes, extent.end - extent.start - index * chunkBytes);
    const load = (chunk: Uint8Array): void => {
      this.#fill(extent, chunk, index * chunkBytes);
      if (crc32(chunk) !== checksums[index]) throw new Error('it fails its checksum');
    };
    if (skippedBytes === 0 && target.length >= length) {
      load(target.subarray(0, length));
      return length;
    }
    if (this.#chunkPlace?.extent !== extent || this.#chunkPlace.index !== index) {
      this.#chunkPlace = undefined;
      if (this.#chunk.length < length) this.#chunk = Buffer.allocUnsafe(chunkBytes);
      load(this.#chunk.subarray(0, length));
      this.#chunkPlace = { extent, index };
    }
    return this.#chunk.copy(target, 0, skippedBytes, length);
  }

  #fill({ path, offset }: Extent, target: Uint8Array, from: number): number {
    if (this.#openFile?.path !== path) {
      this.close();
      this.#openFile = { path, descriptor: openSync(path, 'r') };
    }
    if (readAt(this.#openFile.descriptor, target, offset + from) < target.length)
      throw new Error('it is cut short');
    return target.length;
  }
}
