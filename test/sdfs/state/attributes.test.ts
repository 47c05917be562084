// What setting a file's attributes, or its count of replicas, does to the namespace.

import { expect, test } from 'vitest';
import { DrivenNamespace, NODES, quorumOf } from './driven-namespace.ts';

const set = (sdfs, name, attributes) =>
  sdfs.apply({ type: 'sdfs.set-attributes', name, attributes, nowMs: 7 });

test('a snapshot holds the attributes and counts of its own moment, however late it is read', () => {
  const sdfs = new DrivenNamespace();
  const { blockId } = sdfs.put('in/a');
  set(sdfs, 'in/a', { mode: 0, mtimeMs: 1 });
  set(sdfs, 'in/a', { atimeMs: 2 });
  set(sdfs, 'in', { mode: 0o700 });
  sdfs.apply({ type: 'sdfs.set-replicas', name: 'in/a', replicas: 2 });
  const late = sdfs.namespace.snapshot();
  set(sdfs, 'in/a', { mode: 0o600 });
  sdfs.apply({ type: 'sdfs.set-replicas', name: 'in/a', replicas: 3 });
  expect(sdfs.namespace.blocks.fileOf(blockId)).toBe(sdfs.namespace.files.get('in/a'));
  expect(sdfs.freed()).toEqual([]);

  sdfs.restore(late);
  const { files, blocks } = sdfs.namespace;
  expect(files.get('in/a')).toMatchObject({ mode: 0, mtimeMs: 1, atimeMs: 2, modifiedMs: sdfs.nowMs });
  expect(files.get('in/.maplejuice-attributes')).toMatchObject({ mode: 0o700, sizeBytes: 0 });
  expect(blocks.get(blockId).group).toMatchObject({ replicas: 2, holderIds: NODES });
});

test('an append keeps the mode but not the time, and a new file of the same name keeps neither', () => {
  const sdfs = new DrivenNamespace();
  const attributes = () => ['mode', 'mtimeMs'].map((name) => sdfs.namespace.files.get('a')[name]);
  sdfs.put('a');
  set(sdfs, 'a', { mode: 0o600, mtimeMs: 0 });
  const uploadId = sdfs.begin();
  const file = { name: 'a', digest: '', blocks: [sdfs.block(uploadId)] };
  sdfs.apply({ type: 'sdfs.append', uploadId, file, quorum: quorumOf(NODES), isLast: true, nowMs: 9 });
  expect(attributes()).toEqual([0o600, undefined]);
  sdfs.put('a', { force: true });
  expect(attributes()).toEqual([undefined, undefined]);
});

test('a missing name is refused, and so is a count of replicas for a folder', () => {
  const sdfs = new DrivenNamespace();
  sdfs.put('in/a');
  expect(set(sdfs, 'b', { mode: 0 }).refusal).toBe('not-found');
  expect(sdfs.apply({ type: 'sdfs.set-replicas', name: 'in', replicas: 1 }).refusal).toBe('not-found');
  expect(sdfs.names()).toEqual(['in/a']);
});
