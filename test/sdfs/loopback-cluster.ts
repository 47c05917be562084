// SDFS on several nodes in this process, with real block stores and TLS over loopback. The log is an array
// that a test can hold back from a node, and the members' states are the test's to set.

import { randomBytes, randomUUID } from 'node:crypto';
import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { RpcError } from '../../src/net/method.ts';
import { RpcClient } from '../../src/net/rpc-client.ts';
import { Router, listen } from '../../src/net/rpc-server.ts';
import { deriveKeys, generateSecret } from '../../src/net/secret.ts';
import { runFsck } from '../../src/sdfs/batches.ts';
import { listBlocks, verifyBlocks, writeBlocks } from '../../src/sdfs/blocks/methods.ts';
import { SMALL_BLOCK_BYTES, makeRecord } from '../../src/sdfs/blocks/record.ts';
import { startRowThread } from '../../src/sdfs/blocks/rows.ts';
import { serveBlocks } from '../../src/sdfs/blocks/server.ts';
import * as sdfs from '../../src/sdfs/methods.ts';
import { startSdfs } from '../../src/sdfs/start.ts';
import { Namespace } from '../../src/sdfs/state/namespace.ts';
import { DEFAULT_TIMINGS } from '../../src/sdfs/timings.ts';
import { temporaryFolder } from '../support/folders.ts';
import { waitFor } from '../support/waiting.ts';

/** Large enough to be a file of its own. */
export const LARGE_BYTES = SMALL_BLOCK_BYTES + 1;
const keys = deriveKeys(generateSecret());

class LoopbackNode {
  folder = temporaryFolder();
  state = 'failed';
  isLeaving = false;
  isLagging = false;
  lines = [];
  masterCalls = [];

  constructor(cluster, id) {
    Object.assign(this, { cluster, id });
  }

  /** It replays the log from the beginning, as a real node does. */
  async start() {
    const router = new Router();
    const write = (line) => this.lines.push(line);
    const log = { info: write, warn: write, error: write };
    this.rpc = new RpcClient(keys);
    const rowPort = startRowThread();
    this.store = await serveBlocks({ folder: this.folder, rowPort, router, rpc: this.rpc, log });
    this.listener = await listen({ host: '127.0.0.1', port: 0, keys, router, id: () => this.id });
    this.address = `127.0.0.1:${this.listener.port}`;
    this.namespace = new Namespace();
    this.results = [];
    this.isCurrent = false;
    this.sdfs = startSdfs(this.#context(router, log), this.cluster.timings);
    this.state = 'alive';
    this.follow();
  }

  async stop() {
    if (this.state === 'failed') return;
    this.state = 'failed';
    await this.sdfs.stop();
    await this.listener.close();
    this.rpc.close();
    await this.store.close();
  }

  follow() {
    if (this.state === 'failed' || this.isLagging) return;
    this.applyUpTo(this.cluster.entries.length);
    this.isCurrent = true;
    this.onChange();
  }

  applyUpTo(count) {
    for (const { command, epoch } of this.cluster.entries.slice(this.results.length, count)) {
      this.results.push(
        this.namespace.apply(structuredClone(command), { epoch, index: this.results.length + 1 }),
      );
    }
  }

  call(method, request = {}) {
    return this.cluster.rpc.call(this, method, { requestId: randomUUID(), ...request });
  }

  async write(records) {
    const body = records.flatMap(({ table, data }) => [table, data]);
    const blocks = records.map(({ block }) => block);
    await (await this.cluster.rpc.open(this, writeBlocks, { blocks }, { body })).toArray();
  }

  async inventory() {
    const ids = [];
    for (
      let page = { next: undefined }, isFirst = true;
      isFirst || page.next !== undefined;
      isFirst = false
    ) {
      page = await this.call(listBlocks, { cursor: page.next });
      ids.push(...page.ids);
    }
    return ids.sort();
  }

  async hasSound(block) {
    const { missing, corrupt } = await this.call(verifyBlocks, { blocks: [block] });
    return missing.length + corrupt.length === 0;
  }

  pathOf({ id }) {
    return join(
      this.folder,
      readdirSync(this.folder, { recursive: true }).find((path) => path.endsWith(`/${id}`)),
    );
  }

  rot(block, offset = 1000) {
    const bytes = readFileSync(this.pathOf(block));
    bytes[offset] ^= 1;
    writeFileSync(this.pathOf(block), bytes);
  }

  logged(pattern) {
    return this.lines.filter((line) => pattern.test(line));
  }

  #context(router, log) {
    const { cluster, id, address, namespace, rpc } = this;
    const isMaster = () => cluster.master === this;
    const noMaster = () => new RpcError('no-master', 'There is no master.');
    const callMaster = async (method, request) => {
      this.masterCalls.push(method.name);
      if (!cluster.master) throw noMaster();
      return rpc.call(cluster.master, method, request);
    };
    const confirmMaster = async () => {
      if (!isMaster()) throw noMaster();
    };
    return {
      ...{ namespace, rpc, log, callMaster, confirmMaster },
      leadingTerm: () => (isMaster() ? 1 : undefined),
      self: { id, address },
      local: { id, address },
      members: () => cluster.nodes,
      isCurrent: () => this.isCurrent,
      commit: (command, requestId) =>
        confirmMaster().then(() => this.results[cluster.append(command, requestId)]),
      handle: (method, handler) => router.handle(method, handler),
      handleOnMaster: (method, handler) =>
        router.handle(method, (request, context) =>
          isMaster() ? handler(request, context) : callMaster(method, request),
        ),
      onChange: (listener) => (this.onChange = listener),
    };
  }
}

class LoopbackCluster {
  nodes = [];
  entries = [];
  epoch = 1;
  master;
  rpc = new RpcClient(keys);

  constructor(timings) {
    this.timings = {
      ...DEFAULT_TIMINGS,
      scrubRestMs: 3_600_000,
      leaseMs: 3_600_000,
      compactEveryMs: 3_600_000,
      ...timings,
    };
  }

  async add() {
    const node = new LoopbackNode(this, `node-${randomUUID().slice(0, 4)}-${this.nodes.length}`);
    await node.start();
    onTestFinished(() => node.stop());
    this.nodes.push(node);
    return node;
  }

  elect(node) {
    this.master = node;
    for (const each of this.nodes) each.follow();
  }

  /** Gives the entry's place in the log. */
  append(command, requestId) {
    const earlier = requestId ? this.entries.findIndex((entry) => entry.requestId === requestId) : -1;
    if (earlier !== -1) return earlier;
    this.entries.push({ command, requestId, epoch: this.epoch });
    for (const node of this.nodes) node.follow();
    return this.entries.length - 1;
  }

  holdersOf({ id }) {
    return this.nodes.filter((node) => this.master.namespace.blocks.holds(node.id, id));
  }

  /** Writes a block for each file, and gives the request that would commit them. */
  async upload(names, { via = this.master, on = undefined, sizeBytes = LARGE_BYTES, ...options } = {}) {
    const begun = await via.call(sdfs.beginUpload, { names: [], sizesBytes: [sizeBytes], ...options });
    const { uploadId, rankings, replicaCount } = begun;
    const holderIds = (on ?? rankings[0].slice(0, replicaCount)).map(({ id }) => id);
    const records = names.map((_, n) => makeRecord(`${uploadId}-${n}`, randomBytes(sizeBytes)));
    for (const node of this.nodes.filter(({ id }) => holderIds.includes(id))) await node.write(records);
    const files = names.map((name, n) => ({
      name,
      digest: 'd',
      blocks: [{ ...records[n].block, holderIds }],
    }));
    const request = { uploadId, files, isLast: true, force: options.force };
    return { request, block: records[0].block, blocks: records.map(({ block }) => block) };
  }

  async put(names, options = {}) {
    const upload = await this.upload([names].flat(), options);
    await (options.via ?? this.master).call(sdfs.commitFiles, upload.request);
    return upload;
  }

  fsck() {
    return runFsck((from) => this.master.call(sdfs.fsckPage, { from }));
  }
}

/** Resolves once the node has compared its disk with the log, and deleted what it could. */
export async function settled(cluster, node) {
  const { request, block } = await cluster.upload(['marker'], { on: [node], sizeBytes: 1 });
  await cluster.master.call(sdfs.endUpload, request);
  await waitFor(async () => !(await node.hasSound(block)));
}

/** The first node is master. */
export async function startLoopbackCluster(nodeCount, timings = {}) {
  const cluster = new LoopbackCluster(timings);
  onTestFinished(() => cluster.rpc.close());
  for (let count = 0; count < nodeCount; count++) await cluster.add();
  cluster.elect(cluster.nodes[0]);
  return cluster;
}
