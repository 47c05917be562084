// How a job is cut into tasks, and that the result does not depend on it.

import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { lines, outputOf, succeed } from './shell.ts';

const RECORDS = lines(20_000, (index) => `key${(index * 7919) % 3001}\t${index}`);

function numbersOf(text: string) {
  return text.trim().split(/\s+/).map(Number);
}

test.each([
  '',
  '--maples 7 --juices 5 --threads 3',
  '--maples 3 --juices 4 --partitioner hash --no-speculation',
  '--maples 2 --juices 3 --memory 64K',
  '--juices 3 --partitioner hash --memory 64k --threads 1',
])('the result is that of a stable sort, with the options "%s"', async (options) => {
  const line = `maplejuice run --maple cat --juice cat in ${options} | cmp - <(LC_ALL=C sort -s -k1,1 in) && echo same`;
  expect(await outputOf(line, { in: RECORDS })).toBe('same\n');
});

test('--maples cuts even a small input, --no-split none, and --juices 0 keeps input order', async () => {
  const files = { a: 'z\ny\nx\n', b: 'w\n' };
  const run = `maplejuice run --maple 'paste -sd+' --juices 0`;
  expect(await outputOf(`${run} --maples 3 a`, files)).toBe('z\ny\nx\n');
  expect(await outputOf(`${run} --maples 9 --no-split a b`, files)).toBe('z+y+x\nw\n');
});

test('range tasks are even, though all keys share a prefix', async () => {
  const files = { in: lines(40_000, (index) => `https://example.org/${(index * 7919) % 40_000}`) };
  const sizes = numbersOf(await outputOf(`maplejuice run --maple cat --juice 'wc -l' --juices 4 in`, files));
  expect(sizes).toHaveLength(4);
  for (const size of sizes) expect(Math.abs(size - 10_000)).toBeLessThan(2000);
});

test("juice's output is never sorted again", async () => {
  const line = `maplejuice run --maple cat --juice 'sort -k2,2nr | head -n 2' --juices 1 in`;
  expect(await outputOf(line, { in: 'a\t1\nb\t2\nc\t3\n' })).toBe('c\t3\nb\t2\n');
});

test('one key may have more values than --memory holds, which spill to --tmp', async () => {
  const folder = temporaryFolder({ in: lines(300_000, (index) => `hot\t${index}`) });
  const line = `maplejuice run --maple cat --juice 'cat; pwd >&2' --memory 256K --tmp spill in -o out --json --log-dir logs`;
  expect(JSON.parse(await outputOf(line, folder)).spills).toBeGreaterThan(10);
  expect(await outputOf('cmp in out && ls -A spill && cat logs/*', folder)).toMatch(
    new RegExp(`^${folder}/spill/`),
  );
});

test('--threads sets how many tasks run at once', async () => {
  const files = { in: 'a\nb\nc\n' };
  const alone = `"mkdir $PWD/lock && cat && rmdir $PWD/lock" --threads 1`;
  const together = `"read l; touch $PWD/at-\\$l; until ls $PWD/at-{a,b,c} &>/dev/null; do sleep 0.05; done; echo \\$l" --threads 3`;
  for (const options of [alone, together]) {
    const { stdout } = await succeed(`maplejuice run in --maples 3 --attempts 1 --maple ${options}`, files);
    expect(stdout).toBe(files.in);
  }
});
