// How a local folder takes the files that tasks list, and how a shared one keeps those that it has.

import { readFileSync, readdirSync, renameSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { localFileSystem } from '../../src/storage/local.ts';
import { locationIn } from '../../src/storage/location.ts';
import { temporaryFolder } from '../support/folders.ts';

const { signal } = new AbortController();

async function* inChunks(text, size) {
  for (let at = 0; at < text.length; at += size) yield Buffer.from(text.slice(at, at + size));
}

/** Each part is a list of names with their texts. */
async function write(path, parts, options = {}, chunkSize = 3) {
  const folder = await localFileSystem.createFolder(locationIn('local', path), {
    isResult: true,
    ...options,
  });
  try {
    for (const part of parts) {
      const files = part.map(([name, text]) => [name, text.length]);
      await folder.add(inChunks(part.map(([, text]) => text).join(''), chunkSize), signal, files);
    }
    await folder.commit(signal);
  } finally {
    await folder.close();
  }
}

function contentsOf(root) {
  const paths = readdirSync(root, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
  return Object.fromEntries(paths.map((path) => [relative(root, path), readFileSync(path, 'utf8')]));
}

test('files have their bytes however parts and chunks cut them, and each result can replace the last', async () => {
  const out = join(temporaryFolder(), 'out');
  const stretch = fc.record({
    text: fc.string({ maxLength: 9 }),
    goesOn: fc.boolean(),
    isNewPart: fc.boolean(),
  });
  const property = fc.asyncProperty(fc.array(stretch), fc.integer({ min: 1, max: 20 }), async (all, size) => {
    const [parts, expected] = [[[]], { _SUCCESS: '' }];
    let number = 0;
    for (const { text, goesOn, isNewPart } of all) {
      if (isNewPart) parts.push([]);
      if (!isNewPart || !goesOn) number++;
      const name = `${number % 3}/é${number}`;
      parts.at(-1).push([name, text]);
      expected[name] = (expected[name] ?? '') + text;
    }
    await write(out, parts, { mayReplace: true }, size);
    expect(contentsOf(out)).toEqual(expected);
  });
  await fc.assert(property, { seed: 1, numRuns: 30 });
});

test.each([['a', 'b', 'a'], ['a', 'a/b'], ['_SUCCESS']])(
  'files that clash fail the folder: %s',
  async (...names) => {
    const root = temporaryFolder();
    await expect(write(join(root, 'out'), [names.map((name) => [name, 'x'])])).rejects.toThrow(
      'the name of another',
    );
    expect(readdirSync(root)).toEqual([]);
  },
);

test('a file that is renamed within a result is not replaced', async () => {
  const out = join(temporaryFolder(), 'out');
  await write(out, [[['a', 'x']]]);
  renameSync(join(out, 'a'), join(out, 'kept'));
  await expect(write(out, [], { mayReplace: true })).rejects.toThrow('holds "kept"');
});

test("where times are whole seconds, parts are replaced and other names are the user's", async () => {
  const out = temporaryFolder({ 'part-00000.gz': 'old', notes: 'mine' });
  writeFileSync(join(out, '_SUCCESS'), '');
  utimesSync(join(out, '_SUCCESS'), 1000, 1000);
  await expect(write(out, [], { mayReplace: true })).rejects.toThrow('holds "notes"');
  renameSync(join(out, 'notes'), join(temporaryFolder(), 'notes'));
  await write(out, [], { mayReplace: true });
  expect(contentsOf(out)).toEqual({ _SUCCESS: '' });
});

test('the times of a result are those of its commit, and `_SUCCESS` is the newest', async () => {
  const out = join(temporaryFolder(), 'out');
  const names = Array.from({ length: 50 }, (_, index) => `f${index}`);
  const beforeMs = Date.now();
  await write(out, [names.map((name) => [name, 'x'])]);
  const times = names.map((name) => statSync(join(out, name)).mtimeMs);
  const markerMs = statSync(join(out, '_SUCCESS')).mtimeMs;
  expect(Math.min(...times)).toBeGreaterThan(beforeMs - 20);
  expect(Math.max(...times)).toBeLessThan(markerMs);
  expect(markerMs).toBeLessThan(Date.now() + 1);
});

test('of results that are committed at once without mayReplace, one takes the name', async () => {
  const root = temporaryFolder();
  const names = ['a', 'b', 'c', 'd'];
  const ends = await Promise.allSettled(names.map((name) => write(join(root, 'out'), [[[name, name]]])));
  const winners = names.filter((_, index) => ends[index].status === 'fulfilled');
  expect(contentsOf(root)).toEqual({ 'out/_SUCCESS': '', [`out/${winners}`]: String(winners) });
  for (const { reason } of ends) if (reason) expect(reason.message).toContain('pass --force');
});

test('a shared folder keeps its other files, and replaces a namesake only if it may', async () => {
  const before = { 'a/old': 'mine', 'a/same': 'mine' };
  const out = temporaryFolder(before);
  const parts = [
    [
      ['a/new', '1'],
      ['a/same', '2'],
      ['b/c', '3'],
    ],
  ];
  await expect(write(out, parts, { isShared: true })).rejects.toThrow('a/same already exists');
  expect(contentsOf(out)).toEqual(before);
  await write(out, parts, { isShared: true, mayReplace: true });
  expect(contentsOf(out)).toEqual({ 'a/old': 'mine', 'a/new': '1', 'a/same': '2', 'b/c': '3' });
});

test.each([
  ['a', 'a is to be a file'],
  ['a/old/x', 'a/old/ is to be a folder'],
])(
  'the name %s is refused in a shared folder before the work, even with mayReplace',
  async (name, message) => {
    const out = locationIn('local', temporaryFolder({ 'a/old': 'mine' }));
    const options = { isFolder: true, isShared: true, mayReplace: true, names: ['a/old', 'free/x', name] };
    await expect(localFileSystem.checkOutput(out, options)).rejects.toThrow(message);
  },
);
