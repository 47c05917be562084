import { expect, test } from 'vitest';
import { identify } from '../../../src/client/cluster-methods.ts';
import { clusterForFile, emptyCluster } from '../../support/cluster.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { CTRL_C, CTRL_D, PROMPT, UP, onTerminal, shellCommand } from '../terminal.ts';

const shared = clusterForFile(1);

test('piped lines give what the same commands give in a shell, up to exit', async () => {
  const input = '\ufeff# a script\r\n\r\nid # mine\r\n"ml"\rexit\nbogus\n';
  const outcome = await shared.run(['console', '--json'], { input });
  const direct = await Promise.all(['id', 'ml'].map((name) => shared.ok([name, '--json'])));
  expect(outcome).toMatchObject({
    status: 0,
    stderr: '',
    stdout: direct.map(({ stdout }) => stdout).join(''),
  });
});

test('every piped line runs, and the status is that of the first failure', async () => {
  const input = `id --node 127.0.0.1:${await shared.freePort()}\nbogus\ngrep 'open\nnode\nrun sort -\nid`;
  const { status, stdout, stderr } = await shared.run(['console'], { input });
  expect(status).toBe(3);
  expect(stderr).toMatch(
    /No node answers.*unknown command.*Close the quote.*inside a console.*- has no data/s,
  );
  expect(stdout).toContain(shared.nodes[0]?.address);
});

test('on a terminal it completes, and remembers lines from one run to the next', async () => {
  writeFiles(shared.home, { '.maplejuice/other': '' });
  const first = onTerminal(shared, ['console']);
  await first.see(PROMPT);
  first.type('stat');
  await first.see('stat');
  first.type('\t');
  await first.see('us ');
  first.type('\r');
  await first.see('Survives', PROMPT);
  first.type(CTRL_D);
  expect((await first.outcome).status).toBe(0);

  const second = onTerminal(shared, ['console']);
  await second.see(PROMPT);
  second.type(`${UP}\rml\rexit\r`);
  await second.see('Survives', /ROLE +ID/);
  expect((await second.outcome).status).toBe(0);
});

async function nodeOnTerminal(...args: string[]) {
  const cluster = emptyCluster();
  const port = await cluster.freePort();
  const terminal = onTerminal(cluster, ['node', '--port', String(port), ...args]);
  const identity = () => cluster.rpc.call({ address: `127.0.0.1:${port}` }, identify, {});
  return { cluster, terminal, identity };
}

test("a node's own console founds a cluster, shows the log, and stops the node at exit", async () => {
  const { terminal, identity } = await nodeOnTerminal('--log2screen');
  await terminal.see('To found one, type: introducer', PROMPT);
  terminal.type('introducer\rml\rhelp\r');
  await terminal.see(/Z INFO /, /alive +master/, 'Tab completes', PROMPT);
  terminal.type('exit\r');
  expect((await terminal.outcome).status).toBe(0);
  await expect(identity()).rejects.toMatchObject({ code: 'unreachable' });
});

test('Ctrl-C there cancels a command or a line; only twice at an empty prompt does it stop the node', async () => {
  const { terminal, identity } = await nodeOnTerminal('--introducer');
  await terminal.see(PROMPT);
  terminal.type('recover --release\r');
  await terminal.see('[y/N] ');
  await identity();
  terminal.type(CTRL_C);
  await terminal.see('Cancelled.', PROMPT);
  terminal.type(`half a line${CTRL_C}ml\r`);
  await terminal.see(/alive +master/, PROMPT);
  terminal.type(CTRL_C);
  await terminal.see('press Ctrl-C again');
  await identity();
  terminal.type(CTRL_C);
  expect((await terminal.outcome).status).toBe(0);
});

test('a question at a console gets its answer, and the next line goes to the console again', async () => {
  const { terminal } = await nodeOnTerminal('--introducer');
  await terminal.see(PROMPT);
  for (const [answer, result] of [
    ['\r', 'Not confirmed'],
    ['Yes\r', 'Deleted 0 blocks'],
  ] as const) {
    terminal.type('recover --release\r');
    await terminal.see('[y/N] ');
    terminal.type(answer);
    await terminal.see(result, PROMPT);
  }
});

test('SIGTERM stops a node with status 0 while its console runs a command, and ends the command', async () => {
  const cluster = emptyCluster();
  const node = shellCommand(['node', '--introducer', '--port', String(await cluster.freePort())]);
  const terminal = onTerminal(cluster, `echo pid $$; exec ${node}`);
  await terminal.see(PROMPT);
  terminal.type('recover --release\r');
  await terminal.see('[y/N] ');
  process.kill(Number(/pid (\d+)/.exec(terminal.screen())?.[1]), 'SIGTERM');
  await terminal.see('Cancelled.');
  expect((await terminal.outcome).status).toBe(0);
});

test('with --headless there is no prompt on a terminal either, and Ctrl-C stops the node', async () => {
  const { terminal } = await nodeOnTerminal('--headless');
  await terminal.see('run: maplejuice introducer --node');
  terminal.type(CTRL_C);
  expect((await terminal.outcome).status).toBe(0);
  expect(terminal.screen()).not.toMatch(PROMPT);
});

test("a node in a shell's background leaves the terminal alone, and serves", async () => {
  const cluster = emptyCluster();
  const port = await cluster.freePort();
  const node = shellCommand(['node', '--introducer', '--port', String(port)]);
  const terminal = onTerminal(cluster, `set -m; ${node} & trap "kill $!" EXIT; read; kill $!; wait $!`);
  await terminal.see('To add a node');
  await waitFor(() => cluster.rpc.call({ address: `127.0.0.1:${port}` }, identify, {}));
  terminal.type('\r');
  expect((await terminal.outcome).status).toBe(0);
  expect(terminal.screen()).not.toMatch(PROMPT);
});
