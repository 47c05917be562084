// Tagged inputs and `join` on a cluster.

import { expect, test } from 'vitest';
import { sharedCluster } from './shared-cluster.ts';
import { lines, rerunOf } from './shell.ts';

const FILES = {
  a: '1\n',
  b: '2\n',
  'orders.csv': `id,customer\n${lines(20_000, (n) => `${n},${n % 2 === 0 ? 7 : n % 500 || ''}`)}`,
  'customers.jsonl': lines(400, (id) =>
    JSON.stringify({ id, name: `N${id}`, ...(id === 399 && { vip: true }) }),
  ),
};
const { shell, ok } = sharedCluster(
  2,
  FILES,
  'for f in a b orders.csv customers.jsonl; do maplejuice put $f $f; done',
);
const SHOW = `'sed "s/^/k\\t\${MAPLEJUICE_TAG-none} /"'`;
const QUERY = '--env ON=customer=id --env HOW=left';

async function valuesOf(line) {
  return (await ok(`${line} | cut -f2 | paste -sd,`)).stdout.trim();
}

test('stored, packed and piped inputs keep their tags and their order', async () => {
  const inputs = '--input x=b --input y=a a --input z=sdfs:b --input x=sdfs:b --input w=-';
  const run = `echo 3 | maplejuice run --maple ${SHOW} ${inputs}`;
  expect(await valuesOf(run)).toBe('x 2,y 1,none 1,z 2,x 2,w 3');
  expect(await valuesOf(`${run} --sample 4`)).toBe('x 2,y 1,none 1,z 2');
});

test('kept work goes by the tag too', async () => {
  const run = `maplejuice run --maple ${SHOW} --incremental`;
  expect(await valuesOf(`${run} --input x=sdfs:a --input y=b`)).toBe('x 1,y 2');
  expect(await valuesOf(`${run} --input y=sdfs:a --input x=b --input x=sdfs:a`)).toBe('y 1,x 2,x 1');
});

test('maple --append skips a source only under a tag that the PREFIX has it with', async () => {
  await ok(
    `maplejuice maple ${SHOW} 1 p --input x=a b
     maplejuice maple ${SHOW} 1 p --input x=a --input y=a --input x=b b --append`,
  );
  expect(await valuesOf('maplejuice cat p_k')).toBe('x 1,none 2,y 1,x 2');
});

test('--rerun gives the failed task its tag', async () => {
  const maple = `'echo "saw $MAPLEJUICE_TAG" >&2; test $MAPLEJUICE_TAG = x'`;
  const { stderr } = await shell(
    `maplejuice run --maple ${maple} --input x=sdfs:a --input y=sdfs:a --attempts 1`,
  );
  const rerun = await shell(rerunOf(stderr));
  expect([rerun.status, rerun.stderr]).toEqual([1, expect.stringContaining('saw y')]);
});

test('join gives the bytes of a local job, also as maple and juice', async () => {
  await ok(
    `here run join orders.csv customers.jsonl ${QUERY} > ours; test $(wc -l < ours) = 20000
     maplejuice run join sdfs:orders.csv customers.jsonl ${QUERY} --maples 5 --juices 3 | cmp - ours
     maplejuice maple join 3 j orders.csv customers.jsonl ${QUERY}
     maplejuice juice join 2 j joined delete_input=0 --env ON=customer=id
     maplejuice cat joined | cmp - ours`,
  );
  const other = await shell(
    'maplejuice juice join 2 j other delete_input=0 --env ON=customer=id --env HOW=inner',
  );
  expect([other.status, other.stderr]).toEqual([1, expect.stringContaining('its maple ran with HOW=left')]);
  const appended = await shell(`maplejuice maple join 1 j orders.csv customers.jsonl ${QUERY} --append`);
  expect([appended.status, appended.stderr]).toEqual([
    2,
    expect.stringContaining('takes its inputs in order'),
  ]);
});

test('a missing key field names its file, whether a task or the master finds that', async () => {
  const run = 'maplejuice run join sdfs:orders.csv sdfs:customers.jsonl --maples 40 --env';
  const byTask = await shell(`${run} ON=nope=id`);
  expect(byTask.stderr).toContain('sdfs:orders.csv has no field "nope"');
  expect((await shell(rerunOf(byTask.stderr))).stderr).toContain('sdfs:orders.csv has no field "nope"');
  expect((await shell(`${run} ON=id=nope`)).stderr).toContain('sdfs:customers.jsonl has no field "nope"');
});
