// `--incremental` and `--resume` on a cluster whose size changes, through random histories of edits.

import { statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { test } from 'vitest';
import { clusterForFile } from '../../support/cluster.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { checkHistories, type Site } from './histories.ts';

const MAX_NODES = 4;

const cluster = clusterForFile(1);

/** No node is stopped, as its runs would have to be made again. */
async function changeMachines() {
  if (cluster.running.length < MAX_NODES) await cluster.grow(1);
}

function siteForRun(): Site {
  const folder = temporaryFolder();
  return {
    folder,
    isCluster: true,
    run: (words, inputs, output) => cluster.run(['run', ...words, ...inputs, '-o', output], { cwd: folder }),
    changeMachines,
  };
}

/** It stores the inputs that have changed, and reads the PREFIX back with a juice. */
function siteForMaple(): Site {
  const folder = temporaryFolder();
  const here = { cwd: folder };
  const stored = (name: string) => `${basename(folder)}/${name}`;
  const puts = new Map<string, Promise<unknown>>();
  function put(name: string) {
    const version = `${name} ${statSync(join(folder, name)).ctimeMs}`;
    if (!puts.has(version)) puts.set(version, cluster.ok(['put', name, stored(name), '--force'], here));
    return puts.get(version);
  }
  return {
    folder,
    isCluster: true,
    async run([, maple, , maples, ...words], inputs, output) {
      await Promise.all(inputs.map(put));
      const [prefix, result] = [stored(`${output}-keys`), stored(`${output}-result`)];
      const outcome = await cluster.run(
        ['maple', maple, maples, prefix, ...inputs.map(stored), ...words, '--force'],
        here,
      );
      if (outcome.status !== 0) return outcome;
      await cluster.ok(['juice', 'cat', '1', prefix, result, '1', '--force'], here);
      await cluster.ok(['get', result, output], here);
      return outcome;
    },
    changeMachines,
  };
}

test('each job of executables is as a clean run, with no needless maple', () =>
  checkHistories(
    { words: '--maple maple.sh --juice juice.sh --header', hasLargeFile: true },
    { seed: 1, incremental: ['machines', 'change unseen'], resumed: ['juice'] },
    siteForRun,
  ));

test('each job of a module with stages is as a clean run, with no needless maple', () =>
  checkHistories(
    { words: 'job.mjs --partitioner hash --juices 2' },
    { seed: 2, incremental: ['remove'], resumed: ['machines'] },
    siteForRun,
  ));

test('each `maple` stores what a clean run does', () =>
  checkHistories(
    { words: '--maple maple.sh --maples 3' },
    { seed: 3, incremental: ['change'], resumed: ['comment'] },
    siteForMaple,
  ));
