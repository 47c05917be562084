// What a maple leaves under its PREFIX reads as one file for each key.

import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import * as fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { getFile, readFile, readName } from '../../../src/client/files/get-file.ts';
import { getFolder } from '../../../src/client/files/get-folder.ts';
import { keyName, keysMeantBy, listKeys, lookupKeys, readKeyRange } from '../../../src/client/files/keys.ts';
import { runsOfKeyed } from '../../../src/jobs/prefix.ts';
import { ReplicaReader } from '../../../src/sdfs/blocks/reading.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { runJob } from '../../workers/in-process.ts';
import { startFileStore } from '../file-store.ts';
import { storeKeys } from '../stored-keys.ts';

const textOf = async (bytes) => (await buffer(bytes)).toString('latin1');
const cat = async (store, name) => textOf((await readName(store.cluster, name)).bytes);
const keysOf = async ({ cluster }, prefix) =>
  (await Array.fromAsync(listKeys(cluster, await lookupKeys(cluster, prefix)))).flat();
const numbered = (count, line) => Array.from({ length: count }, (_, n) => `${line(n)}\n`).join('');

const LONG = 'k'.repeat(1023);
const KEYS = ['', 'a', 'a\0', 'a_b', 'a b', '/', '../x//', '\xc3\xa9', '\xff\x1b', 'a\\x41', 'aA', '\r'];

test('each key reads as the lines that a juice would get, and the list has their sizes', async () => {
  const store = await startFileStore(1);
  const key = fc.constantFrom(...KEYS, LONG, `${LONG}a`, `${LONG}aa`, `${LONG}ab`, `${LONG}b`);
  const records = fc.array(fc.tuple(key, fc.integer({ min: -3, max: 30 })), { minLength: 1, size: 'large' });
  const format = fc.record({
    separator: fc.constantFrom('\t', '::', ''),
    sortValues: fc.boolean(),
    isCombined: fc.boolean(),
  });
  const property = fc.asyncProperty(
    fc.array(records, { minLength: 1, maxLength: 3 }),
    format,
    async (tasks, given) => {
      const { separator, sortValues } = given;
      const combinedBy = given.isCombined && separator !== '' ? 'sum' : undefined;
      const files = tasks.map((pairs) => pairs.map((pair) => `${pair.join(separator)}\n`).join(''));
      await storeKeys(store, 'p', files, {
        separator,
        sortValues,
        combinedBy,
        memoryBytes: 2 ** 15,
        force: true,
      });
      const stage = {
        options: { separator, sortValues, newline: 'lf' },
        combine: combinedBy && { kind: 'fold', fold: 'sum' },
      };
      const expected = await runJob({ files, stage });
      const byKey = Map.groupBy(expected.match(/[^\n]*\n/g), (line) => line.split(separator || '\n')[0]);

      expect(await cat(store, 'p')).toBe(expected);
      const sizes = [...byKey].map(([key, lines]) => ({ key, sizeBytes: lines.join('').length }));
      expect(await keysOf(store, 'p')).toEqual(sizes);
      for (const [key, lines] of [...byKey].filter((_, at) => separator || at % 20 === 0))
        expect(await cat(store, keyName('p', key))).toBe(lines.join(''));
    },
  );
  await fc.assert(property, { seed: 5, numRuns: 8 });
});

test('any key has a name that is safe to print, and leads back to it', async () => {
  const piece = fc.constantFrom(...KEYS, '\\', 'x', '4', '\xc2\x9b', '\n', '\xc3', '\x7f');
  const property = fc.property(fc.array(piece), (pieces) => {
    const name = keyName('p', pieces.join(''));
    expect(name).not.toMatch(/\p{Cc}|\ufffd/u);
    expect(keysMeantBy(name.slice('p_'.length))[0]).toBe(pieces.join(''));
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
  expect(keyName('p', 'caf\xc3\xa9 C:\\x')).toBe('p_café C:\\x');
});

test('a file wins over a key, and the longest PREFIX that has the key over a shorter one', async () => {
  const store = await startFileStore(1);
  await storeKeys(store, 'out/a b', ['x_1\tshort\nx_2\tshort\nfile\tkey\nu\\x41\traw\n\x01\tcontrol\n']);
  await storeKeys(store, 'out/a b_x', ['1\tlong\n']);
  await store.put('out/a b_file', 'real');

  expect(await cat(store, 'out/a b_x_1')).toBe('1\tlong\n');
  expect(await cat(store, '/out//a b_x_2')).toBe('x_2\tshort\n');
  expect(await cat(store, 'out/a b_file')).toBe('real');
  expect(await cat(store, 'out/a b_\\x66ile')).toBe('file\tkey\n');
  expect(await cat(store, 'out/a b_u\\x41')).toBe('u\\x41\traw\n');
  expect(await cat(store, 'out/a b_\x01')).toBe('\x01\tcontrol\n');
  await expect(cat(store, 'out/a b_y')).rejects.toThrow(/has no such key. `ls --keys 'out\/a b'` lists/);
  await expect(cat(store, 'other_y')).rejects.toThrow(/There is no file "other_y"/);
  await expect(readFile(store.cluster, 'out/a b')).rejects.toThrow(/holds the keys of a maple/);
});

test('one key takes a small part of the runs, and all of them come in batches', async () => {
  const store = await startFileStore(1);
  const line = (task) => (n) => `key${String(n).padStart(6, '0')}\t${String(task).repeat(70)}`;
  await storeKeys(
    store,
    'big',
    [1, 2].map((task) => numbered(70_000, line(task))),
    { memoryBytes: 2 ** 26 },
  );
  const read = vi.spyOn(ReplicaReader.prototype, 'read');
  onTestFinished(() => read.mockRestore());
  const fetchedBytes = () => read.mock.calls.reduce((total, [{ start, end }]) => total + end - start, 0);
  const { sizeBytes } = await lookupKeys(store.cluster, 'big');

  expect(await cat(store, 'big_key031234')).toBe(`${line(1)(31_234)}\n${line(2)(31_234)}\n`);
  expect(fetchedBytes()).toBeLessThan(sizeBytes / 25);

  const { bytes } = await readName(store.cluster, 'big');
  await bytes.next();
  await bytes.return();
  expect(fetchedBytes()).toBeLessThan(0.7 * sizeBytes);
  const listed = (await keysOf(store, 'big')).map(({ key, sizeBytes }) => `${key} ${sizeBytes}\n`);
  expect(listed.join('') === numbered(70_000, (n) => `${line(1)(n).slice(0, 9)} 162`)).toBe(true);
  expect(await textOf(readKeyRange(store.cluster, 'big', { from: 'key069999' }))).toHaveLength(162);
});

test('a key that fills many blocks of more runs than one merge takes keeps its order', async () => {
  const store = await startFileStore(1);
  const files = Array.from(
    { length: 520 },
    (_, task) =>
      `a\t0\n${numbered(task < 3 ? 3500 : 1, (n) => `hot\t${task}-${n}${'v'.repeat(1000)}`)}z\t0\n`,
  );
  await storeKeys(store, 'many', files);

  expect((await cat(store, 'many_hot')) === files.join('').replace(/^[az]\t0\n/gm, '')).toBe(true);
  expect(await cat(store, 'many_z')).toBe('z\t0\n'.repeat(520));
  expect((await keysOf(store, 'many')).map(({ key }) => key)).toEqual(['a', 'hot', 'z']);
});

test('appended keys follow the earlier ones, and are folded only if all were combined alike', async () => {
  const store = await startFileStore(1);
  await storeKeys(store, 'wc', [], { combinedBy: 'sum' });
  expect(await keysOf(store, 'wc')).toEqual([]);
  await storeKeys(store, 'wc', ['a\t1\na\t2\n', 'a\t4\n'], { combinedBy: 'sum', append: true });
  expect(await cat(store, 'wc_a')).toBe('a\t7\n');
  await storeKeys(store, 'wc', ['a\t1\na\t1\n'], { append: true });
  expect(await cat(store, 'wc_a')).toBe('a\t3\na\t4\na\t1\na\t1\n');

  const append = (options) => storeKeys(store, 'wc', ['a\n'], { append: true, ...options });
  await expect(append({ separator: ',' })).rejects.toThrow(/made with --separator "\\t"/);
  await expect(append({ sortValues: true })).rejects.toThrow(/made without --sort-values/);
  const future = { ...store.namespace.jobData.keyed('wc'), metadata: { version: 3 } };
  expect(() => runsOfKeyed(future)).toThrow(/have format 3.*Upgrade/);
});

test("get fetches a key or nothing, a job's copy of a folder leaves keys out, and neither leaves a temporary file", async () => {
  const store = await startFileStore(1);
  await storeKeys(store, 'out/wc', ['a\t1\n']);
  const [folder, scratch] = [temporaryFolder(), temporaryFolder()];
  vi.stubEnv('TMPDIR', scratch);
  onTestFinished(() => void vi.unstubAllEnvs());

  expect(await getFile(store.cluster, 'out/wc_a', folder)).toMatchObject({ sizeBytes: 4 });
  await expect(getFile(store.cluster, 'out/wc_b', folder)).rejects.toThrow(/no such key/);
  await getFolder(store.cluster, 'out', folder, { isForJob: true });
  expect([readdirSync(folder), readdirSync(scratch)]).toEqual([['wc_a'], []]);
  expect(readFileSync(join(folder, 'wc_a'), 'utf8')).toBe('a\t1\n');

  vi.stubEnv('TMPDIR', join(scratch, 'absent'));
  await expect(cat(store, 'out/wc_a')).rejects.toThrow(/Name another folder in TMPDIR/);
});
