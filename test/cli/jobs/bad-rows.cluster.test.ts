// A cluster sets the same rows aside as a local run does, samples them alike, and prints a task's rows as JSON.

import { expect, test } from 'vitest';
import { ORDERS, fixture, jsonLines } from '../../workers/rows/parquet/read.ts';
import { placesIn } from './bad-inputs.ts';
import { ROW_COUNT, ROW_FILES, ROW_REJECTS } from './row-jobs.ts';
import { sharedCluster } from './shared-cluster.ts';
import { rerunOf } from './shell.ts';

const FILES = {
  ...ROW_FILES,
  'more/orders.parquet': fixture('orders'),
  'more/crash.csv': 'id,note\n1,"a\nb"\n2,crash\n',
  'copy.mjs': 'export const mapleRow = (row, emit) => emit(row);',
};
const { shell, ok } = sharedCluster(2, FILES, 'maplejuice putdir in in && maplejuice putdir more more');

test.each(['count.awk', 'count.mjs'])(
  '%s has its bad rows set aside, also when its work is reused',
  async (maple) => {
    const flags = '--maples 3 --skip-bad 5 --rejects list --force --incremental -o out --json';
    for (const isReused of [false, true]) {
      const { stdout } = await ok(`maplejuice run --rows --maple ${maple} --juice sum sdfs:in ${flags}`);
      expect(JSON.parse(stdout).reusedTasks > 0).toBe(isReused);
      expect((await ok('cat out')).stdout).toBe(ROW_COUNT);
      expect(placesIn((await ok('cat list')).stdout)).toEqual(ROW_REJECTS.map((place) => `sdfs:${place}`));
    }
  },
);

test('a sample counts the rows of files in SDFS, and of local ones', async () => {
  const sampleOf = async (inputs) =>
    (await ok(`maplejuice run copy.mjs ${inputs} --juices 0 --sample 3`)).stdout;
  expect(await sampleOf('sdfs:more/orders.parquet')).toBe(jsonLines(ORDERS.slice(0, 3)));
  expect(await sampleOf('more/orders.parquet sdfs:in')).toBe(jsonLines(ORDERS.slice(0, 3)));
  expect(await sampleOf('sdfs:in/a.csv')).toBe(
    '{"id":"0","note":"fine"}\n{"id":"1","note":"two\\nlines"}\n{"id":"2","note":"fine"}\n',
  );
});

test("a failure names the file's line, and its task can be printed", async () => {
  const { stderr } = await shell('maplejuice run count.mjs sdfs:more/crash.csv --attempts 1');
  expect(stderr).toMatch(/crash\.csv, .*line 4\n.*"2,crash"/);
  expect((await ok(`${rerunOf(stderr)} --print-input`)).stdout).toBe(
    '{"id":"1","note":"a\\nb"}\n{"id":"2","note":"crash"}\n',
  );
});
