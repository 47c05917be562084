import { globSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { StagingFile } from '../../../src/jobs/executor/input-staging.ts';
import { fetchRuns, readRuns, serveRuns } from '../../../src/jobs/executor/shuffle.ts';
import { RpcClient } from '../../../src/net/rpc-client.ts';
import { Router, listen } from '../../../src/net/rpc-server.ts';
import { deriveKeys, generateSecret } from '../../../src/net/secret.ts';
import { startCluster } from '../../support/cluster.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';

const TEXT = '0123456789'.repeat(300_000);

async function startHolder(misbehave?: (router: Router) => void) {
  const router = new Router();
  const folder = temporaryFolder({ runs: TEXT, other: 'no run' });
  serveRuns(router, (id, file) => (id === 'a' && file === 'runs' ? join(folder, file) : undefined));
  misbehave?.(router);
  const keys = deriveKeys(generateSecret());
  const listener = await listen({ host: '127.0.0.1', port: 0, keys, router });
  const rpc = new RpcClient(keys);
  onTestFinished(() => (rpc.close(), listener.close()));
  return async (ranges: [file: string, start: number, end: number][]) => {
    await using stagingFile = new StagingFile(join(temporaryFolder(), 'staged'), 0);
    const wanted = ranges.map(([file, start, end], index) => ({
      locator: `run ${index}`,
      attemptId: 'a',
      file,
      start,
      end,
    }));
    const holder = { id: 'holder', address: `127.0.0.1:${listener.port}` };
    const extents = await fetchRuns(rpc, holder, wanted, stagingFile, new AbortController().signal);
    const fetched = readFileSync(stagingFile.path, 'latin1');
    return extents.map(({ offset, start, end }) => fetched.slice(offset, offset + end - start));
  };
}

test('any number of ranges arrive, large and small', async () => {
  const fetch = await startHolder();
  const bounds = [[3, 2_500_001], ...Array.from({ length: 2100 }, (_, index) => [index, index + 7])] as [
    number,
    number,
  ][];
  const fetched = await fetch(bounds.map(([start, end]) => ['runs', start, end]));
  expect(fetched.join() === bounds.map(([start, end]) => TEXT.slice(start, end)).join()).toBe(true);
});

test.each([
  ['a file that is no local run', 'other', 1],
  ['a range past the end', 'runs', TEXT.length + 1],
])('%s is lost input, by its locator', async (_, file, end) => {
  const fetch = await startHolder();
  const fetching = fetch([
    ['runs', 0, 5],
    [file, 0, end],
  ]);
  await expect(fetching).rejects.toMatchObject({ failure: { badInput: 'run 1' } });
});

test('a holder that stalls is given up', async () => {
  async function* stall() {
    yield Buffer.from('012');
    await new Promise(() => undefined);
  }
  const fetch = await startHolder((router) => router.handleStream(readRuns, stall));
  await expect(fetch([['runs', 0, 5]])).rejects.toMatchObject({ failure: { badInput: 'run 0' } });
});

test('local runs that are deleted or rotten are made again, and use no attempt', async () => {
  const cluster = await startCluster(2, { env: { MAPLEJUICE_THREADS: '1' } });
  const cwd = temporaryFolder({ in: 'a\nb\nc\n' });
  const maple = `read line; echo $line; while [ $line = c ] && [ ! -e ${cwd}/go ]; do sleep 0.05; done`;
  const options = ['--maples', '3', '--juices', '1', '--attempts', '1', '--no-speculation'];
  const job = cluster.begin(['run', '--maple', maple, 'in', ...options], { cwd });
  const succeeded = () =>
    cluster.nodes.flatMap((node) => node.log().match(/ended on this node.*succeeded/g) ?? []);
  await waitFor(() => succeeded().length === 2);
  const runs = globSync(join(cluster.folder, 'node-*/tmp/*/*/runs')).filter(
    (path) => statSync(path).size > 0,
  );
  expect(runs).toHaveLength(2);
  rmSync(runs[0]!);
  writeFileSync(runs[1]!, readFileSync(runs[1]!).fill('?', 8, 10));
  writeFileSync(join(cwd, 'go'), '');
  expect(await job.outcome).toMatchObject({ status: 0, stdout: 'a\nb\nc\n' });
  expect(cluster.nodes.map((node) => node.log()).join('')).toContain('its input is lost');
});
