// SDFS in this process, for testing transfers: real block stores, sockets and master's duties. Only the log
// and failure detection are replaced: the nodes share one namespace, and the test says who has failed.

import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { contacts } from '../../src/client/cluster-methods.ts';
import { connect, type Connection } from '../../src/client/connection.ts';
import { readFile } from '../../src/client/files/get-file.ts';
import { putFile } from '../../src/client/files/put-file.ts';
import type { Method } from '../../src/net/method.ts';
import type { SdfsContext, SdfsMember } from '../../src/sdfs/context.ts';
import * as sdfs from '../../src/sdfs/methods.ts';
import { startSdfs } from '../../src/sdfs/start.ts';
import type { SdfsCommand, SdfsResult } from '../../src/sdfs/state/commands.ts';
import { Namespace } from '../../src/sdfs/state/namespace.ts';
import { DEFAULT_TIMINGS, type Timings } from '../../src/sdfs/timings.ts';
import type { WriteOptions } from '../../src/sdfs/transfer/transfer.ts';
import { keys, startHolders, type TestHolder } from '../sdfs/blocks/holders.ts';

export class FileStore {
  readonly namespace = new Namespace();
  readonly nodes: TestHolder[];
  /** The connection goes to the first node, which is the master. */
  readonly cluster: Connection;
  readonly #states = new Map<string, SdfsMember['state']>();
  readonly #listeners: (() => void)[] = [];
  #index = 0;

  constructor(nodes: TestHolder[], timings: Timings) {
    this.nodes = nodes;
    const members = nodes.map(({ holder }) => ({ address: holder.address, isAlive: true, joinedMs: 0 }));
    for (const { id: nodeId, others } of nodes)
      others.handle(contacts, () => ({ clusterId: 'store', epoch: 1, nodeId, members }));
    this.cluster = connect({ address: nodes[0].holder.address, keys });
    const running = nodes.map((node) => startSdfs(this.#hostFor(node), timings));
    onTestFinished(async () => {
      this.cluster.close();
      await Promise.all(running.map((each) => each.stop()));
    });
  }

  setState(node: TestHolder, state: SdfsMember['state']): void {
    this.#states.set(node.id, state);
    this.#changed();
  }

  put(name: string, content: string | Buffer, options?: WriteOptions) {
    return putFile(this.cluster, Readable.from([Buffer.from(content)]), name, options);
  }

  async read(name: string): Promise<Buffer> {
    return buffer((await readFile(this.cluster, name)).bytes);
  }

  names(): string[] {
    return this.namespace.files.all().map(({ name }) => name);
  }

  async blocksOf(name: string): Promise<sdfs.LocatedBlock[]> {
    return (await this.cluster.call(sdfs.lookupFile, { name })).blocks;
  }

  async holderIds(name: string): Promise<string[][]> {
    return (await this.blocksOf(name)).map(({ holders }) => holders.map(({ id }) => id).sort());
  }

  async replicaCount(): Promise<number> {
    return (await Promise.all(this.nodes.map((node) => node.ids()))).flat().length;
  }

  /** Applies the command as if the Raft log had committed it. */
  apply(command: SdfsCommand): SdfsResult {
    const result = this.namespace.apply(command, { epoch: 1, index: ++this.#index });
    this.#changed();
    return result;
  }

  #changed(): void {
    for (const listener of this.#listeners) listener();
  }

  #hostFor(node: TestHolder): SdfsContext {
    const [master] = this.nodes;
    const callMaster = <Request, Response>(method: Method<Request, Response>, request: Request) =>
      node.rpc.call(master.holder, method, request);
    return {
      namespace: this.namespace,
      get self() {
        return node.holder;
      },
      get local() {
        return node.holder;
      },
      rpc: node.rpc,
      log: node.log,
      members: () =>
        this.nodes.map(({ id, holder }) => ({
          ...holder,
          state: this.#states.get(id) ?? 'alive',
          isLeaving: false,
        })),
      leadingTerm: () => (node === master ? 1 : undefined),
      isCurrent: () => true,
      commit: async (command) => this.apply(command),
      confirmMaster: async () => undefined,
      handle: (method, handler) => node.others.handle(method, handler),
      handleOnMaster: (method, handler) =>
        node.others.handle(method, node === master ? handler : (request) => callMaster(method, request)),
      callMaster,
      onChange: (listener) => void this.#listeners.push(listener),
    };
  }
}

export async function startFileStore(nodeCount: number, timings: Partial<Timings> = {}): Promise<FileStore> {
  return new FileStore(await startHolders(nodeCount), {
    ...DEFAULT_TIMINGS,
    compactEveryMs: 3_600_000,
    ...timings,
  });
}
