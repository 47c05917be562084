// `append` on real nodes: beside a running job, and through the master's death.

import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../../src/client/connection.ts';
import { appendFile } from '../../../src/client/files/put-file.ts';
import { deriveKeys } from '../../../src/net/secret.ts';
import { waitFor } from '../../support/waiting.ts';
import { sharedCluster } from './shared-cluster.ts';

const cluster = sharedCluster(3);

test('it makes a file and adds to it unasked, and a running job reads the file as it was', async () => {
  writeFileSync(join(cluster.folder, 'local'), 'b\n');
  await cluster.ok(['append', '-', 'logs/all'], { input: 'a\n' });
  expect(await cluster.json(['append', 'local', 'logs/all'])).toEqual({ name: 'logs/all', appended: 2 });
  const [begun, go] = ['begun', 'go'].map((name) => join(cluster.folder, name));
  // The first attempt fails, so that the second opens the file after the append.
  const maple = `test -e ${go} && exec cat; touch ${begun}; until test -e ${go}; do sleep 0.05; done; exit 1`;
  const job = cluster.ok(['run', '--maple', maple, 'sdfs:logs/all']);
  await waitFor(() => existsSync(begun));
  await cluster.ok(['append', '-', 'logs/all'], { input: 'c\n' });
  writeFileSync(go, '');
  expect((await job).stdout).toBe('a\nb\n');
  expect((await cluster.ok(['run', 'sort', 'sdfs:logs/all'])).stdout).toBe('a\nb\nc\n');
  const refused = await cluster.run(['append', 'local', 'logs']);
  expect(refused).toMatchObject({ status: 1, stderr: expect.stringContaining('is a folder') });
});

test("each writer's appends count once and in order, though the master dies among them", async () => {
  const master = await cluster.settled();
  const asked = cluster.nodes.find((node) => node !== master);
  const connection = connect({ address: asked.address, keys: deriveKeys(cluster.secret) });
  onTestFinished(() => connection.close());
  const linesOf = (writer) => Array.from({ length: 10 }, (_, at) => `${writer}${at}`);
  await Promise.all(
    [...'abcd'].map(async (writer) => {
      for (const line of linesOf(writer)) {
        await appendFile(connection, Readable.from([Buffer.from(`${line}\n`)]), 'busy');
        if (line === 'a3') void master.kill();
      }
    }),
  );
  const lines = (await asked.ok(['cat', 'busy'])).stdout.split('\n');
  for (const writer of 'abcd') expect(lines.filter((line) => line[0] === writer)).toEqual(linesOf(writer));
});
