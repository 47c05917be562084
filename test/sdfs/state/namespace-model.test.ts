// Random commands go to the namespace and to a plain model that scans everything.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Namespace } from '../../../src/sdfs/state/namespace.ts';
import { DrivenNamespace, NODES, quorumOf } from './driven-namespace.ts';

const byBytes = (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b));
const isIn = (name, folder) => name.startsWith(`${folder}/`);

class Model {
  files = new Map();
  retired = [];
  uploads = new Map();

  blocks() {
    return [...this.files.values(), ...this.retired, ...this.uploads.values()].flatMap(
      ({ blocks }) => blocks,
    );
  }

  clashes(name, others = [...this.files.keys()]) {
    return others.some((other) => isIn(other, name) || isIn(name, other));
  }

  remove(name) {
    if (this.files.get(name)?.blocks.length) this.retired.push(this.files.get(name));
    this.files.delete(name);
  }

  commit(uploadId, files, force, nowMs) {
    const upload = this.uploads.get(uploadId);
    const names = Object.keys(files);
    if (!upload) return 'upload-expired';
    if (names.some((name) => this.clashes(name) || this.clashes(name, names))) return 'name-taken';
    if (!force && names.some((name) => nowMs - this.files.get(name)?.modifiedMs < 60_000))
      return 'recently-written';
    for (const name of names) {
      this.remove(name);
      const blocks = [...upload.blocks.splice(0), ...structuredClone(files[name])];
      this.files.set(name, { blocks, modifiedMs: nowMs, digest: `of ${name}` });
    }
    return undefined;
  }

  rename(from, to, force) {
    const names = [...this.files.keys()].filter((name) => name === from || isIn(name, from));
    if (names.length === 0) return 'not-found';
    if (from === to) return undefined;
    if (isIn(to, from) || this.clashes(to)) return 'name-taken';
    if (this.files.has(to) && !(force && this.files.has(from))) return 'name-taken';
    this.remove(to);
    for (const name of names) {
      this.files.set(to + name.slice(from.length), this.files.get(name));
      this.files.delete(name);
    }
    return undefined;
  }
}

const name = fc
  .array(fc.constantFrom('a', 'a-', 'a0', '😀', '\uffee'), { minLength: 1, maxLength: 2 })
  .map((parts) => parts.join('/'));
const step = fc.record({
  kind: fc.constantFrom(
    ...['begin', 'stage', 'commit', 'commit', 'commit', 'end', 'delete', 'deletedir', 'rename', 'rename'],
    ...['reclaim', 'gain', 'lose', 'forget', 'wait', 'snapshot'],
  ),
  names: fc.uniqueArray(name, { minLength: 1, maxLength: 2 }),
  other: name,
  pick: fc.nat(1000),
  flag: fc.boolean(),
  holderIds: fc.subarray(NODES, { minLength: 1 }),
});

function replicaActions(sdfs, model, block, nodeId, flag) {
  const without = (ids) => ids.filter((id) => id !== nodeId);
  return {
    gain() {
      sdfs.report(nodeId, { soundIds: [block?.id ?? 'none'] });
      if (block) block.holderIds = [...without(block.holderIds), nodeId].sort();
    },
    lose() {
      sdfs.report(nodeId, { [flag ? 'missingIds' : 'corruptIds']: [block?.id ?? 'none'] });
      if (block) block.holderIds = without(block.holderIds);
    },
    forget() {
      sdfs.apply({ type: 'sdfs.forget-node', id: nodeId });
      for (const each of model.blocks()) each.holderIds = without(each.holderIds);
    },
  };
}

/** Gives the refusals of the namespace and of the model. */
function perform(sdfs, model, world, { kind, names, other, pick, flag, holderIds }) {
  const choose = (items) => items[pick % items.length];
  const uploadId = choose(world.uploadIds.slice(-2));
  const block = choose(model.blocks());
  const newBlocks = () => {
    const blocks = Array.from({ length: pick % 3 }, () => sdfs.block(uploadId, holderIds, 1 + pick));
    world.blocks.push(...blocks.map(({ id }) => ({ id, uploadId })));
    return blocks;
  };
  const removeAll = (removed) =>
    removed.length === 0 ? 'not-found' : removed.forEach((each) => model.remove(each));
  const actions = {
    begin() {
      world.uploadIds.push(sdfs.begin({ replicas: 1 }));
      model.uploads.set(world.uploadIds.at(-1), { blocks: [] });
    },
    stage() {
      const blocks = newBlocks();
      const result = sdfs.apply({ type: 'sdfs.add-blocks', uploadId, blocks, quorum: quorumOf(NODES) });
      return [
        result.refusal,
        model.uploads.get(uploadId)
          ? void model.uploads.get(uploadId).blocks.push(...blocks)
          : 'upload-expired',
      ];
    },
    commit() {
      if (model.uploads.get(uploadId)?.blocks.some((each) => each.holderIds.length === 0)) return undefined;
      const files = Object.fromEntries(names.map((each) => [each, newBlocks()]));
      const result = sdfs.commit(uploadId, files, { force: flag, isLast: false });
      return [result.refusal, model.commit(uploadId, files, flag, sdfs.nowMs)];
    },
    end() {
      sdfs.apply({ type: 'sdfs.end', uploadIds: [uploadId] });
      model.uploads.delete(uploadId);
      if (flag) actions.begin();
    },
    delete() {
      const result = sdfs.apply({ type: 'sdfs.delete', names, ignoreMissing: flag });
      const isRefused = !flag && names.some((each) => !model.files.has(each));
      return [result.refusal, removeAll(isRefused ? [] : names)];
    },
    deletedir() {
      const result = sdfs.apply({ type: 'sdfs.delete-folder', folder: other });
      return [result.refusal, removeAll([...model.files.keys()].filter((each) => isIn(each, other)))];
    },
    rename() {
      const from = pick % 2 ? names[0] : (choose([...model.files.keys()]) ?? 'a').split('/')[0];
      return [
        sdfs.apply({ type: 'sdfs.rename', from, to: other, force: flag }).refusal,
        model.rename(from, other, flag),
      ];
    },
    reclaim() {
      // A live file's id must be ignored.
      sdfs.apply({ type: 'sdfs.reclaim', fileIds: [block?.id ?? 'none'] });
      model.retired = model.retired.filter(({ blocks }) => blocks[0] !== block);
    },
    ...replicaActions(sdfs, model, block, holderIds[0], flag),
    wait: () => void (sdfs.nowMs += 30_000),
    snapshot() {
      const chunks = [...sdfs.namespace.snapshot()];
      sdfs.namespace = new Namespace();
      sdfs.restore(chunks);
      expect([...sdfs.namespace.snapshot()]).toEqual(chunks);
    },
  };
  return actions[kind]() ?? [];
}

function compare({ namespace }, model, world) {
  const sum = (blocks) => blocks.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
  const blocks = model.blocks();
  const plain = ({ id, sizeBytes, group, holderIds = group.holderIds }) => [id, sizeBytes, holderIds];
  const describe = (name, file) => [name, file.modifiedMs, file.digest, file.blocks.map(plain)];
  const statusOf = ({ id, uploadId }) =>
    blocks.some((block) => block.id === id)
      ? 'stored'
      : model.uploads.has(uploadId)
        ? 'uploading'
        : 'garbage';
  const actual = {
    files: namespace.files.all().map((file) => describe(file.name, file)),
    total: namespace.files.total,
    grouped: [...namespace.blocks.groups()].flatMap((group) => [...group.blocks].map(plain)).sort(),
    usages: NODES.map((id) => namespace.blocks.usageOf(id)),
    statuses: world.blocks.map(({ id }) => namespace.statusOfBlock(id)),
  };
  const expected = {
    files: [...model.files.keys()].sort(byBytes).map((name) => describe(name, model.files.get(name))),
    total: {
      fileCount: model.files.size,
      sizeBytes: sum([...model.files.values()].flatMap((file) => file.blocks)),
    },
    grouped: blocks.map(plain).sort(),
    usages: NODES.map((id) => blocks.filter(({ holderIds }) => holderIds.includes(id))).map((held) => ({
      blockCount: held.length,
      sizeBytes: sum(held),
    })),
    statuses: world.blocks.map(statusOf),
  };
  expect(JSON.stringify(actual)).toBe(JSON.stringify(expected));
}

test('the namespace behaves like the model, across snapshots', async () => {
  const outcomes = new Set();
  const property = fc.property(fc.array(step, { minLength: 30, maxLength: 80 }), (steps) => {
    const [sdfs, model] = [new DrivenNamespace(), new Model()];
    const world = { uploadIds: [], blocks: [] };
    for (const each of [{ ...steps[0], kind: 'begin' }, ...steps]) {
      const unread = sdfs.namespace.snapshot();
      const before = [...sdfs.namespace.snapshot()];
      const [actual, expected] = perform(sdfs, model, world, each);
      expect(actual).toBe(expected);
      outcomes.add(`${each.kind} ${actual ?? 'done'}`);
      compare(sdfs, model, world);
      expect([...unread]).toEqual(before);
    }
  });
  await fc.assert(property, { seed: 3, numRuns: 80 });
  expect([...outcomes]).toEqual(
    expect.arrayContaining([
      'commit recently-written',
      'commit name-taken',
      'rename done',
      'rename name-taken',
      'deletedir done',
    ]),
  );
});
