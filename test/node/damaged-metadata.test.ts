// A node's log and identity come back from a damaged disk exactly as they were written, or not at all.

import { readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { UsageError } from '../../src/base/index.ts';
import { isDamage } from '../../src/raft/errors.ts';
import { OnDiskLog } from '../../src/raft/database.ts';
import { DataFolder } from '../../src/node/data-folder.ts';
import { startCluster } from '../support/cluster.ts';
import { temporaryFolder, writeFiles, type Files } from '../support/folders.ts';
import { damages, runs, spoil } from '../support/damage.ts';

const PIECES = ['first piece '.repeat(500), 'second piece'];

function filesIn(folder: string): Files {
  return Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));
}

/** The same log as a crash leaves it, with its writes in the WAL, and as a clean stop does. */
function writeLog() {
  const folder = temporaryFolder();
  const log = new OnDiskLog(join(folder, 'log'));
  const write = (term, ...changes) =>
    log.write({ state: { term, votedFor: `voter ${term}`, isFilled: true, commitIndex: term }, changes });
  for (let term = 1; term <= 8; term++) {
    const entry = (n) => ({ kind: 'command', term, json: JSON.stringify(`entry ${term}.${n} `.repeat(40)) });
    write(term, { type: 'entries', firstIndex: 5 * term - 4, entries: [1, 2, 3, 4, 5].map(entry) });
  }
  const snapshot = { id: 1, index: 7, term: 2, epoch: 1, voters: ['a'], pieceCount: 2, sizeBytes: 6012 };
  write(9, ...PIECES.map((text, number) => ({ type: 'piece', snapshotId: 1, number, text })));
  write(9, { type: 'snapshot', snapshot });
  const written = { ...log.load(), pieces: PIECES };
  const crashed = filesIn(folder);
  log.close();
  return { written, crashed, stopped: filesIn(folder) };
}

function readLog(folder: string, files: Files) {
  rmSync(folder, { recursive: true });
  writeFiles(folder, files);
  const log = new OnDiskLog(join(folder, 'log'));
  try {
    return { ...log.load(), pieces: PIECES.map((_, number) => log.readPiece(1, number)) };
  } finally {
    log.close();
  }
}

test.each([
  ['stopped', 'log', 200],
  ['crashed', 'log-wal', 40],
])('the log of a %s node, with damage in %s, is whole or refused', async (ending, name, count) => {
  const { written, [ending]: files } = writeLog();
  const folder = temporaryFolder();
  expect(readLog(folder, files)).toEqual(written);
  const property = fc.property(damages, (damage) => {
    let read;
    try {
      read = readLog(folder, { ...files, [name]: spoil(files[name], damage) });
    } catch (error) {
      // The versions in the file's header have no checksum.
      return void expect(
        isDamage(error) || /The log has format|readonly/.test(error.message),
        error.stack,
      ).toBe(true);
    }
    expect(read).toEqual(written);
  });
  await fc.assert(property, runs(count));
});

test('a log that is emptied, or whose WAL is gone, is refused', () => {
  const { stopped, crashed } = writeLog();
  const folder = temporaryFolder();
  expect(() => readLog(folder, { ...stopped, log: '' })).toThrow('it has lost 10 of its writes');
  expect(() => readLog(folder, { ...crashed, 'log-wal': '' })).toThrow('it has lost 10 of its writes');
});

test('a witness that is damaged, or behind after a power cut, accuses nobody', async () => {
  const { written, stopped } = writeLog();
  const folder = temporaryFolder();
  const readWith = (witness) =>
    expect(readLog(folder, { ...stopped, 'log-witness': witness })).toEqual(written);
  readWith('0000000000000003 0000000000000003\n');
  const property = fc.property(damages, (damage) => void readWith(spoil(stopped['log-witness'], damage)));
  await fc.assert(property, runs(20));
});

test('a damaged node.json gives the same identity, or is refused', async () => {
  const original = new DataFolder(temporaryFolder({ 'consensus/keep': '' }));
  const admission = {
    peers: [{ id: 'p', number: 1, address: 'a:1' }],
    clusterId: 'c',
    number: 2,
    joinedMs: 3,
  };
  original.saveAdmission(admission);
  original.close();
  const record = readFileSync(join(original.path, 'node.json'));
  const property = fc.property(damages, (damage) => {
    const path = temporaryFolder({ 'node.json': spoil(record, damage), 'consensus/log.sqlite': '' });
    let folder;
    try {
      folder = new DataFolder(path);
    } catch (error) {
      return void expect(error).toBeInstanceOf(UsageError);
    }
    folder.close();
    expect([folder.id, folder.admission]).toEqual([original.id, admission]);
  });
  await fc.assert(property, runs(100));
});

test('a node with one changed letter in its log does not start, and the advice that it gives works', async () => {
  const cluster = await startCluster(2);
  const [master, node] = cluster.nodes;
  await master.ok(['put', '-', 'invoice'], { input: 'text' });
  await node.stop();
  const path = join(node.dataFolder, 'consensus/log.sqlite');
  writeFileSync(path, readFileSync(path, 'latin1').replaceAll('invoice', 'invoicd'), 'latin1');
  await expect(node.start()).rejects.toThrow(
    /ended with 2: .*The data folder is damaged: .*log\.sqlite cannot be read \(entry \d+ fails its checksum\)\. Move /,
  );
  node.wipe();
  await node.start();
  await cluster.settled();
  expect((await node.ok(['cat', 'invoice', '--stale'])).stdout).toBe('text');
});
