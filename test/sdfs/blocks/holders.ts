// Real block stores on loopback sockets, in this process, with ways to damage and disturb them.

import { createCipheriv, createHash } from 'node:crypto';
import { existsSync, globSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import type { Method } from '../../../src/net/method.ts';
import { RpcClient } from '../../../src/net/rpc-client.ts';
import { Router, listen, type Listener, type StreamReply } from '../../../src/net/rpc-server.ts';
import { deriveKeys, generateSecret } from '../../../src/net/secret.ts';
import * as blocks from '../../../src/sdfs/blocks/methods.ts';
import { ReplicaReader } from '../../../src/sdfs/blocks/reading.ts';
import { makeRecord, type BlockRecord } from '../../../src/sdfs/blocks/record.ts';
import { startRowThread } from '../../../src/sdfs/blocks/rows.ts';
import { serveBlocks, type BlockServer } from '../../../src/sdfs/blocks/server.ts';
import { temporaryFolder } from '../../support/folders.ts';

export const keys = deriveKeys(generateSecret());

/** The same bytes for the same seed, with no pattern in them. */
export function bytesOf(seed: string, length: number): Buffer {
  const key = createHash('md5').update(seed).digest();
  return createCipheriv('aes-128-ctr', key, Buffer.alloc(16)).update(Buffer.alloc(length));
}

export function recordOf(id: string, length: number): BlockRecord {
  return makeRecord(id, bytesOf(id, length));
}

export function flipByte(path: string, position: number): void {
  const bytes = readFileSync(path);
  bytes[position < 0 ? bytes.length + position : position]! ^= 1;
  writeFileSync(path, bytes);
}

export function diskBytes(folder: string): number {
  const sizes = globSync('**', { cwd: folder }).map((name) => statSync(join(folder, name)));
  return sizes.reduce((sum, stats) => sum + (stats.isFile() ? stats.size : 0), 0);
}

/** Stands between a stream's caller and the store, which `pass` reaches. */
type Disturbance = (name: string, body: Readable, pass: () => Promise<StreamReply>) => Promise<StreamReply>;

export class TestHolder {
  readonly id: string;
  readonly folder = temporaryFolder();
  readonly rpc = new RpcClient(keys);
  readonly logged: string[] = [];
  readonly log = { info: () => undefined, warn: this.#note.bind(this), error: this.#note.bind(this) };
  /** Takes the calls that the store does not know. */
  readonly others = new Router();
  /** The names of the streams that were opened. */
  readonly streams: string[] = [];
  disturbance: Disturbance | undefined;
  port = 0;
  #running: { listener: Listener; server: BlockServer } | undefined;

  constructor(id: string) {
    this.id = id;
    onTestFinished(() => this.stop().then(() => this.rpc.close()));
  }

  get holder(): blocks.Holder {
    return { id: this.id, address: `127.0.0.1:${this.port}` };
  }

  /** Each start takes a new port, since another test may have been given the old one. */
  async start(reserveBytes = 0): Promise<this> {
    const router = new Router(this.others.dispatch);
    const dispatchStream = router.dispatchStream.bind(router);
    router.dispatchStream = (name, json, body, context) => {
      this.streams.push(name);
      const pass = () => dispatchStream(name, json, body, context);
      return this.disturbance?.(name, body, pass) ?? pass();
    };
    const { folder, rpc, log } = this;
    const rowPort = startRowThread();
    const server = await serveBlocks({ folder, rowPort, router, rpc, log, reserveBytes });
    const listener = await listen({ host: '127.0.0.1', port: 0, keys, router, id: () => this.id });
    this.port = listener.port;
    this.#running = { listener, server };
    return this;
  }

  async stop(): Promise<void> {
    const running = this.#running;
    this.#running = undefined;
    await running?.listener.close();
    await running?.server.close();
  }

  async restart(reserveBytes?: number): Promise<void> {
    await this.stop();
    await this.start(reserveBytes);
  }

  /** From now on no block fits above the reserve. */
  fillUp(): Promise<void> {
    return this.restart(Number.MAX_SAFE_INTEGER);
  }

  call<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response> {
    return this.rpc.call(this.holder, method, request);
  }

  /** Whether writes go through the page cache. */
  isSoonRead = false;

  async write(...records: BlockRecord[]): Promise<void> {
    const body = records.flatMap(({ table, data }) => [table, data]);
    const request = { blocks: records.map(({ block }) => block), isSoonRead: this.isSoonRead };
    await buffer(await this.rpc.open(this.holder, blocks.writeBlocks, request, { body }));
  }

  read(block: blocks.BlockRef, start = 0, end = block.sizeBytes): Promise<Buffer> {
    const reader = new ReplicaReader({ rpc: this.rpc, onDamage: () => undefined });
    return buffer(reader.read({ block, start, end }, [this.holder]));
  }

  verify(...records: BlockRecord[]): Promise<blocks.VerifyResult> {
    return this.call(blocks.verifyBlocks, { blocks: records.map(({ block }) => block) });
  }

  async ids(): Promise<string[]> {
    let page = await this.call(blocks.listBlocks, {});
    const { ids } = page;
    while (page.next) ids.push(...(page = await this.call(blocks.listBlocks, { cursor: page.next })).ids);
    return ids.sort();
  }

  /** Only a large block has a file of its own. */
  pathOf(id: string): string {
    const path = join(this.folder, globSync(`files/*/${id}`, { cwd: this.folder })[0] ?? 'none');
    if (!existsSync(path)) throw new Error(`${this.id} has no file for ${id}.`);
    return path;
  }

  /** Changes a byte of a small block where it lies in the database. */
  async rotRow(data: Buffer): Promise<void> {
    await this.stop();
    const path = join(this.folder, 'rows.sqlite');
    const position = readFileSync(path).indexOf(data.subarray(0, 16));
    if (position === -1) throw new Error(`${this.id} has no such row.`);
    flipByte(path, position);
    await this.start();
  }

  #note(message: string): void {
    this.logged.push(message);
  }
}

export function startHolders(count: number): Promise<TestHolder[]> {
  return Promise.all(Array.from({ length: count }, (_, index) => new TestHolder(`n${index}`).start()));
}

export const never = (): Promise<never> => new Promise(() => undefined);

/** A reply that gets as far as `limitBytes`, and then does what `end` does. */
export function cutReply(limitBytes: number, end: () => Promise<never>): Disturbance {
  return async (_name, _body, pass) => {
    const reply = (await pass()) as AsyncIterable<Buffer>;
    return (async function* () {
      let sentBytes = 0;
      for await (const part of reply) {
        yield part.subarray(0, limitBytes - sentBytes);
        if ((sentBytes += part.length) >= limitBytes) break;
      }
      if (sentBytes >= limitBytes) await end();
    })();
  };
}
