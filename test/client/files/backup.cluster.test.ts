// What `getdir` writes for a PREFIX and for the settings of files, and what `putdir` makes of it.

import { copyFileSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer, text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { SETTINGS_FILE, encodeBackupFile, localNameOf } from '../../../src/client/files/backup.ts';
import { readName } from '../../../src/client/files/get-file.ts';
import { getFolder } from '../../../src/client/files/get-folder.ts';
import { putFile } from '../../../src/client/files/put-file.ts';
import { putFolder } from '../../../src/client/files/put-folder.ts';
import { Namespace } from '../../../src/sdfs/state/namespace.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { startFileStore, type FileStore } from '../file-store.ts';
import { storeKeys } from '../stored-keys.ts';

/** It is spelled out because it is part of the stored format. */
const KEYS_FILE = '.wc.f51ccd2c.maplejuice-keys';

async function backUp(store: FileStore, folder = '/'): Promise<string> {
  const path = temporaryFolder();
  await getFolder(store.cluster, folder, path);
  return path;
}

async function linesOf(store: FileStore, name: string): Promise<string> {
  return text((await readName(store.cluster, name)).bytes);
}

test('another store gets the keys, the counts of replicas and the attributes, and a second putdir skips them', async () => {
  const [from, to] = await Promise.all([startFileStore(1), startFileStore(1)]);
  await storeKeys(from, 'deep/wc', ['the\t1\na\t2\n', 'the\t3\n']);
  await from.put('single', 'x', { replicas: 1 });
  await from.put('deep/read', 'y');
  from.apply({ type: 'sdfs.set-replicas', name: 'deep/wc', replicas: 2 });
  from.apply({ type: 'sdfs.set-attributes', name: 'deep', attributes: { mtimeMs: 7 }, nowMs: 0 });
  from.apply({
    type: 'sdfs.set-attributes',
    name: 'deep/read',
    attributes: { mode: 0o1640, atimeMs: 9 },
    nowMs: 0,
  });
  const backup = await backUp(from);
  await putFolder(to.cluster, backup, '/');

  expect(to.names()).toEqual(from.names());
  expect(await linesOf(to, 'deep/wc_the')).toBe('the\t1\nthe\t3\n');
  const { files } = to.namespace;
  expect(files.all().map(({ replicas }) => replicas)).toEqual([4, 4, 2, 1]);
  expect(files.get('deep/.maplejuice-attributes')).toMatchObject({ mtimeMs: 7 });
  expect(files.get('deep/.maplejuice-attributes')!.mode).toBeUndefined();
  expect(files.get('deep/read')).toMatchObject({ mode: 0o1640, atimeMs: 9 });
  expect(await putFolder(to.cluster, backup, '/', { deleteMissing: true, force: true })).toMatchObject({
    stored: { fileCount: 0 },
    updated: { fileCount: 0 },
    deleted: { fileCount: 0 },
  });

  await putFolder(to.cluster, join(backup, 'deep'), 'part', { replicas: 3 });
  expect(await linesOf(to, 'part/wc')).toBe('a\t2\nthe\t1\nthe\t3\n');
  expect(files.get('part/wc')!.replicas).toBe(3);
});

test('a PREFIX with more parts and sources than a request holds comes back whole', async () => {
  const [from, to] = await Promise.all([startFileStore(1), startFileStore(1)]);
  await storeKeys(from, 'wc', ['a\t1\n']);
  const file = from.namespace.files.get('wc')!;
  const source = { fileId: 'gone', sizeBytes: 1, digest: '', recipe: 'r' };
  const sources = Array.from({ length: 5000 }, (_, index) => ({
    ...source,
    name: `${'n'.repeat(200)}${index}`,
  }));
  file.keying = { ...file.keying!, parts: Array(600).fill(file.keying!.parts[0]), sources };
  await putFolder(to.cluster, await backUp(from), '/');
  expect(to.namespace.files.get('wc')!.keying).toEqual(file.keying);
});

test('a snapshot keeps the keying of an upload that is still open', () => {
  const [namespace, copy] = [new Namespace(), new Namespace()];
  const begin = { type: 'sdfs.begin', tag: 'abc', replicas: 1, names: [], force: false, nowMs: 0 } as const;
  const { uploadId } = namespace.apply({ ...begin, names: [] }, { epoch: 1, index: 1 }) as {
    uploadId: string;
  };
  const keying = { metadata: { version: 2 }, parts: [{ start: 0, metadata: [] }], sources: [] };
  namespace.apply({ type: 'sdfs.add-keying', uploadId, keying }, { epoch: 1, index: 2 });
  const chunks = namespace.snapshot();
  namespace.apply({ type: 'sdfs.add-keying', uploadId, keying }, { epoch: 1, index: 3 });
  const restoring = copy.startRestore();
  for (const chunk of chunks) restoring.add(chunk);
  restoring.finish();
  expect(copy.uploads.require(uploadId).staged.keying).toEqual({
    metadata: keying.metadata,
    parts: keying.parts,
  });
});

test("ordinary files come back as they were, even with a backup's names and bytes", async () => {
  const [from, to] = await Promise.all([startFileStore(1), startFileStore(1)]);
  await storeKeys(from, 'wc', ['a\t1\n']);
  const earlier = await backUp(from);
  expect(readdirSync(earlier)).toEqual([KEYS_FILE]);
  const names = [KEYS_FILE, `${KEYS_FILE}.plain`, SETTINGS_FILE, 'copy', KEYS_FILE.replace('wc', 'mine')];
  for (const name of names) await putFile(from.cluster, join(earlier, KEYS_FILE), name);
  await putFolder(to.cluster, await backUp(from), '/');
  expect(to.names()).toEqual(from.names());
  for (const name of names) expect(await to.read(name)).toEqual(readFileSync(join(earlier, KEYS_FILE)));
  expect(await linesOf(to, 'wc_a')).toBe('a\t1\n');
});

function flipped(bytes: Buffer, at: number): Buffer {
  return Buffer.from(bytes.with(at, bytes.at(at)! ^ 1));
}

test.each<[string, (bytes: Buffer) => Buffer | Promise<Buffer>]>([
  ['does not start as getdir wrote it', (bytes) => flipped(bytes, 0)],
  ['does not start as getdir wrote it', () => Buffer.alloc(0)],
  ['fails its checksum', (bytes) => flipped(bytes, 40)],
  ['fails its checksum', (bytes) => flipped(bytes, -70)],
  ['cut short', (bytes) => bytes.subarray(0, -20)],
  ['has format 2, and this release reads up to 1', (bytes) => Buffer.from(bytes.with(18, '2'.charCodeAt(0)))],
  [
    'the field metadata of its header',
    () => buffer(encodeBackupFile({ name: 'wc', replicas: 1, metadata: null })),
  ],
])('a PREFIX is refused because of "%s", and the stored one stays', async (cause, damage) => {
  const store = await startFileStore(1);
  await storeKeys(store, 'wc', ['a\t1\n']);
  const backup = await backUp(store);
  writeFileSync(join(backup, KEYS_FILE), await damage(readFileSync(join(backup, KEYS_FILE))));
  writeFileSync(join(backup, 'sound'), 'x');
  await expect(putFolder(store.cluster, backup, '/', { deleteMissing: true, force: true })).rejects.toThrow(
    cause,
  );
  expect(store.names()).toEqual(['sound', 'wc']);
  expect(await linesOf(store, 'wc')).toBe('a\t1\n');
});

test('damaged settings, or a file and a PREFIX of one name, are refused before anything is stored', async () => {
  const [from, to] = await Promise.all([startFileStore(1), startFileStore(1)]);
  await storeKeys(from, 'wc', ['a\t1\n']);
  const twice = temporaryFolder({ a: 'a', wc: 'newer' });
  copyFileSync(join(await backUp(from), KEYS_FILE), join(twice, localNameOf('wc', true)));
  await expect(putFolder(to.cluster, twice, '/')).rejects.toThrow('would both be stored as "wc"');
  const damaged = temporaryFolder({ a: 'a', [SETTINGS_FILE]: 'maplejuice-backup 1 5\n' });
  await expect(putFolder(to.cluster, damaged, '/')).rejects.toThrow('it is damaged');
  expect(to.names()).toEqual([]);
});

test('only a copy of the root notes counts of replicas, and a second copy drops those that are out of date', async () => {
  const store = await startFileStore(1);
  await store.put('t/a', 'x', { replicas: 1 });
  expect(readdirSync(await backUp(store, 't'))).toEqual(['a']);
  const backup = await backUp(store);
  await store.put('t/a', 'y', { force: true });
  await getFolder(store.cluster, '/', backup);
  await putFolder(store.cluster, backup, 'copy');
  expect(store.namespace.files.get('copy/t/a')!.replicas).toBe(4);
});
