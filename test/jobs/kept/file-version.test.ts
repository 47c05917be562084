// A file's version must change with every write, however coarse the file system's clock is.

import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { awaitNextTick, fileVersionOf } from '../../../src/jobs/kept/file-version.ts';
import { temporaryFolder } from '../../support/folders.ts';

test('a file that is rewritten as soon as it may be read gets another version', async () => {
  const path = join(temporaryFolder(), 'log');
  const versions = new Set<string>();
  for (let round = 0; round < 10; round++) {
    writeFileSync(path, String(round));
    const stats = statSync(path);
    const version = fileVersionOf(stats);
    await awaitNextTick([{ stats }]);
    expect(fileVersionOf(statSync(path))).toBe(version);
    versions.add(version);
  }
  expect(versions.size).toBe(10);
});

test('a stamp in whole seconds is trusted only once no write could repeat it', () => {
  const stamp = { dev: 1, ino: 2, size: 3, mtimeMs: 10_000, ctimeMs: 10_000 };
  expect(fileVersionOf(stamp, 11_900)).not.toBe(fileVersionOf(stamp, 11_900));
  expect(fileVersionOf(stamp, 13_000)).toBe(fileVersionOf(stamp, 14_000));
});
