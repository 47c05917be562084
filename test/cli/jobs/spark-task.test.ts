// What a Spark executor does with a local file that another machine has listed.

import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { openInputs } from '../../../src/jobs/inputs.ts';
import { localFileSystem } from '../../../src/storage/local.ts';
import { parseLocation } from '../../../src/storage/location.ts';
import { listSources } from '../../../src/storage/storage.ts';
import { startMaplejuice } from '../../support/command.ts';
import { temporaryFolder } from '../../support/folders.ts';

test.each([
  ['a copy on another machine is read', 'elsewhere', 'a\n', undefined],
  ['a different file on another machine is refused', 'elsewhere', 'b\n', 'was replaced'],
  ['a copy in its place on the same machine is refused', hostname(), 'a\n', 'was replaced'],
])('%s', async (_title, host, text, error) => {
  const folder = temporaryFolder({ listed: 'a\n', copy: text, 'shipped/file': '' });
  const { signal } = new AbortController();
  const [listed] = await openInputs(
    await listSources(localFileSystem, [parseLocation(join(folder, 'listed'))], { signal }),
    undefined,
    folder,
    signal,
  );
  const file = { ...listed, path: join(folder, 'copy'), identity: { ...listed.identity, modifiedMs: 1 } };
  const input = { kind: 'pieces', host, pieces: [{ file, start: 0, end: 2 }] };
  const order = { kind: 'maple', stage: { options: { juices: 0 } }, input, folder, package: folder };
  const { child, outcome } = startMaplejuice(['run', '--spark-task'], { cwd: folder, input: null });
  child.stdin.write(`${JSON.stringify(order)}\n`);
  child.stdout.once('data', () => child.stdin.end());
  const { failure } = JSON.parse((await outcome).stdout);
  if (error) expect(failure.error).toContain(error);
  else expect(readFileSync(join(folder, 'output'), 'utf8')).toBe(text);
});
