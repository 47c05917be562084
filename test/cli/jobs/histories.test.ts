// `--incremental` and `--resume` on one machine, through random histories of edits.

import { join } from 'node:path';
import { test } from 'vitest';
import { maplejuice } from '../../support/command.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { checkHistories, type Coverage, type JobKind, type Site } from './histories.ts';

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

const KINDS: (JobKind & Omit<Coverage, 'seed'>)[] = [
  {
    words: '--maple maple.sh --juice juice.sh --header',
    hasLargeFile: true,
    incremental: ['machines', 'change'],
    resumed: ['juice'],
  },
  {
    words: '--maple maple.sh --juices 0',
    output: 'out.gz',
    incremental: ['remove', 'repeat'],
    resumed: ['comment', 'reorder'],
  },
  {
    words: '--maple maple.sh --combine sum --juice juice.sh',
    incremental: ['helper', 'change unseen'],
    resumed: ['maple'],
  },
  {
    words: '--maple maple.sh --combine combine.sh --juice sum --partitioner hash --juices 3',
    incremental: ['variable', 'rename'],
    resumed: ['change unseen'],
  },
  {
    words: '--maple maple.sh --juice juice.sh --sort-values --maples 5 --header',
    output: 'out.gz',
    incremental: ['maple', 'machines'],
    resumed: ['add'],
  },
  {
    words: 'job.mjs --header --partitioner hash --juices 2',
    incremental: ['add', 'reorder'],
    resumed: ['comment', 'variable'],
  },
  { words: 'job.mjs --maples 3', incremental: ['helper', 'change'], resumed: ['remove'] },
];

test.for(KINDS.map((kind, index) => ({ ...kind, seed: index + 1 })))(
  'each job is as a clean run, with no needless maple: $words',
  (kind) => checkHistories(kind, kind, openSite),
);
