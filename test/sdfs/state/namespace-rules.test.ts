import { beforeEach, describe, expect, test } from 'vitest';
import { DrivenNamespace, NODES, quorumOf } from './driven-namespace.ts';

let sdfs;
beforeEach(() => {
  sdfs = new DrivenNamespace();
});

describe('the overwrite rule', () => {
  test('holds for 60 seconds, before the upload and at its commit', () => {
    const early = sdfs.begin({ names: ['f'] });
    sdfs.put('f');
    sdfs.nowMs += 59_999;
    const refused = { refusal: 'recently-written', data: { count: 1, name: 'f', ageMs: 59_999 } };
    expect(sdfs.tryBegin({ names: ['f'] })).toMatchObject(refused);
    expect(sdfs.commit(early, { f: [], g: [] })).toMatchObject(refused);
    expect(sdfs.names()).toEqual(['f']);
    sdfs.nowMs++;
    expect(sdfs.commit(early, { f: [], g: [] })).toEqual({});
  });

  test('does not last for as long as an earlier master’s clock was ahead', () => {
    sdfs.put('f');
    sdfs.nowMs -= 100_000;
    expect(sdfs.put('f').refusal).toBeUndefined();
  });
});

test.each([
  ['four of five', ['a', 'b', 'c', 'd'], quorumOf([...NODES, 'e']), true],
  ['three of five', ['a', 'b', 'c'], quorumOf([...NODES, 'e']), false],
  ['one node named four times', ['a', 'a', 'a', 'a'], quorumOf(NODES), false],
  ['all the live ones', ['a', 'b'], quorumOf(['a', 'b'], NODES), true],
  ['a failed node in place of a live one', ['a', 'c'], quorumOf(['a', 'b'], NODES), false],
  ['four, of which one has failed since', NODES, quorumOf(['a', 'b', 'c', 'e'], [...NODES, 'e']), false],
  ['four, of which one is leaving', NODES, quorumOf(['a', 'b', 'c', 'e']), false],
  ['none, where none is live', [], quorumOf([]), false],
])('a block on %s', (_, holderIds, quorum, isAccepted) => {
  const uploadId = sdfs.begin();
  const { refusal } = sdfs.commit(uploadId, { f: [sdfs.block(uploadId, holderIds)] }, { quorum });
  expect(refusal).toBe(isAccepted ? undefined : 'too-few-replicas');
});

test('a block of another upload, or one that is used twice, is refused', () => {
  const [first, second] = [sdfs.begin(), sdfs.begin()];
  const block = sdfs.block(first);
  expect(sdfs.commit(second, { f: [block] }).refusal).toBe('bad-request');
  expect(sdfs.commit(first, { f: [block], g: [block] }).refusal).toBe('bad-request');
  expect(sdfs.commit(first, { f: [block] }, { isLast: false })).toEqual({});
  expect(sdfs.commit(first, { g: [block] }).refusal).toBe('bad-request');
});

test('an upload whose earlier blocks are lost cannot commit', () => {
  const uploadId = sdfs.begin({ replicas: 1 });
  const block = sdfs.block(uploadId, ['a']);
  sdfs.apply({ type: 'sdfs.add-blocks', uploadId, blocks: [block], quorum: quorumOf(NODES) });
  sdfs.apply({ type: 'sdfs.forget-node', id: 'a' });
  expect(sdfs.commit(uploadId, { f: [] }).refusal).toBe('upload-expired');
});

test('a rename that would make any name too long moves nothing', () => {
  sdfs.put('d/a');
  sdfs.put(`d/${'x'.repeat(1021)}`);
  expect(sdfs.apply({ type: 'sdfs.rename', from: 'd', to: 'éd', force: false }).refusal).toBe('bad-name');
  expect(sdfs.apply({ type: 'sdfs.rename', from: 'd', to: 'é', force: false }).fileCount).toBe(2);
});

test('of two drops that each rely on the other replica, only the first holds', () => {
  const { blockId } = sdfs.put('f', { replicas: 1, holderIds: ['a', 'b'] });
  const drop = (nodeId, keeperIds) =>
    sdfs.apply({ type: 'sdfs.drop', drops: [{ blockId, nodeId, keeperIds }] });
  drop('a', ['b']);
  drop('b', ['a']);
  drop('b', ['b']);
  drop('b', []);
  expect(sdfs.holdersOf(blockId)).toEqual(['b']);
  expect(sdfs.freed()).toEqual([[blockId, ['a']]]);
});

test('a corrupt replica is freed only once its block is whole again', () => {
  const { blockId } = sdfs.put('f', { replicas: 2, holderIds: ['a', 'b'] });
  sdfs.report('a', { corruptIds: [blockId] });
  sdfs.report('b', { corruptIds: [blockId] });
  sdfs.report('b', { soundIds: [blockId] });
  expect(sdfs.freed()).toEqual([]);
  sdfs.report('c', { soundIds: [blockId] });
  expect(sdfs.freed()).toEqual([[blockId, ['a']]]);
});

test('a corrupt replica that was surplus is freed at once, as no repair will follow', () => {
  const { blockId } = sdfs.put('f', { replicas: 2, holderIds: ['a', 'b', 'c'] });
  sdfs.report('a', { corruptIds: [blockId] });
  expect(sdfs.freed()).toEqual([[blockId, ['a']]]);
  expect(sdfs.namespace.blocks.corruptOn.size).toBe(0);
});

test('after recover, what the lost log may have committed is unknown, and ids are new', () => {
  const kept = sdfs.put('kept').blockId;
  const abandoned = sdfs.begin();
  sdfs.apply({ type: 'sdfs.end', uploadIds: [abandoned] });
  const open = sdfs.begin();
  const staged = sdfs.block(open);
  sdfs.apply({ type: 'sdfs.add-blocks', uploadId: open, blocks: [staged], quorum: quorumOf(NODES) });
  const adopted = [...sdfs.namespace.snapshot()];
  const lost = sdfs.put('lost').blockId;

  sdfs.restore(adopted);
  sdfs.epoch++;
  sdfs.apply({ type: 'sdfs.recovered' });
  for (let count = 0; count < 10; count++) sdfs.put(`new ${count}`);
  sdfs.apply({ type: 'sdfs.end', uploadIds: [open] });
  sdfs.restore([...sdfs.namespace.snapshot()]);

  const ids = [kept, `${abandoned}-0`, staged.id, `${open}-99`, lost, 'other-0-0', 'constructor-0-0', 'junk'];
  expect(ids.map((id) => sdfs.namespace.statusOfBlock(id))).toEqual([
    'stored',
    'garbage',
    ...Array(6).fill('unknown'),
  ]);
  expect(sdfs.freed()).toEqual([]);
  expect(sdfs.commit(open, { f: [] }).refusal).toBe('upload-expired');
});

describe('snapshots', () => {
  test('format 1 is read, and written back as format 2 with the same rows', () => {
    const chunk = JSON.stringify([
      ['sdfs', 1, { epoch: 1, index: 9 }, { tag: 't', begunCounts: { t: 3 }, doubtfulIds: [] }],
      ['corrupt', 't-1-0', ['c']],
      ['file', 'a/b', 1000, 'new', 2],
      ['block', 't-1-0', 5, 11, ['a', 'b']],
      ['retired', 'a/b', 900, 'old', 1],
      ['block', 't-0-0', 6, 12, ['a']],
      ['upload', 't-2', 0, '', 4],
    ]);
    sdfs.restore([chunk]);
    expect(sdfs.namespace.files.get('a/b')).toMatchObject({ sizeBytes: 5, digest: 'new', replicas: 2 });
    expect(sdfs.namespace.statusOfBlock('t-2-0')).toBe('uploading');
    const [header, ...rows] = JSON.parse(chunk);
    const trash = { retention: { keepMs: 7 * 86_400_000, maxVersions: 5 }, clockMs: 0, lastSerial: 0 };
    expect([...sdfs.namespace.snapshot()]).toEqual([
      JSON.stringify([['sdfs', 2, ...header.slice(2), trash], ...rows]),
    ]);
  });

  test('a newer format is refused, and changes nothing', () => {
    sdfs.put('f');
    expect(() => sdfs.restore(['[["sdfs",3]]'])).toThrow('format 3');
    expect(sdfs.names()).toEqual(['f']);
  });

  test('a file of a terabyte goes in by steps, and comes out in small chunks', () => {
    const uploadId = sdfs.begin();
    for (let step = 0; step < 16; step++) {
      const blocks = Array.from({ length: 4096 }, () => sdfs.block(uploadId, NODES, 2 ** 24));
      sdfs.apply({ type: 'sdfs.add-blocks', uploadId, blocks, quorum: quorumOf(NODES) });
    }
    sdfs.commit(uploadId, { big: [] });
    const chunks = [...sdfs.namespace.snapshot()];
    expect(Math.max(...chunks.map(({ length }) => length))).toBeLessThan(100_000);
    sdfs.restore(chunks);
    expect(sdfs.namespace.files.get('big').sizeBytes).toBe(2 ** 40);
  });
});

test('an entry of a newer release stops the node instead of being skipped', () => {
  expect(() => sdfs.apply({ type: 'sdfs.teleport' })).toThrow('Upgrade this node');
});

test('after recover, a node that was restored from a snapshot doubts the same uploads, in the same order', () => {
  const uploadId = sdfs.begin();
  const files = [{ name: '', digest: '', blocks: [sdfs.block(uploadId)] }];
  sdfs.apply({ type: 'sdfs.commit-objects', uploadId, files, quorum: quorumOf(NODES), isLast: true });
  sdfs.begin();
  const before = [...sdfs.namespace.snapshot()];
  const doubtfulIds = () => {
    sdfs.apply({ type: 'sdfs.recovered' });
    return sdfs.namespace.uploads.history.doubtfulIds;
  };
  const expected = doubtfulIds();
  expect(expected).toHaveLength(2);
  sdfs.restore(before);
  expect(doubtfulIds()).toEqual(expected);
});
