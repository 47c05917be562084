import { globSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { OnDiskLog } from '../../src/raft/database.ts';
import { startCluster } from '../support/cluster.ts';

test('a node stops at an entry of a newer release, at each start, and keeps its log and its blocks', async () => {
  const cluster = await startCluster(1);
  const [node] = cluster.nodes;
  await node.ok(['put', '-', 'kept'], { input: 'text\n'.repeat(100_000) });
  await node.stop();
  const logPath = join(node.dataFolder, 'consensus/log.sqlite');
  const log = new OnDiskLog(logPath);
  const { state, entries } = log.load();
  const added = [{ type: 'jobs.pause' }, { type: 'sdfs.delete', names: ['kept'] }].map((command) => ({
    kind: 'command',
    term: state.term,
    json: JSON.stringify(command),
  }));
  log.write({ state, changes: [{ type: 'entries', firstIndex: entries.length + 1, entries: added }] });
  log.close();
  const blocks = () =>
    globSync(join(node.dataFolder, 'blocks/files/**'))
      .filter((path) => statSync(path).isFile())
      .map((path) => [path, readFileSync(path, 'latin1')]);
  const before = blocks();
  expect(before).not.toEqual([]);

  // The entries are not committed yet, so the first start meets them only once it is master.
  const message = 'which only a newer MapleJuice can read. Upgrade this node';
  await node.start().catch(() => undefined);
  expect(await node.process.outcome).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
  expect(node.log()).toContain(message);
  await expect(node.start()).rejects.toThrow(/ended with 2: .*jobs\.pause/);
  expect((await node.process.outcome).stderr).toContain(message);

  expect(blocks()).toEqual(before);
  const after = new OnDiskLog(logPath);
  expect(after.load().entries.slice(0, entries.length + added.length)).toEqual([...entries, ...added]);
  after.close();
});
