import { execFileSync } from 'node:child_process';
import { lstatSync, readFileSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { crc32 } from 'node:zlib';
import { expect, test, vi } from 'vitest';
import { KIB, MIB } from '../../../src/base/index.ts';
import { getFolder } from '../../../src/client/files/get-folder.ts';
import { ConfinedFolder } from '../../../src/client/files/local-target.ts';
import { putFolder } from '../../../src/client/files/put-folder.ts';
import { bytesOf, cutReply, never } from '../../sdfs/blocks/holders.ts';
import { temporaryFolder, writeFiles, type Files } from '../../support/folders.ts';
import { startFileStore } from '../file-store.ts';

function textsIn(folder: string): Record<string, string> {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) =>
    entry.isFile(),
  );
  const paths = files.map(({ parentPath, name }) => join(parentPath, name));
  return Object.fromEntries(paths.map((path) => [relative(folder, path), readFileSync(path, 'latin1')]));
}

test('a tree of odd names and all sizes comes back the same, also with a holder dead', async () => {
  const store = await startFileStore(2);
  const odd = [
    'a b',
    'a,b',
    '09:30',
    'r[1]',
    'p%41',
    'q?#',
    'żółw',
    '.hidden',
    '_x/.y',
    'sub/__proto__',
    'a\\b',
  ];
  const files: Files = { empty: '', edge: bytesOf('e', 256 * KIB), 'sub/deep/large': bytesOf('l', MIB) };
  for (const name of odd) files[name] = name;
  for (let index = 0; index < 2100; index++) files[`many/${index}`] = String(index);
  const [tree, target] = [temporaryFolder(files), temporaryFolder()];
  const onProgress = vi.fn();
  const { stored } = await putFolder(store.cluster, `${tree}/`, '/t/', { onProgress });
  expect(stored.fileCount).toBe(2114);
  const done = {
    doneBytes: stored.sizeBytes,
    totalBytes: stored.sizeBytes,
    doneFiles: 2114,
    totalFiles: 2114,
  };
  expect(onProgress).toHaveBeenLastCalledWith(done);
  await store.put('t-old/other', 'x');
  store.nodes[0].disturbance = (_name, body) => (body.destroy(), never());
  expect(await getFolder(store.cluster, 't', join(target, 'new/folder'), { onProgress })).toEqual(stored);
  expect(onProgress).toHaveBeenLastCalledWith(done);
  expect(textsIn(join(target, 'new/folder'))).toEqual(textsIn(tree));
});

test('identical files are skipped without a question, and a change that keeps the CRC is seen', async () => {
  const store = await startFileStore(1);
  const sealed = (text: string) =>
    Buffer.concat([Buffer.from(text), Buffer.from(Uint32Array.of(crc32(text)).buffer)]);
  expect(crc32(sealed('one'))).toBe(crc32(sealed('two')));
  const tree = temporaryFolder({ empty: '', large: bytesOf('l', 2 * MIB + 7), record: sealed('one') });
  await putFolder(store.cluster, tree, 't');
  expect(await putFolder(store.cluster, tree, 't')).toMatchObject({
    stored: { fileCount: 0 },
    identical: { fileCount: 3 },
  });
  writeFiles(tree, { record: sealed('two') });
  await expect(putFolder(store.cluster, tree, 't')).rejects.toMatchObject({ code: 'recently-written' });
  const confirmOverwrite = vi.fn(async () => true);
  expect((await putFolder(store.cluster, tree, 't', { confirmOverwrite })).stored.fileCount).toBe(1);
  expect(confirmOverwrite).toHaveBeenCalledOnce();
  expect(await store.read('t/record')).toEqual(sealed('two'));
  expect((await putFolder(store.cluster, tree, 't', { replicas: 2, force: true })).stored.fileCount).toBe(3);
});

test('deleteMissing removes what is gone, lets files and folders swap, and does nothing after a no', async () => {
  const store = await startFileStore(1);
  await store.put('t-old/gone', 'x');
  await putFolder(store.cluster, temporaryFolder({ 'a/b': '1', c: '2', gone: '3', edited: '4' }), 't');
  const before = store.names();
  const tree = temporaryFolder({ a: '1', 'c/d': '2', edited: '5' });
  await expect(putFolder(store.cluster, tree, 't', { force: true })).rejects.toMatchObject({
    code: 'name-taken',
  });
  await expect(putFolder(store.cluster, tree, 't', { deleteMissing: true })).rejects.toThrow('--force');
  expect(store.names()).toEqual(before);
  expect(
    (await putFolder(store.cluster, tree, 't', { deleteMissing: true, force: true })).deleted.fileCount,
  ).toBe(3);
  expect(store.names()).toEqual(['t-old/gone', 't/a', 't/c/d', 't/edited']);
});

test('links are followed; loops, dead links and pipes are skipped with a warning, and delete nothing', async () => {
  const store = await startFileStore(1);
  await store.put('t/unmounted/kept', 'x');
  const tree = temporaryFolder({ 'real/a': 'a' });
  const links = { 'to-file': 'real/a', 'to-folder': 'real', loop: '.', unmounted: 'nowhere' };
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(tree, name));
  execFileSync('mkfifo', [join(tree, 'pipe')]);
  const warnings: string[] = [];
  await putFolder(store.cluster, tree, 't', {
    deleteMissing: true,
    onWarning: (text) => warnings.push(text),
  });
  expect(store.names()).toEqual(['t/real/a', 't/to-file', 't/to-folder/a', 't/unmounted/kept']);
  expect(warnings).toEqual([
    `Skipped ${tree}/loop: it links back to a folder that holds it.`,
    `Skipped ${tree}/pipe: it is a pipe, a socket or a device.`,
    `Skipped ${tree}/unmounted: it leads to no file.`,
  ]);
});

test('files that cannot be read or named fail the putdir once the others are stored', async () => {
  const store = await startFileStore(1);
  const tree = temporaryFolder({ good: '', 'new\nline\x1b': '', vanishes: 'x' });
  writeFileSync(Buffer.concat([Buffer.from(`${tree}/caf`), Buffer.of(0xe9)]), '');
  const warnings: string[] = [];
  const onProgress = () => rmSync(join(tree, 'vanishes'), { force: true });
  await expect(
    putFolder(store.cluster, tree, 't', { onProgress, onWarning: (text) => warnings.push(text) }),
  ).rejects.toThrow(/All but 3 files/);
  expect(store.names()).toEqual(['t/good']);
  expect(warnings).toEqual(
    [/not UTF-8/, /control character/, /vanishes: no such file/].map((each) => expect.stringMatching(each)),
  );
  expect(warnings.join('')).not.toMatch(/\p{Cc}/u);
  await expect(putFolder(store.cluster, join(tree, 'good'), 't')).rejects.toThrow('Store a file with put');
  await expect(putFolder(store.cluster, join(tree, 'no'), 't', { deleteMissing: true })).rejects.toThrow(
    'no such file',
  );
});

test('getdir writes nothing through links in its folder', async () => {
  const store = await startFileStore(1);
  await putFolder(
    store.cluster,
    temporaryFolder({ file: 'new', 'folder/secret': 'new', 'folder/sub/x': 'new', ok: 'new' }),
    't',
  );
  const [outside, target] = [temporaryFolder({ secret: 'old' }), temporaryFolder()];
  symlinkSync(join(outside, 'secret'), join(target, 'file'));
  symlinkSync(outside, join(target, 'folder'));
  await expect(getFolder(store.cluster, 't', target)).rejects.toThrow(/All but 2 files .* it is a link/);
  expect(readdirSync(outside)).toEqual(['secret']);
  expect(textsIn(outside)).toEqual({ secret: 'old' });
  expect(lstatSync(join(target, 'file')).isFile()).toBe(true);
  expect(readFileSync(join(target, 'ok'), 'utf8')).toBe('new');
});

test.each(['../x', 'a/../../x', '/x', '..', ''])('the name %j gets no path in a folder', (name) => {
  expect(() => new ConfinedFolder(temporaryFolder()).pathFor(name)).toThrow('would lead out of');
});

test('getdir of a file or of nothing makes no folder, and an interrupted one leaves no drafts', async () => {
  const store = await startFileStore(1);
  await putFolder(
    store.cluster,
    temporaryFolder({ a: bytesOf('a', 3 * MIB), b: bytesOf('b', 3 * MIB) }),
    't',
  );
  const target = temporaryFolder();
  await expect(getFolder(store.cluster, 't/a', join(target, 'x'))).rejects.toThrow('Fetch it with get');
  await expect(getFolder(store.cluster, 'u', join(target, 'x'))).rejects.toThrow('There is no folder "u"');
  store.nodes[0].disturbance = cutReply(2 * MIB, never);
  const stop = new AbortController();
  const onProgress = ({ doneBytes }: { doneBytes: number }) =>
    doneBytes > 0 && stop.abort(new Error('Ctrl-C'));
  await expect(getFolder(store.cluster, 't', target, { signal: stop.signal, onProgress })).rejects.toThrow(
    'Ctrl-C',
  );
  expect(readdirSync(target)).toEqual([]);
});
