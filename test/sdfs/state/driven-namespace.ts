// A namespace with a log position and a clock of its own, and short ways to write to it.

import { Namespace } from '../../../src/sdfs/state/namespace.ts';

export const NODES = ['a', 'b', 'c', 'd'];
export const quorumOf = (liveIds, stayingIds = liveIds) => ({ liveIds, stayingIds });

export class DrivenNamespace {
  namespace = new Namespace();
  changes = [];
  epoch = 1;
  index = 0;
  nowMs = 1_000_000;
  #blockCount = 0;

  constructor() {
    this.namespace.observe((change) => this.changes.push(change));
  }

  /** Commands and results cross the log as JSON. */
  apply(command) {
    const position = { epoch: this.epoch, index: ++this.index };
    return JSON.parse(JSON.stringify(this.namespace.apply(JSON.parse(JSON.stringify(command)), position)));
  }

  restore(chunks) {
    const { add, finish } = this.namespace.startRestore();
    for (const chunk of chunks) add(chunk);
    finish();
  }

  tryBegin({ names = [], replicas = 4, force = false } = {}) {
    return this.apply({
      type: 'sdfs.begin',
      tag: `t${this.index}`,
      replicas,
      names,
      force,
      nowMs: this.nowMs,
    });
  }

  begin(options) {
    return this.tryBegin(options).uploadId;
  }

  block(uploadId, holderIds = NODES, sizeBytes = 100) {
    return { id: `${uploadId}-${this.#blockCount++}`, sizeBytes, checksum: 7, holderIds };
  }

  commit(uploadId, files, { force = false, isLast = true, quorum = quorumOf(NODES) } = {}) {
    const written = Object.entries(files).map(([name, blocks]) => ({ name, digest: `of ${name}`, blocks }));
    return this.apply({
      type: 'sdfs.commit',
      uploadId,
      files: written,
      quorum,
      force,
      isLast,
      nowMs: this.nowMs,
    });
  }

  /** A file of one block. */
  put(name, { holderIds = NODES, replicas = 4, sizeBytes = 100, force = false } = {}) {
    const uploadId = this.begin({ replicas });
    const block = this.block(uploadId, holderIds, sizeBytes);
    const result = this.commit(uploadId, { [name]: [block] }, { force, quorum: quorumOf(holderIds) });
    return { ...result, blockId: block.id };
  }

  report(nodeId, report) {
    return this.apply({
      type: 'sdfs.replicas',
      nodeId,
      soundIds: [],
      missingIds: [],
      corruptIds: [],
      ...report,
    });
  }

  names() {
    return this.namespace.files.all().map(({ name }) => name);
  }

  holdersOf(blockId) {
    return this.namespace.blocks.get(blockId)?.group.holderIds;
  }

  freed() {
    return this.changes
      .filter(({ kind }) => kind === 'freed')
      .map(({ blockId, nodeIds }) => [blockId, nodeIds]);
  }
}
