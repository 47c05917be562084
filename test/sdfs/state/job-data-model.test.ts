// Random work of jobs goes to the namespace, and to a plain model in which content is a list of block ids.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { RpcError } from '../../../src/net/method.ts';
import { Namespace } from '../../../src/sdfs/state/namespace.ts';
import { DrivenNamespace, NODES, quorumOf } from './driven-namespace.ts';

const BLOCK_BYTES = 100;
const OWNERS = ['job 1', 'job 2'];
const idOf = ({ blockIds }) => blockIds[0] ?? '';
const sizeOf = ({ blockIds }) => blockIds.length * BLOCK_BYTES;

/** A content has a `name` or none, and `owners`. One with neither is in its readers' grace. */
class Model {
  contents = [];
  uploadIds = new Set();

  named(name) {
    return this.contents.find((content) => content.name === name);
  }

  objects(owner) {
    return this.contents.filter(({ name, owners }) => !name && (owner ? owners.has(owner) : owners.size > 0));
  }

  add(blockIds, owners, rest = {}) {
    if (rest.name) this.unname(rest.name);
    this.contents.push({ blockIds, owners: new Set(owners), ...rest });
  }

  unname(name) {
    delete this.named(name)?.name;
  }

  remove(removed) {
    this.contents = this.contents.filter((content) => !removed.includes(content));
    return removed.flatMap(({ blockIds }) => blockIds);
  }
}

const step = fc.record({
  kind: fc.constantFrom(
    ...[
      'put',
      'delete',
      'write',
      'write',
      'write',
      'adopt',
      'adopt',
      'adopt',
      'expire',
      'pin',
      'pin',
      'release',
    ],
    ...['join', 'publish', 'keyed', 'keyed', 'remember', 'consume', 'reclaim', 'snapshot', 'recover'],
  ),
  name: fc.constantFrom('a', 'b'),
  owner: fc.constantFrom(...OWNERS),
  pick: fc.nat(1000),
  force: fc.boolean(),
  append: fc.boolean(),
});

/** Each action gives the refusal that the model expects, and the call. The model changes only on success. */
function actionsFor(sdfs, model, world, step) {
  return {
    ...writingActions(sdfs, model, world, step),
    ...holdingActions(sdfs, model, step),
    ...upkeepActions(sdfs, model, world, step),
  };
}

function writingActions(sdfs, model, world, { name, owner, pick, force }) {
  const { jobData } = sdfs.namespace;
  const recentIds = world.uploadIds.slice(-2);
  const uploadId = recentIds[pick % recentIds.length] ?? 'none';
  return {
    put: () => ({ run: () => model.add([sdfs.put(name, { force: true }).blockId], [], { name }) }),
    delete: () => ({
      run: () => (
        sdfs.apply({ type: 'sdfs.delete', names: [name], ignoreMissing: true }),
        model.unname(name)
      ),
    }),
    write: () => ({
      run() {
        const id = sdfs.begin();
        const files = [pick % 3, 1].map((length) => ({
          name,
          digest: '',
          blocks: Array.from({ length }, () => sdfs.block(id)),
        }));
        sdfs.apply({
          type: 'sdfs.commit-objects',
          uploadId: id,
          files,
          quorum: quorumOf(NODES),
          isLast: force,
        });
        for (const { blocks } of files)
          model.add(
            blocks.map((block) => block.id),
            [id],
          );
        world.uploadIds.push(id);
        model.uploadIds.add(id);
      },
    }),
    adopt: () => ({
      refusal: model.uploadIds.has(uploadId) ? undefined : 'upload-expired',
      run() {
        expect(jobData.adopt(owner, uploadId).map(({ id }) => id)).toEqual(model.objects(uploadId).map(idOf));
        for (const content of model.objects(uploadId)) content.owners = new Set([owner]);
        model.uploadIds.delete(uploadId);
      },
    }),
    expire: () => ({
      run() {
        sdfs.apply({ type: 'sdfs.end', uploadIds: [uploadId] });
        model.remove(model.objects(uploadId));
        model.uploadIds.delete(uploadId);
      },
    }),
  };
}

function holdingActions(sdfs, model, { name, owner, pick, force, append }) {
  const { jobData } = sdfs.namespace;
  const choose = (items) => items[pick % items.length];
  const chosen = model
    .objects(pick % 7 ? owner : undefined)
    .reverse()
    .slice(0, pick % 4);
  const ids = ['', ...chosen.map(idOf)];
  const unjoinable = chosen.every(({ owners }) => owners.size === 1 && owners.has(owner))
    ? undefined
    : 'bad-request';
  const old = model.named(name);
  const nowMs = ++sdfs.nowMs;
  const target = choose(
    model.contents.filter(({ owners }) => ![...owners].some((id) => model.uploadIds.has(id))),
  );
  return {
    pin: () => ({
      refusal: target ? undefined : 'not-found',
      run() {
        jobData.pin(owner, [target ? idOf(target) : 'none']);
        if (idOf(target)) target.owners.add(owner);
      },
    }),
    release: () => ({
      run() {
        jobData.release(owner, force ? undefined : ids);
        for (const { owners } of force ? model.contents : chosen) owners.delete(owner);
      },
    }),
    join: () => ({
      refusal: unjoinable,
      run: () => (jobData.join(owner, ids), model.add(model.remove(chosen), [owner])),
    }),
    publish: () => ({
      refusal: old && !force ? 'name-taken' : unjoinable,
      run: () => (
        jobData.publishFile(owner, name, ids, { force, nowMs }),
        model.add(model.remove(chosen), [], { name })
      ),
    }),
    keyed: () => ({
      refusal: old && (append ? !old.parts : !force) ? 'name-taken' : unjoinable,
      run() {
        const keying = {
          metadata: { pick },
          parts: ids.map((objectId) => ({ objectId, metadata: [objectId] })),
        };
        jobData.publishKeyed(owner, name, keying, { force, append, nowMs });
        const base = append && old ? [old] : [];
        const parts = [...(base[0]?.parts ?? []), ...chosen.map(idOf)];
        model.add(model.remove([...base, ...chosen]), base[0]?.owners, { name, parts, pick });
      },
    }),
  };
}

function upkeepActions(sdfs, model, world, { name }) {
  const { jobData } = sdfs.namespace;
  const old = model.named(name);
  return {
    remember: () => ({
      run: () =>
        (world.read = old && { content: old, version: jobData.keyed(name) ?? jobData.expand(name).files[0] }),
    }),
    consume: () => ({
      run() {
        if (!world.read) return;
        const { content, version } = world.read;
        const isUnchanged = model.named(version.name) === content;
        expect(jobData.deleteIfUnchanged(version)).toBe(isUnchanged);
        if (isUnchanged) model.unname(version.name);
      },
    }),
    reclaim: () => ({
      run() {
        sdfs.apply({ type: 'sdfs.reclaim', fileIds: model.contents.map(idOf) });
        model.remove(model.contents.filter((content) => !content.name && content.owners.size === 0));
      },
    }),
    recover: () => ({
      run() {
        sdfs.apply({ type: 'sdfs.recovered' });
        for (const id of model.uploadIds) model.remove(model.objects(id));
        model.uploadIds.clear();
      },
    }),
    snapshot: () => ({
      run() {
        const chunks = [...sdfs.namespace.snapshot()];
        const restoration = (sdfs.namespace = new Namespace()).startRestore();
        for (const chunk of chunks) restoration.add(chunk);
        restoration.finish();
        expect([...sdfs.namespace.snapshot()]).toEqual(chunks);
      },
    }),
  };
}

function compare({ namespace: { files, blocks, holds, jobData, retired } }, model) {
  model.remove(model.contents.filter((content) => !content.name && !idOf(content)));
  const stored = model.contents.filter(idOf);
  const named = ['a', 'b'].flatMap((name) => model.named(name) ?? []);
  const idsIn = (file) => file.blocks.map(({ id }) => id);
  const keyingOf = ({ parts, pick, blockIds }) =>
    parts && {
      metadata: { pick },
      parts: parts.map((id) => ({ start: blockIds.indexOf(id) * BLOCK_BYTES, metadata: [id] })),
    };
  const actual = {
    files: files.all().map((file) => [file.name, file.sizeBytes, idsIn(file), file.keying]),
    byId: stored.map((content) => idsIn(blocks.fileOf(idOf(content)))),
    blockCount: blocks.count,
    held: OWNERS.map((owner) =>
      jobData
        .heldBy(owner)
        .map(({ id }) => id)
        .sort(),
    ),
    scratch: holds.objectTotal,
    pinnedCount: holds.pinnedCount,
    retired: [...retired.keys()].sort(),
  };
  const expected = {
    files: named.map((content) => [content.name, sizeOf(content), content.blockIds, keyingOf(content)]),
    byId: stored.map(({ blockIds }) => blockIds),
    blockCount: stored.flatMap(({ blockIds }) => blockIds).length,
    held: OWNERS.map((owner) =>
      stored
        .filter(({ owners }) => owners.has(owner))
        .map(idOf)
        .sort(),
    ),
    scratch: {
      fileCount: model.objects().length,
      sizeBytes: model.objects().reduce((sum, each) => sum + sizeOf(each), 0),
    },
    pinnedCount: named.filter(({ owners }) => owners.size > 0).length,
    retired: stored
      .filter(({ name, owners }) => !name && owners.size === 0)
      .map(idOf)
      .sort(),
  };
  expect(JSON.stringify(actual)).toBe(JSON.stringify(expected));
}

function refusalOf(run) {
  try {
    return void run();
  } catch (error) {
    if (error instanceof RpcError) return error.code;
    throw error;
  }
}

test("jobs' objects, pins and keyed sets behave like the model, across snapshots", async () => {
  const outcomes = new Set();
  const property = fc.property(fc.array(step, { minLength: 40, maxLength: 80 }), (steps) => {
    const [sdfs, model, world] = [new DrivenNamespace(), new Model(), { uploadIds: [] }];
    for (const each of steps) {
      const unread = sdfs.namespace.snapshot();
      const before = [...sdfs.namespace.snapshot()];
      const { refusal, run } = actionsFor(sdfs, model, world, each)[each.kind]();
      expect(refusalOf(run)).toBe(refusal);
      outcomes.add(`${each.kind} ${refusal}`);
      compare(sdfs, model);
      expect([...unread]).toEqual(before);
    }
  });
  await fc.assert(property, { seed: 4, numRuns: 100 });
  const refusals = ['adopt upload-expired', 'pin not-found', 'join bad-request', 'keyed name-taken'];
  expect([...outcomes]).toEqual(expect.arrayContaining(refusals));
});

test('adopting a finished upload does not make every node search its disk, but adopting a troubled one does', () => {
  const sdfs = new DrivenNamespace();
  for (const isLast of [true, false]) {
    const uploadId = sdfs.begin();
    const files = [{ name: '', digest: '', blocks: [sdfs.block(uploadId)] }];
    sdfs.apply({ type: 'sdfs.commit-objects', uploadId, files, quorum: quorumOf(NODES), isLast });
    sdfs.namespace.jobData.adopt('job', uploadId);
    expect(sdfs.changes.at(-1)).toEqual({ kind: 'upload-ended', uploadId, isClean: isLast });
  }
});

test('an object whose replicas are all lost is not adopted', () => {
  const sdfs = new DrivenNamespace();
  const uploadId = sdfs.begin();
  const blocks = [sdfs.block(uploadId, ['a']), sdfs.block(uploadId, ['a', 'b'])];
  const files = [{ name: '', digest: '', blocks }];
  sdfs.apply({ type: 'sdfs.commit-objects', uploadId, files, quorum: quorumOf(['a'], NODES), isLast: true });
  expect(sdfs.namespace.jobData.placesOf(blocks[0].id, 70, 110)).toEqual([
    { sizeBytes: 30, holderIds: ['a'] },
    { sizeBytes: 10, holderIds: ['a', 'b'] },
  ]);
  sdfs.apply({ type: 'sdfs.forget-node', id: 'a' });
  expect(() => sdfs.namespace.jobData.adopt('job', uploadId)).toThrow(/Every replica/);
});
