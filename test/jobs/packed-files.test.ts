// The list by which a job's spec names packed files.

import { expect, test } from 'vitest';
import {
  endOf,
  filesOf,
  listPacked,
  type PackedFile,
  type PackedFiles,
} from '../../src/jobs/packed-files.ts';
import { jobSpecSchema } from '../../src/jobs/spec-schema.ts';

function packOf(fileId: string, names: string[], start = 0): PackedFile[] {
  return names.map((name, index) => ({ name, fileId, offset: start + 10 * index, sizeBytes: 10 }));
}

test('names, places and order survive the list and its JSON', () => {
  const long = 'x'.repeat(3000);
  const items = [
    ...packOf('one', ['a/1', 'a/12', 'a/1', 'a', `${long}1`, `${long}2`, '\u{1f600}', '\u{1f601}']),
    { source: 'stored' },
    ...packOf('one', ['after'], 80),
    ...packOf('one', ['after a gap'], 100),
    ...packOf('two', ['in another object'], 110),
  ];
  const sent = Buffer.from(JSON.stringify(listPacked<{ source: string }>(items))).toString();
  const listed = JSON.parse(sent) as (PackedFiles | { source: string })[];
  expect(listed.flatMap((item): object[] => ('source' in item ? [item] : [...filesOf(item)]))).toEqual(items);
  expect(listed.map((item) => ('source' in item ? item.source : endOf(item)))).toEqual([
    80,
    'stored',
    90,
    110,
    120,
  ]);
});

test('a folder is not repeated for each of its files', () => {
  const names = Array.from({ length: 1000 }, (_, index) => `/home/someone/data/2026/01/part-${index}.txt`);
  expect(JSON.stringify(listPacked(packOf('one', names))).length).toBeLessThan(16 * names.length);
});

test('the master takes a sound list, and refuses one whose columns are wrong', () => {
  const [sound] = listPacked(packOf('one', ['a', 'b']));
  const isTaken = (changes: object): boolean =>
    jobSpecSchema.safeParse({
      description: '',
      inputs: { kind: 'files', sources: [{ ...sound, ...changes }] },
      stages: [{ options: {} }],
      output: { kind: 'result' },
      uploadIds: [],
    }).success;
  expect(isTaken({})).toBe(true);
  for (const changes of [
    { sizesBytes: [1] },
    { sizesBytes: [1, -1] },
    { sizesBytes: undefined },
    { shared: [0, 5000] },
    { endings: ['a', 2] },
    { endings: null },
  ])
    expect(isTaken(changes), JSON.stringify(changes)).toBe(false);
});
