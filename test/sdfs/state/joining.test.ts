// What a join does to the namespace, and which runs the planner chooses.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { usageOf } from '../../../src/sdfs/block-event-log.ts';
import { BLOCK_BYTES } from '../../../src/sdfs/blocks/methods.ts';
import { runsOf, targetsFor } from '../../../src/sdfs/master/compaction.ts';
import { fileIdOf } from '../../../src/sdfs/state/block-table.ts';
import { DrivenNamespace, NODES, quorumOf } from './driven-namespace.ts';

const origin = { by: 'ann', atMs: 5 };

/** It knows what each block holds: the ids of the appended blocks that went into it. */
class Store extends DrivenNamespace {
  contents = new Map<string, string[]>();

  append(name, count, holderIds = NODES) {
    const uploadId = this.begin();
    const blocks = Array.from({ length: count }, () => this.block(uploadId, holderIds, 10));
    for (const { id } of blocks) this.contents.set(id, [id]);
    const file = { name, digest: 'd', blocks };
    const quorum = quorumOf(holderIds);
    this.apply({ type: 'sdfs.append', uploadId, file, quorum, isLast: true, nowMs: ++this.nowMs });
  }

  /** Gives the command, as the master has it once the nodes have written the block. */
  prepare(run, { holderIds = NODES, liveIds = NODES } = {}) {
    const uploadId = this.begin();
    const block = this.block(uploadId, holderIds, usageOf(run).sizeBytes);
    this.contents.set(block.id, this.contentOf({ blocks: run }));
    const ends = { firstId: run[0].id, lastId: run.at(-1).id };
    return { type: 'sdfs.join', uploadId, ...ends, block, quorum: quorumOf(liveIds, NODES) };
  }

  compact(name) {
    for (const run of runsOf(this.file(name).blocks)) expect(this.apply(this.prepare(run))).toEqual({});
  }

  reclaim() {
    this.apply({ type: 'sdfs.reclaim', fileIds: [...this.namespace.retired.keys()] });
  }

  copy(from, to) {
    return this.apply({ type: 'sdfs.copy', from, to, force: true, origin });
  }

  file(name) {
    return this.namespace.files.get(name);
  }

  sizesOf(name) {
    return this.file(name).blocks.map(({ sizeBytes }) => sizeBytes);
  }

  contentOf({ blocks }) {
    return blocks.flatMap(({ id }) => this.contents.get(id));
  }

  kept() {
    const { files, trash } = this.namespace;
    return [...files.all(), ...trash.oldestFirst().map(({ file }) => file)];
  }

  /** All that a user or a job can learn of the files and their old versions. */
  seen() {
    return this.kept().map((file) => {
      const { blocks: _blocks, ...fields } = file;
      return { ...fields, id: fileIdOf(file), content: this.contentOf(file) };
    });
  }
}

test('a join changes only the blocks, and the old ones stay until they are reclaimed', () => {
  const store = new Store();
  store.put('log');
  store.apply({ type: 'sdfs.delete', names: ['log'], origin });
  store.append('log', 20);
  store.apply({ type: 'sdfs.set-attributes', name: 'log', attributes: { mode: 0o600, mtimeMs: 7 } });
  const [before, id] = [store.seen(), fileIdOf(store.file('log'))];
  store.changes.length = 0;
  store.compact('log');
  expect(store.sizesOf('log')).toEqual([200]);
  expect(store.seen()).toEqual(before);
  expect(store.changes.map(({ kind }) => kind)).toEqual(['upload-begun', 'retired', 'upload-ended']);
  store.reclaim();
  expect(store.freed()).toHaveLength(20);
  store.restore(store.namespace.snapshot());
  store.append('log', 1);
  expect(store.namespace.blocks.fileOf(id)).toMatchObject({ name: 'log', sizeBytes: 210, version: 2 });
});

test('copies and old versions go on sharing, and a run ends where they part', () => {
  const store = new Store();
  store.append('log', 10);
  store.copy('log', 'copy');
  store.copy('log', 'deleted');
  store.apply({ type: 'sdfs.delete', names: ['deleted'], origin });
  store.append('log', 30);
  expect(store.apply(store.prepare(store.file('log').blocks))).toMatchObject({ refusal: 'not-found' });
  store.compact('log');
  store.reclaim();
  expect(store.kept().map(({ blocks }) => blocks.length)).toEqual([1, 2, 1]);
  expect(store.namespace.blocks.usageOf('a')).toEqual({ blockCount: 2, sizeBytes: 400 });
  const copy = store.file('copy');
  store.apply({ type: 'sdfs.copy', from: 'deleted', version: 1, to: 'copy', force: true, origin });
  expect(store.file('copy')).toBe(copy);
});

test('a join that would leave any byte on fewer live nodes is refused', () => {
  const store = new Store();
  store.append('log', 8, ['a', 'b']);
  store.append('log', 1, ['b', 'c', 'd']);
  const { blocks } = store.file('log');
  expect(targetsFor(store.namespace.blocks, blocks, ['a', 'b'])).toEqual([]);
  for (const options of [{ holderIds: ['a', 'b'] }, { liveIds: ['a', 'b'] }])
    expect(store.apply(store.prepare(blocks, options))).toMatchObject({ refusal: 'too-few-replicas' });
  expect(store.apply(store.prepare(blocks, { holderIds: ['a', 'b', 'c'] }))).toEqual({});
  expect(store.file('log').blocks[0].group).toMatchObject({ replicas: 4, holderIds: ['a', 'b', 'c'] });
});

test('the files to look at are known without a search, also from a snapshot and once a copy is gone', () => {
  const store = new Store();
  const names = () => [...store.namespace.blocks.compactionCandidates].map(({ name }) => name);
  store.append('short', 7);
  store.append('log', 4);
  store.copy('log', 'copy');
  store.append('log', 4);
  expect(names()).toEqual(['log']);
  store.restore(store.namespace.snapshot());
  expect(names()).toEqual(['log']);
  store.namespace.blocks.compactionCandidates.clear();
  store.apply({ type: 'sdfs.delete', names: ['copy'] });
  store.reclaim();
  expect(names()).toEqual(['log']);
  store.apply({ type: 'sdfs.delete', names: ['log'] });
  store.reclaim();
  expect(names()).toEqual([]);
});

test('whatever happens between a plan and its join, no content changes and no block leaks', async () => {
  const name = fc.constantFrom('a', 'b', 'c');
  const kinds = ['append', 'append', 'plan', 'plan', 'join', 'join', 'copy', 'rename', 'delete', 'purge'];
  const kind = fc.constantFrom(...kinds, 'restore', 'replicas', 'reclaim', 'restart');
  const steps = fc.array(fc.tuple(kind, name, name, fc.integer({ min: 1, max: 20 })), {
    minLength: 60,
    maxLength: 80,
  });
  let joinedCount = 0;
  const check = (list) => {
    const store = new Store();
    const planned = [];
    const join = () => {
      const before = store.seen();
      const snapshots = { late: store.namespace.snapshot(), early: [...store.namespace.snapshot()] };
      const twin = new DrivenNamespace();
      twin.restore(snapshots.early);
      twin.index = store.index;
      const command = planned.shift();
      if (!store.apply(command).refusal) joinedCount++;
      twin.apply(command);
      expect(store.seen()).toEqual(before);
      expect([...snapshots.late]).toEqual(snapshots.early);
      expect([...twin.namespace.snapshot()]).toEqual([...store.namespace.snapshot()]);
    };
    for (const [action, from, to, count] of list) {
      ({
        append: () => store.append(from, count),
        plan: () => planned.push(...runsOf(store.file(from)?.blocks ?? []).map((run) => store.prepare(run))),
        join: () => planned.length > 0 && join(),
        copy: () => store.copy(from, to),
        rename: () => store.apply({ type: 'sdfs.rename', from, to, force: true, origin }),
        delete: () => store.apply({ type: 'sdfs.delete', names: [from], origin }),
        purge: () => store.apply({ type: 'sdfs.delete', names: [from], origin, purge: true }),
        restore: () => store.apply({ type: 'sdfs.restore', name: from, force: true, maxCount: 9, origin }),
        replicas: () => store.apply({ type: 'sdfs.set-replicas', name: from, replicas: count }),
        reclaim: () => store.reclaim(),
        restart: () => store.restore(store.namespace.snapshot()),
      })[action]();
    }
    store.reclaim();
    const { blocks } = store.namespace;
    const used = [...new Set(store.kept().flatMap((file) => file.blocks))];
    expect(used.filter((block) => blocks.get(block.id) !== block)).toEqual([]);
    expect(blocks.usageOf('a')).toEqual(usageOf(used));
    const content = store.contentOf({ blocks: used });
    expect(new Set(content).size).toBe(content.length);
    for (const file of store.kept()) expect(blocks.fileOf(fileIdOf(file))).toBe(file);
  };
  await fc.assert(fc.property(steps, check), { seed: 1, numRuns: 100 });
  expect(joinedCount).toBeGreaterThan(100);
});

test.each([
  ['lines of one length', () => 100],
  ['lines of many lengths', (at) => 1 + ((at * 7919) % 5000)],
  ['rare large pieces', (at) => (at % 500 === 0 ? MIB : 50)],
])('a file that is compacted after every append stays short, and is rewritten little: %s', (_, sizeAt) => {
  let blocks = [];
  let rewrittenBytes = 0;
  let mostBlocks = 0;
  for (let at = 0; at < 20_000; at++) {
    blocks.push({ sizeBytes: sizeAt(at) });
    for (const run of runsOf(blocks)) {
      const { sizeBytes } = usageOf(run);
      expect(sizeBytes).toBeLessThanOrEqual(BLOCK_BYTES);
      blocks = blocks.toSpliced(blocks.indexOf(run[0]), run.length, { sizeBytes });
      rewrittenBytes += sizeBytes;
    }
    mostBlocks = Math.max(mostBlocks, blocks.length);
  }
  expect(mostBlocks).toBeLessThan(70);
  expect(rewrittenBytes / usageOf(blocks).sizeBytes).toBeLessThan(8);
});
