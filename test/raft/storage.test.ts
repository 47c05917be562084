import { closeSync, openSync, readdirSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { expect, test } from 'vitest';
import { waitFor } from '../support/waiting.ts';
import { realGroup } from './real-group.ts';

function runSql(path: string, sql: string) {
  const database = new DatabaseSync(path);
  const rows = database.prepare(sql).all();
  database.close();
  return rows;
}

/** Puts /dev/null behind the open file's descriptor: writes to it succeed, and fsync fails. */
function breakFsync(path: string) {
  const isTarget = (name: string) => {
    try {
      return realpathSync(`/proc/self/fd/${name}`) === path;
    } catch {
      return false;
    }
  };
  const descriptor = Number(readdirSync('/proc/self/fd').find(isTarget));
  closeSync(descriptor);
  const lower: number[] = [];
  for (let next; (next = openSync('/dev/null', 'r+')) < descriptor;) lower.push(next);
  lower.forEach((each) => closeSync(each));
}

test('a restart keeps the state, the term and the memory of requests, across a compaction', async () => {
  const group = realGroup();
  const before = await group.open('a');
  await before.replica.found([]);
  await before.replica.propose('once', { requestId: 'r' });
  await Promise.all(Array.from({ length: 5000 }, (_, n) => before.replica.propose(`${n}`.padEnd(1000))));
  await waitFor(() => before.lines.some((line) => line.startsWith('Saved a snapshot')));
  await before.replica.propose('after the snapshot');
  await before.replica.close();
  expect(readdirSync(dirname(group.pathOf('a')))).toEqual(['a.sqlite', 'a.sqlite-witness']);
  expect(runSql(group.pathOf('a'), 'SELECT position FROM entries').length).toBeLessThan(2000);

  const { replica, machine } = await group.open('a');
  expect(machine.items).toEqual(before.machine.items);
  await waitFor(() => replica.status().role === 'leader');
  expect(replica.status().term).toBe(2);
  expect(await replica.propose('once', { requestId: 'r' })).toBe(1);
});

test('a restarted follower has its state with no leader, and knows that it may be behind', async () => {
  const group = realGroup();
  const [a, b] = await Promise.all(['a', 'b'].map(group.open));
  await a.replica.found(['x']);
  group.setPeers(['a', 'b']);
  await a.replica.propose('y', { copies: 2 });
  await waitFor(() => b.machine.items.length === 2 && b.replica.status().isCurrent);
  await Promise.all([a.replica.close(), b.replica.close()]);

  const { replica, machine } = await group.open('b');
  expect(machine.items).toEqual(['x', 'y']);
  expect(replica.status()).toMatchObject({ leaderId: undefined, isCurrent: false, epoch: 1 });
  await replica.recover(2, ['z']);
  expect(machine.items).toEqual(['x', 'y', 'z']);
});

test('a failed fsync is fatal, and its write is not acknowledged', async () => {
  const group = realGroup();
  const { replica, machine, fatalErrors } = await group.open('a');
  await replica.found(['safe']);
  breakFsync(`${group.pathOf('a')}-wal`);
  await expect(replica.propose('lost')).rejects.toThrow(/Cannot write the log .*a\.sqlite: disk I\/O error/);
  await expect(replica.confirmLeadership()).rejects.toBe(fatalErrors[0]);
  expect(fatalErrors).toHaveLength(1);
  expect(machine.items).toEqual(['safe']);
  expect(replica.status().role).toBe('follower');
});

test.each([
  [
    'is of a newer format',
    'PRAGMA user_version = 2',
    'The log has format 2, which only a newer MapleJuice can read',
  ],
  ['has a gap', 'DELETE FROM entries WHERE position = 2', 'entry 2 is missing'],
  ['has lost its end', 'DELETE FROM entries WHERE position > 2', 'entry 3 is missing'],
])('a log that %s is refused', async (_, sql, reason) => {
  const group = realGroup();
  const { replica } = await group.open('a');
  await replica.found(['x', 'y']);
  await replica.close();
  runSql(group.pathOf('a'), sql);
  await expect(group.open('a')).rejects.toThrow(reason);
});

test('a file that is no log, or is in use, is refused by name', async () => {
  const group = realGroup();
  writeFileSync(group.pathOf('a'), 'not a database'.repeat(100));
  await expect(group.open('a')).rejects.toThrow(/Cannot open the log .*a\.sqlite: file is not a database/);
  await group.open('b');
  await expect(group.open('b')).rejects.toThrow(/b\.sqlite: database is locked/);
});
