// Presses Tab in a real shell, and looks at the words that the shell then passes on.

import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { startCluster } from '../../support/cluster.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { onTerminal, shellCommand } from '../terminal.ts';

const ODD_NAME = "it's $(odd): é!";

/** What is typed, and the last word that comes of it. */
const CASES = [
  ['deleted\t', 'deletedir'],
  ['run --sort-v\t', '--sort-values'],
  ['run --partitioner h\t', 'hash'],
  ['run --partitioner=r\t', '--partitioner=range'],
  ['maple --priority h\t', 'high'],
  ['run wordc\t', 'wordcount'],
  ['put my\t', 'my notes.txt'],
  ['run --file=my\t', '--file=my notes.txt'],
  ['get lo\tmo\t', 'logs/monday'],
  ['run sort sdfs:lo\ti\t', `sdfs:logs/${ODD_NAME}`],
  ['cat "logs/i\t', `logs/${ODD_NAME}`],
];

export async function expectCompletions(shell: string, setUp: string): Promise<void> {
  const cluster = await startCluster(1);
  writeFiles(cluster.folder, {
    'my notes.txt': '',
    'tree/monday': '',
    [`tree/${ODD_NAME}`]: '',
    'bin/maplejuice': `#!/bin/bash\n[[ $1 == completion ]] && exec ${shellCommand([])} "$@"\necho "<<\${!#}>>"\n`,
  });
  chmodSync(join(cluster.folder, 'bin/maplejuice'), 0o755);
  await cluster.ok(['putdir', 'tree', 'logs']);
  const terminal = onTerminal(cluster, `PATH=$PWD/bin:$PATH exec ${shell}`);
  terminal.type(`${setUp}; echo "<<"ready">>"\n`);
  const printed = () => [...terminal.screen().matchAll(/<<([^"].*)>>/g)].map(([, word]) => word);
  for (const [index, [keys]] of CASES.entries()) {
    await waitFor(() => printed().length > index);
    terminal.type(`maplejuice ${keys}\n`);
  }
  await expect.poll(() => printed().length).toBeGreaterThan(CASES.length);
  expect(printed().slice(1), terminal.screen()).toEqual(CASES.map(([, word]) => word));
}
