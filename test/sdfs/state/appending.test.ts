// What an append does to the namespace.

import { expect, test } from 'vitest';
import { BlockLocations } from '../../../src/jobs/master/layout.ts';
import { replicatedLocator } from '../../../src/jobs/locators.ts';
import { DrivenNamespace, NODES, quorumOf } from './driven-namespace.ts';

function append(sdfs, name, { count = 1, replicas = 4, expects = undefined, holderIds = NODES } = {}) {
  const uploadId = sdfs.begin({ replicas });
  const blocks = Array.from({ length: count }, () => sdfs.block(uploadId, holderIds, 10));
  const file = { name, digest: 'of the tail', blocks };
  const command = { type: 'sdfs.append', uploadId, file, expects, isLast: true };
  return sdfs.apply({ ...command, quorum: quorumOf(NODES), nowMs: ++sdfs.nowMs });
}

test('it makes a file, or keeps its id, and only content that one writer saw has a digest', () => {
  const sdfs = new DrivenNamespace();
  const { files, blocks } = sdfs.namespace;
  append(sdfs, 'a', { count: 0 });
  append(sdfs, 'a');
  expect(files.get('a')).toMatchObject({ sizeBytes: 10, digest: 'of the tail' });
  const { id } = files.get('a').blocks[0];
  append(sdfs, 'a', { count: 2 });
  const modifiedMs = sdfs.nowMs;
  append(sdfs, 'a', { count: 0 });
  expect(blocks.fileOf(id)).toBe(files.get('a'));
  expect(files.get('a')).toMatchObject({ sizeBytes: 30, digest: '', modifiedMs });
  expect(files.total).toEqual({ fileCount: 1, sizeBytes: 30 });
  expect(sdfs.freed()).toEqual([]);
  sdfs.apply({ type: 'sdfs.delete', names: ['a'] });
  sdfs.apply({ type: 'sdfs.reclaim', fileIds: [id] });
  expect(blocks.count).toBe(0);
});

test('a refused append changes no file', () => {
  const sdfs = new DrivenNamespace();
  sdfs.put('in/a');
  sdfs.namespace.jobData.publishKeyed('job', 'keys', { metadata: 1, parts: [] }, { nowMs: 0 });
  const refusals = [
    append(sdfs, 'in'),
    append(sdfs, 'in/a/b'),
    append(sdfs, 'keys'),
    append(sdfs, 'in/a', { expects: 'nothing' }),
    append(sdfs, 'b', { expects: 'file' }),
    append(sdfs, 'in/a', { holderIds: ['a'] }),
  ].map(({ refusal }) => refusal);
  expect(refusals).toEqual([...Array(4).fill('name-taken'), 'not-found', 'too-few-replicas']);
  expect(sdfs.namespace.files.total).toEqual({ fileCount: 2, sizeBytes: 100 });
});

test("blocks written for another count of replicas come to want the file's", () => {
  const sdfs = new DrivenNamespace();
  sdfs.put('a');
  append(sdfs, 'a', { replicas: 1, holderIds: ['b'] });
  expect(sdfs.namespace.files.get('a').blocks[1].group).toMatchObject({ replicas: 4, holderIds: ['b'] });
  expect(sdfs.namespace.blocks.usageOf('b')).toEqual({ blockCount: 2, sizeBytes: 110 });
});

test('a snapshot that is read late holds none of the later appends', () => {
  const sdfs = new DrivenNamespace();
  sdfs.put('a');
  sdfs.put('b', { holderIds: ['c'] });
  const snapshots = [1, 2, 3].map(() => {
    const both = { late: sdfs.namespace.snapshot(), early: [...sdfs.namespace.snapshot()] };
    append(sdfs, 'a');
    return both;
  });
  for (const { late, early } of snapshots) expect([...late]).toEqual(early);
  const restored = new DrivenNamespace();
  restored.restore(sdfs.namespace.snapshot());
  expect(restored.namespace.files.get('a').sizeBytes).toBe(130);
});

test('a job that pinned the file plans only what it had, and keeps it past a deletion', () => {
  const sdfs = new DrivenNamespace();
  const { jobData, holds } = sdfs.namespace;
  const { blockId } = sdfs.put('a');
  jobData.pin('job', [blockId]);
  append(sdfs, 'a');
  sdfs.apply({ type: 'sdfs.delete', names: ['a'] });
  const pieces = new BlockLocations(jobData).blocksOf({ path: replicatedLocator(blockId), sizeBytes: 100 });
  expect(pieces).toMatchObject([{ start: 0, end: 100 }]);
  jobData.release('job');
  expect(holds.objectTotal).toEqual({ fileCount: 0, sizeBytes: 0 });
});
