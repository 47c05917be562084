import { afterAll, beforeAll, expect, test } from 'vitest';
import { TestCluster, startCluster } from '../../support/cluster.ts';
import { start } from '../../support/command.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { shellCommand } from '../terminal.ts';

const SAMPLE = [
  'one fig',
  'FIG fig fig',
  'figs',
  'plum',
  'a.c',
  'abc',
  '-dash',
  'fig',
  'pear',
  'x',
  'y',
  'fig 12',
];
const cluster = new TestCluster();

beforeAll(async () => {
  await cluster.grow(2);
  const [first, second] = cluster.nodes;
  writeFiles(first!.dataFolder, { 'vm.log.1': `${SAMPLE.join('\n')}\n` });
  writeFiles(second!.dataFolder, { 'vm.log.2': 'fig\x1b[2J\n', 'vm.log.3': 'bulk line\n'.repeat(200_000) });
});
afterAll(() => cluster.close());

test("prints address:file:line:text, and on stderr each node's count and the total", async () => {
  const [first, second] = cluster.nodes.map(({ address }) => address);
  const { stdout, stderr } = await cluster.ok(['grep', '^fig[^ ]']);
  expect(stdout.split('\n').sort()).toEqual(
    ['', `${first}:vm.log.1:3:figs`, `${second}:vm.log.2:1:fig\\x1b[2J`].sort(),
  );
  expect(stderr).toMatch(
    new RegExp(`^${first}: +1 line\n${second}: +1 line\ntotal: +2 lines from 2 of 2 nodes\n$`),
  );
});

test.each([
  '-iw fig',
  '-x fig',
  '-E ^(plum|pear)$',
  '--fixed-strings a.c',
  '-G -e ^-dash -e ^a.c',
  '-F -- -dash',
  '-P fig\\s\\d+',
  '-v -E fig|bulk',
  '-oi fig',
  '-c fig',
  '--max-count=2 fig --color=auto',
  '-A1 -B 2 -e plum -e 12$',
  '-1 plum',
  '-l plum',
])("grep %s finds what the system's grep finds", async (words) => {
  const { address, dataFolder } = cluster.nodes[0]!;
  const args = words.split(' ');
  const expected = await start(['grep', '-Hn', ...args, 'vm.log.1'], { cwd: dataFolder }).outcome;
  const ours = (await cluster.ok(['grep', ...args])).stdout
    .split('\n')
    .filter((line) => line.startsWith(address) && line.includes('vm.log.1'));
  expect(expected.status).toBe(0);
  expect(ours.map((line) => line.slice(address.length + 1))).toEqual(expected.stdout.match(/^vm.*/gm));
});

test('--json has the matches and the counts, which are of lines even with -o', async () => {
  const [first, second] = cluster.nodes.map(({ address }) => address);
  const match = { address: first, file: 'vm.log.1', line: 2 };
  expect(await cluster.json(['grep', '-oE', 'FIG|fig fig'])).toEqual({
    matches: ['FIG', 'fig fig'].map((text) => ({ ...match, text })),
    nodes: [
      { address: first, count: 1 },
      { address: second, count: 0 },
    ],
    total: 1,
  });
  expect(await cluster.json(['grep', '-c', 'bulk line'])).toMatchObject({ matches: [], total: 200_000 });
});

test('a search that finds nothing is done; only -q makes that a failure', async () => {
  expect(await cluster.run(['grep', 'zebra'])).toMatchObject({ status: 0, stdout: '' });
  expect(await cluster.run(['grep', '-q', 'zebra'])).toMatchObject({ status: 1, stderr: '' });
  expect(await cluster.run(['grep', '-q', 'plum'])).toMatchObject({ status: 0, stdout: '' });
});

test.each([
  [['-f', 'patterns'], /takes no -f or --file/],
  [['-ir', 'fig'], /takes no -r/],
  [['--include=*', 'fig'], /takes no --include/],
  [['fig', 'other.log'], /no file such as "other.log"/],
  [[], /Give a pattern/],
  [['-m', 'many', 'fig'], /whole number/],
  [['-E', '(fig'], /grep: .*Check the pattern/],
  [['x'.repeat(40_000)], /Shorten/],
])('a mistake is refused (%#)', async (args, message) => {
  const outcome = await cluster.run(['grep', ...args]);
  expect(outcome).toMatchObject({ status: 2, stdout: '', stderr: expect.stringMatching(message) });
});

test('a long result arrives whole, and ends quietly when its reader has had enough', async () => {
  expect((await cluster.ok(['grep', '-h', 'bulk line'])).stdout).toBe('bulk line\n'.repeat(200_000));
  const grep = shellCommand(['grep', '-h', 'bulk line', '--node', cluster.nodes[0]!.address]);
  const outcome = await cluster.spawn(['bash', '-o', 'pipefail', '-c', `${grep} | head -n 1`]).outcome;
  expect(outcome).toMatchObject({ status: 0, stdout: 'bulk line\n', stderr: '' });
});

test('nodes that are dead or frozen are named, and the rest are searched with no master', async () => {
  const { nodes } = await startCluster(3);
  const [asked, dead, frozen] = nodes;
  await dead!.kill();
  frozen!.pause();
  const { stdout, stderr } = await asked!.ok(['grep', '-F', dead!.address]);
  expect(stdout).toMatch(new RegExp(`^${asked!.address}:vm.log:\\d+:.*${dead!.address}`));
  expect(stderr).toContain('from 1 of 3 nodes');
  for (const node of [dead, frozen]) expect(stderr).toContain(`${node!.address} did not answer`);
  await waitFor(async () => (await asked!.members()).filter(({ state }) => state === 'failed').length === 2);
  expect((await asked!.ok(['grep', 'x'])).stderr).toContain(`${frozen!.address}: it was silent for 0.40 s`);
});

test('a node that is in no cluster searches its own log', async () => {
  const alone = await cluster.addNode({ args: [] });
  writeFiles(alone.dataFolder, { 'vm.log.1': 'plum\n' });
  expect((await alone.ok(['grep', 'plum'])).stdout).toBe(`${alone.address}:vm.log.1:1:plum\n`);
});
