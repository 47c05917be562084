// The cluster's cases check bytes, say how to get a missing peer, and leave nothing behind however they end.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { atLeast, atMost, ratio, under, worstTime } from '../../bench/cluster/figures.ts';
import { isRunning, waitFor } from '../support/waiting.ts';
import { REAL, bench, startBench } from './harness.ts';

const NOTING_NODES = `[ "$1" = node ] && echo $$ >> "\${0%/*}/pids"\n${REAL}`;

function nodePids(folder: string) {
  return readFileSync(join(folder, 'pids'), 'utf8').trim().split('\n').map(Number);
}

test('a deadline goes by the worst run, and a ratio by the medians', () => {
  expect(worstTime('', [1, 9, 2], atMost(8))).toMatchObject({ value: 9, required: { met: false } });
  expect(worstTime('', [8], under(8)).required?.met).toBe(false);
  expect(ratio('', [6, 60, 5], [2, 1, 3], atLeast(3))).toMatchObject({ value: 3, required: { met: true } });
});

test('wrong bytes fail their case; the next one still runs, without its missing peer', async () => {
  const script = `[ "$1" = cat ] && exec cat /dev/null\n${NOTING_NODES}`;
  const { status, stdout, folder, read, results, scratchFolders } = await bench(
    ['--only', 'failover,transfers'],
    script,
  );
  expect(status).toBe(1);
  const [failover, transfers] = results().cluster;
  expect(failover).toMatchObject({ figures: [], failure: 'The bytes of file-0 are wrong.' });
  expect(read('failover.log')).toContain('has failed');
  expect(transfers!.figures[0]!.value).toBeGreaterThan(0);
  expect(stdout).toMatch(/`put` throughput.*\| not measured .*\| at least 1\.25x +\|/);
  expect(stdout).toContain('Install it with: conda install -c conda-forge seaweedfs');
  expect(read('results.md')).toBe(stdout);
  expect(nodePids(folder).filter(isRunning)).toEqual([]);
  expect(scratchFolders()).toEqual([]);
});

test('a `cp` whose bytes go through the client misses its target', async () => {
  const script = `[ "$1" = cp ] && { "$0" cat "$2" | "$0" put - "$3"; exit; }\n${REAL}`;
  const { status, results } = await bench(['--only', 'cp'], script);
  expect(status).toBe(0);
  const traffic = results().cluster[0]!.figures.find(({ required }) => required);
  expect(traffic).toMatchObject({ unit: 'KiB', required: { met: false } });
});

test('Ctrl-C ends the nodes and removes their data', async () => {
  const { child, outcome, folder, scratchFolders } = startBench(['--only', 'failover'], NOTING_NODES);
  await waitFor(() => nodePids(folder).length === 4);
  // A stopped node cannot end by itself.
  for (const pid of nodePids(folder)) process.kill(pid, 'SIGSTOP');
  child.kill('SIGINT');
  expect((await outcome).status).toBe(130);
  await waitFor(() => !nodePids(folder).some(isRunning));
  expect(scratchFolders()).toEqual([]);
});
