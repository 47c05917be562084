import { expect, test } from 'vitest';
import { COMMAND_AREAS } from '../../../src/cli/program.ts';
import type { ListedMember } from '../../../src/client/cluster-methods.ts';
import { emptyCluster, startCluster } from '../../support/cluster.ts';
import { maplejuice } from '../../support/command.ts';
import { writeFiles } from '../../support/folders.ts';
import { onTerminal } from '../terminal.ts';

test.each(COMMAND_AREAS.flatMap(({ entries }) => entries.map(({ name }) => name)))(
  '%s --help says what it does, and shows an example',
  async (name) => {
    const { status, stdout } = await maplejuice([name, '--help']);
    expect(status).toBe(0);
    expect(stdout).toMatch(/^Usage: (.+\n)+\n\w+ /);
    expect(stdout).toMatch(new RegExp(`Examples?:\n  .*maplejuice ${name}`));
  },
);

test('keygen prints a new secret each time', async () => {
  const [plain, json] = await Promise.all([maplejuice(['keygen']), maplejuice(['keygen', '--json'])]);
  expect(plain.stdout).toMatch(/^[\da-f]{64}\n$/);
  expect(JSON.parse(json.stdout)).toEqual({ secret: expect.stringMatching(/^[\da-f]{64}$/) });
  expect(json.stdout).not.toContain(plain.stdout.trim());
});

test('nodes are made into a cluster, change roles and leave, by commands alone', async () => {
  const cluster = emptyCluster();
  const add = () => cluster.addNode({ args: [] });
  const [first, second, third] = await Promise.all([add(), add(), add()]);
  expect((await first.run(['ml'])).status).toBe(3);
  expect(await first.json(['introducer'])).toMatchObject({ changed: true });
  expect(await first.json(['introducer'])).toMatchObject({ changed: false });
  for (const node of [second, third]) await node.ok(['join', first.address]);
  expect(await third.json(['join', second.address])).toMatchObject({ changed: false });
  await cluster.settled();

  await second.ok(['master']);
  expect(await cluster.settled()).toBe(second);
  const listed = await third.json<ListedMember[]>(['ml']);
  expect(listed).toMatchObject(
    [first, second, third].map((node) => ({
      address: node.address,
      state: 'alive',
      master: node === second,
    })),
  );
  expect((await third.ok(['id'])).stdout).toBe(`${listed[2]?.id}\n`);
  expect((await third.ok(['ml'])).stdout).toMatch(new RegExp(`^${second.address} +alive +master`, 'm'));
  expect(await third.json(['status'])).toMatchObject({ master: second.address, survivableFailures: 1 });
  expect((await third.ok(['status'])).stdout).toMatch(/Members +3 alive\nSurvives +1 failure at once/);

  await second.ok(['worker']);
  expect(await cluster.settled()).not.toBe(second);
  await third.ok(['leave']);
  await cluster.settled([first, second]);
  expect(await third.json(['id'])).toMatchObject({ cluster: null });
});

test('flags beat variables for the node and the secret, and each mistake has its message and status', async () => {
  const cluster = await startCluster(1);
  const nobody = `127.0.0.1:${await cluster.freePort()}`;
  writeFiles(cluster.folder, { right: `${cluster.secret}\r\n` });
  const wrong = { MAPLEJUICE_NODE: nobody, MAPLEJUICE_SECRET: 'wrong' };
  await cluster.ok(['id', '--node', cluster.nodes[0]!.address, '--secret-file', 'right'], { env: wrong });
  await cluster.ok(['id'], { env: { MAPLEJUICE_SECRET: undefined, MAPLEJUICE_SECRET_FILE: 'right' } });
  for (const [env, status, message] of [
    [
      { MAPLEJUICE_NODE: nobody },
      3,
      `No node answers at ${nobody}: connection refused. Name any running node`,
    ],
    [{ MAPLEJUICE_NODE: new URL(cluster.nodes[0]!.httpUrl).host }, 3, "such as a node's HTTP port"],
    [{ MAPLEJUICE_NODE: 'a b' }, 2, 'is no address'],
    [{ MAPLEJUICE_NODE: '7402' }, 2, 'is no address'],
    [{ MAPLEJUICE_SECRET: 'wrong' }, 2, 'different secret'],
    [{ MAPLEJUICE_SECRET: undefined }, 2, "Cannot read the cluster's secret"],
  ] as const) {
    const outcome = await cluster.run(['ml'], { env });
    expect(outcome).toMatchObject({ status, stdout: '', stderr: expect.stringContaining(message) });
  }
});

test('with the majority lost, status says so, and recover explains and acts only on a yes', async () => {
  const cluster = await startCluster(3);
  expect((await cluster.run(['recover', '--force'])).status).toBe(1);
  const [survivor, ...lost] = cluster.nodes.toReversed();
  await Promise.all(lost.map((node) => node.kill()));
  await expect
    .poll(async () => (await survivor!.members()).filter(({ state }) => state === 'failed'))
    .toHaveLength(2);
  expect(await cluster.run(['status'])).toMatchObject({
    status: 3,
    stdout: expect.stringMatching(/Master +none/),
  });

  const piped = await cluster.run(['recover'], { input: 'y\n' });
  expect(piped.status).toBe(1);
  expect(piped.stderr).toMatch(new RegExp(`Survivors: ${survivor!.address}\n.*The risk.*--force`, 's'));
  for (const [answer, status] of [
    ['n', 1],
    ['y', 0],
  ] as const) {
    const terminal = onTerminal(cluster, ['recover']);
    await terminal.see('Recover? [y/N] ');
    terminal.type(`${answer}\r`);
    expect((await terminal.outcome).status).toBe(status);
  }
  expect(await cluster.json(['status'])).toMatchObject({ master: survivor!.address });
});
