// What differs on a terminal: overwriting a fresh file is asked about, not refused, and transfers show a bar.

import { execFileSync } from 'node:child_process';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { CTRL_C, onTerminal, shellCommand } from '../terminal.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { sharedCluster } from './shared-cluster.ts';

const cluster = sharedCluster(1);

async function freshFile(name: string) {
  await cluster.ok(['put', '-', name], { input: 'old' });
  return {
    replacement: join(temporaryFolder({ new: 'new' }), 'new'),
    content: async () => (await cluster.ok(['cat', name])).stdout,
  };
}

test('without a terminal a fresh file is kept, whatever stdin says, unless --force is given', async () => {
  const { replacement, content } = await freshFile('piped');
  const refused = await cluster.run(['put', replacement, 'piped'], { input: 'yes\n' });
  expect(refused.status).toBe(1);
  expect(refused.stderr).toMatch(/^error: .*piped.*--force/);
  expect(await content()).toBe('old');
  await cluster.ok(['put', replacement, 'piped', '--force']);
  expect(await content()).toBe('new');
});

test.each([
  ['yes', 'y\r', 0, 'new'],
  ['Enter', '\r', 1, 'old'],
  ['Ctrl-C', CTRL_C, 130, 'old'],
])('on a terminal it asks, and the answer is %s', async (name, keys, status, expected) => {
  const { replacement, content } = await freshFile(name);
  const terminal = onTerminal(cluster, ['put', replacement, name]);
  await terminal.see(new RegExp(`${name} was written \\d+ s ago. Overwrite\\? \\[y/N\\]`));
  terminal.type(keys);
  expect((await terminal.outcome).status).toBe(status);
  expect(await content()).toBe(expected);
});

test('a put from a pipe shows how much has gone, and a get shows a bar', async () => {
  const pipe = join(temporaryFolder(), 'pipe');
  execFileSync('mkfifo', [pipe]);
  const putting = onTerminal(cluster, `${shellCommand(['put', '-', 'large'])} < ${pipe}`);
  const writer = await open(pipe, 'w');
  await writer.writeFile(Buffer.alloc(31 * MIB));
  await putting.see(/put {2}16\.0 MiB {2}[\d.]+ \w+\/s/);
  await writer.close();
  await putting.see('Stored large (31.0 MiB).');

  const getting = onTerminal(cluster, ['get', 'large', pipe]);
  const reader = await open(pipe);
  // A get runs about 9 MiB ahead of its reader, so more than that must be left.
  for (let readBytes = 0; readBytes < 9 * MIB;) readBytes += (await reader.read()).bytesRead;
  await getting.see(/get {2}█+░+ {2}\d+% {2}[\d.]+ \w+\/s {2}.+ left/);
  await reader.readFile();
  await reader.close();
  await getting.see('Fetched large (31.0 MiB)');
  expect((await getting.outcome).status).toBe(0);
});
