// Permission bits and modification times, on their way into SDFS and out again.

import { chmodSync, readFileSync, readdirSync, statSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { getFile } from '../../../src/client/files/get-file.ts';
import { getFolder } from '../../../src/client/files/get-folder.ts';
import { appendFile, putFile } from '../../../src/client/files/put-file.ts';
import { putFolder } from '../../../src/client/files/put-folder.ts';
import { updateAttributes } from '../../../src/sdfs/methods.ts';
import { bytesOf } from '../../sdfs/blocks/holders.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { startFileStore } from '../file-store.ts';

function give(path: string, mode: number, mtimeMs: number): void {
  chmodSync(path, mode);
  utimesSync(path, 0, String((mtimeMs + 0.25) / 1000));
}

function modeAndTime(path: string): [mode: number, mtimeMs: number] {
  const { mode, mtimeMs } = statSync(path);
  return [mode & 0o7777, Math.floor(mtimeMs)];
}

test('put records both in its commit; get restores the bits, and getdir both', async () => {
  const store = await startFileStore(1);
  const kinds = {
    script: [0o755, 1_600_000_000_567],
    private: [0o600, 1_700_000_000_001],
    shared: [0o666, 0],
    locked: [0o444, -86_400_000],
  } as const;
  const tree = temporaryFolder({ script: 'a', private: bytesOf('p', MIB), shared: '', locked: 'l' });
  for (const [name, [mode, mtimeMs]] of Object.entries(kinds)) give(join(tree, name), mode, mtimeMs);
  const startedMs = Date.now();
  await putFolder(store.cluster, tree, 't');
  await putFile(store.cluster, join(tree, 'script'), 'one');
  expect(store.namespace.files.get('one')).toMatchObject({ mode: 0o755, mtimeMs: 1_600_000_000_567 });
  expect(store.namespace.files.get('one')!.modifiedMs).toBeGreaterThanOrEqual(startedMs);

  const target = temporaryFolder({ private: 'old' });
  // The second round replaces a read-only file.
  for (let round = 0; round < 2; round++) await getFolder(store.cluster, 't', target);
  expect(
    Object.fromEntries(readdirSync(target).map((name) => [name, modeAndTime(join(target, name))])),
  ).toEqual(kinds);
  expect(await putFolder(store.cluster, target, 't')).toMatchObject({
    identical: { fileCount: 4 },
    updated: { fileCount: 0 },
  });

  await getFile(store.cluster, 'one', join(target, 'locked'));
  const [mode, mtimeMs] = modeAndTime(join(target, 'locked'));
  expect(mode).toBe(0o755);
  expect(mtimeMs).toBeGreaterThan(kinds.private[1]);
});

test('putdir gives identical files their new mode and time in one entry, and writes nothing', async () => {
  const store = await startFileStore(1);
  const tree = temporaryFolder({ a: 'a', b: 'b', c: 'c' });
  await putFolder(store.cluster, tree, 't');
  const { modifiedMs, blocks, digest } = store.namespace.files.get('t/a')!;
  const { index } = store.namespace.position;
  for (const name of ['a', 'b']) give(join(tree, name), 0o700, 5000);
  expect(await putFolder(store.cluster, tree, 't')).toMatchObject({
    stored: { fileCount: 0 },
    updated: { fileCount: 2 },
  });
  expect(store.namespace.position.index).toBe(index + 1);
  expect(store.namespace.files.get('t/a')).toMatchObject({ mode: 0o700, mtimeMs: 5000, modifiedMs });
  expect(store.namespace.files.get('t/a')!.blocks[0]).toBe(blocks[0]);
  expect(store.namespace.trash.total.fileCount).toBe(0);

  const updates = ['t/b', 't/absent'].map((name) => ({ name, digest, attributes: { mode: 0o777 } }));
  await store.cluster.call(updateAttributes, { requestId: 'late', updates });
  expect(store.namespace.files.get('t/b')!.mode).toBe(0o700);
});

test('setuid, setgid and sticky bits never reach a local file', async () => {
  const store = await startFileStore(1);
  await store.put('t/program', 'x');
  store.apply({ type: 'sdfs.set-attributes', name: 't/program', attributes: { mode: 0o7755 }, nowMs: 0 });
  const target = temporaryFolder();
  await getFile(store.cluster, 't/program', join(target, 'one'));
  await getFolder(store.cluster, 't', target);
  expect(['one', 'program'].map((name) => modeAndTime(join(target, name))[0])).toEqual([0o755, 0o755]);
});

test('the draft of a private file is private while it grows', async () => {
  const store = await startFileStore(1);
  const source = join(temporaryFolder({ key: bytesOf('k', 3 * MIB) }), 'key');
  chmodSync(source, 0o600);
  await putFile(store.cluster, source, 'key');
  const target = temporaryFolder({ key: 'public' });
  const modes = new Set<number>();
  const onProgress = (): void => {
    for (const name of readdirSync(target)) if (name !== 'key') modes.add(modeAndTime(join(target, name))[0]);
  };
  await getFile(store.cluster, 'key', target, { onProgress });
  expect([...modes]).toEqual([0o600]);
});

test('an append gives its mode only to a file that it makes, and a job can read its copy whatever the mode', async () => {
  const store = await startFileStore(1);
  const source = join(temporaryFolder({ line: 'a' }), 'line');
  for (const mode of [0o500, 0o644]) {
    chmodSync(source, mode);
    await appendFile(store.cluster, source, 't/log');
  }
  expect(store.namespace.files.get('t/log')!.mtimeMs).toBeUndefined();
  const target = temporaryFolder();
  await getFolder(store.cluster, 't', target, { isForJob: true });
  expect([modeAndTime(join(target, 'log'))[0], readFileSync(join(target, 'log'), 'utf8')]).toEqual([
    0o700,
    'aa',
  ]);
});
