// `--incremental` and `--resume` on one machine, through random histories of edits.

import { join } from 'node:path';
import { test } from 'vitest';
import { maplejuice } from '../../support/command.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { checkHistories, type JobKind, type Site } from './histories.ts';

function openSite(): Site {
  const folder = temporaryFolder();
  const env = { MAPLEJUICE_CACHE: join(folder, 'cache'), MAPLEJUICE_NODE: undefined };
  let threads = 2;
  return {
    folder,
    isCluster: false,
    run: (words, inputs, output) =>
      maplejuice(['run', ...words, ...inputs, '-o', output, '--threads', `${threads}`], { cwd: folder, env }),
    changeMachines() {
      threads = 1 + (threads % 3);
    },
  };
}

const KINDS: JobKind[] = [
  { words: '--maple maple.sh --juice juice.sh --header', hasLargeFile: true },
  { words: '--maple maple.sh --juices 0', output: 'out.gz' },
  { words: '--maple maple.sh --combine sum --juice juice.sh' },
  { words: '--maple maple.sh --combine combine.sh --juice sum --partitioner hash --juices 3' },
  { words: '--maple maple.sh --juice juice.sh --sort-values --maples 5 --header', output: 'out.gz' },
  { words: 'job.mjs --header --partitioner hash --juices 2' },
  { words: 'job.mjs --maples 3' },
];

test.for(KINDS.map((kind, index) => ({ ...kind, seed: index + 1 })))(
  'each job gives what a clean run does, and maps only what it must: $words',
  { timeout: process.env.EXTRA_HISTORIES ? 0 : undefined },
  ({ seed, ...kind }) => checkHistories(kind, { seed, stepCount: 4 }, openSite),
);
