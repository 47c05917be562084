// The manual's backup, restored on another cluster.

import { expect, test } from 'vitest';
import { startCluster } from '../../support/cluster.ts';
import { temporaryFolder } from '../../support/folders.ts';

test('a restored PREFIX is read, appended to and juiced, and still knows its sources', async () => {
  const [from, to] = await Promise.all([startCluster(1), startCluster(1)]);
  const cwd = temporaryFolder();
  await from.ok(['put', '-', 'in/log'], { input: 'the\t1\n' });
  await from.ok(['append', '-', 'in/log'], { input: 'the\t2\na\t5\n' });
  await from.ok(['maple', 'cat', '2', 'wc', 'in']);
  await from.ok(['maple', 'true', '1', 'none', 'in']);
  // A source that was appended to has no digest, and one that was renamed is known only by its id.
  await from.ok(['rename', 'in/log', 'in/log.1']);
  expect(await from.json(['getdir', '/', 'backup/'], { cwd })).toMatchObject({ files: 3 });
  expect(await to.json(['putdir', 'backup/', '/'], { cwd })).toMatchObject({ stored: 3 });

  expect(await to.json(['ls'])).toMatchObject([
    { name: 'in/log.1' },
    { name: 'none', keyed: true },
    { name: 'wc', keyed: true },
  ]);
  expect((await to.ok(['cat', 'wc_the', 'none'])).stdout).toBe('the\t1\nthe\t2\n');
  await to.ok(['put', '-', 'in/log'], { input: 'the\t10\n' });
  await to.ok(['maple', 'cat', '2', 'wc', 'in', '--append']);
  await to.ok(['juice', 'sum', '2', 'wc', 'sums', 'delete_input=1']);
  expect((await to.ok(['cat', 'sums'])).stdout).toBe('a\t5\nthe\t13\n');
});
