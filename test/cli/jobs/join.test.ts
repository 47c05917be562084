// The built-in `join`, as a user runs it.

import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { errorOf, lines, outputOf, rerunOf, succeed, usageErrorOf } from './shell.ts';

const FILES = {
  'orders.csv': 'id,customer_id,amount\n1,7,9.50\n2,007,1\n3,,2\n4,7,3\n',
  'customers.jsonl': '{"id":7,"name":"Ada"}\n{"id":null,"name":"Nobody"}\n{"name":"Bo","id":8,"vip":true}\n',
};
const JOIN = 'maplejuice run join --input o=orders.csv --input c=customers.jsonl --env ON=customer_id=id';
const MATCHED =
  '{"o.id":"1","customer_id":"7","amount":"9.50","c.id":7,"name":"Ada","vip":null}\n' +
  '{"o.id":"4","customer_id":"7","amount":"3","c.id":7,"name":"Ada","vip":null}\n';

test('names that clash get their tags, and the shell has no say in HOW', async () => {
  const { stdout, stderr } = await succeed(`HOW=left ${JOIN} -o out; cat out`, FILES);
  expect(stdout).toContain(MATCHED);
  expect(stdout).not.toContain('"007"');
  expect(stdout + stderr).toMatch(/rows of o with no key\D+1/);
});

test('a left join keeps unmatched rows and those with no key, with the same names', async () => {
  expect(await outputOf(`${JOIN} --env HOW=Left`, FILES)).toBe(
    '{"o.id":"3","customer_id":"","amount":"2","c.id":null,"name":null,"vip":null}\n' +
      `{"o.id":"2","customer_id":"007","amount":"1","c.id":null,"name":null,"vip":null}\n${MATCHED}`,
  );
});

test('plain operands go by their names, or by left and right if those are the same', async () => {
  const files = { 'a.csv': 'id,x\n1,a\n', 'b.csv': 'id,x,a.x\n1,b,c\n' };
  expect(await outputOf('maplejuice run join a.csv b.csv --env ON=id', files)).toBe(
    '{"id":"1","a.a.x":"a","b.x":"b","a.x":"c"}\n',
  );
  expect(await outputOf('maplejuice run join a.csv a.csv --env ON=id=id', files)).toBe(
    '{"left.id":"1","left.x":"a","right.id":"1","right.x":"a"}\n',
  );
});

test('the paths of a tag are one input, wherever they are typed', async () => {
  const files = { 'a.csv': '"k,1",x\n1,a\n', 'b.csv': 'k,y\n1,b\n', 'c.tsv': 'x\tk,1\tz\nc\t1\t\n' };
  const inputs = '--input l=a.csv --input r=b.csv --input l=c.tsv';
  expect(await outputOf(`maplejuice run join ${inputs} --env 'ON="k,1" = k'`, files)).toBe(
    '{"k,1":"1","x":"a","z":null,"k":"1","y":"b"}\n{"k,1":"1","x":"c","z":"","k":"1","y":"b"}\n',
  );
});

test('text matches the number or boolean that it spells, but only the same text', async () => {
  const files = {
    'a.csv': 'k\n1.50\n7.0\n1.10\n1.1\nTRUE\nfalse\n100\n007\n',
    'b.jsonl': '{"j":1.5}\n{"j":7}\n{"j":"1.1"}\n{"j":true}\n{"j":"False"}\n{"j":1}\n',
  };
  const command = 'maplejuice run join a.csv b.jsonl --env ON=k=j --output-format csv';
  expect(await outputOf(`${command} --env HOW=left`, files)).toBe(
    'k,j\n007,\n1.1,1.1\n1.10,\n1.50,1.5\n100,\n7.0,7\nfalse,\nTRUE,true\n',
  );
  const { stdout, stderr } = await succeed(command, files);
  expect(stdout).toBe('k,j\n1.1,1.1\n1.50,1.5\n7.0,7\nTRUE,true\n');
  expect(stderr).toMatch(/rows of a with no match\D+4/);
});

test('a title and a footer are passed in one input only, as the message advises', async () => {
  const files = { 'a.csv': 'id,x\n1,a\n2,b\n', 'b.csv': 'Report\n\nid;y\n1;4,5\n2;6\nTotal;10,5\n' };
  const command = 'maplejuice run join a.csv b.csv --env ON=id --output-format tsv';
  expect(await errorOf(command, files)).toContain('add --skip-rows b=2.');
  const mended = `${command} --skip-rows b=2 --skip-footer b=1`;
  expect(await outputOf(mended, files)).toBe('id\tx\ty\n1\ta\t4,5\n2\tb\t6\n');
  expect(await outputOf(`${mended} --sample 1`, files)).toBe('id\tx\ty\n1\ta\t4,5\n');
  expect(await usageErrorOf(`${command} --skip-rows c=2`, files)).toContain('which no input has');
});

test('numbers match by their exact value, and are written as they came', async () => {
  const files = {
    'a.jsonl': '{"k":9007199254740993}\n{"k":7.0}\n{"k":1e2}\n',
    'b.csv': 'j,n\n9007199254740992,x\n9007199254740993,y\n7,z\n100,w\n',
  };
  expect(await outputOf('maplejuice run join a.jsonl b.csv --env ON=k=j', files)).toBe(
    '{"k":1e2,"j":"100","n":"w"}\n{"k":7.0,"j":"7","n":"z"}\n{"k":9007199254740993,"j":"9007199254740993","n":"y"}\n',
  );
});

test('a side with only a header still gives its names, and an empty one gives none', async () => {
  const files = { 'a.csv': 'id,x\n1,a\n', 'b.csv': 'id,x\n', 'c.csv': '' };
  const run = 'maplejuice run join --env ON=id --env HOW=left';
  expect(await outputOf(`${run} a.csv b.csv; ${run} a.csv c.csv; ${run} b.csv a.csv`, files)).toBe(
    '{"id":"1","a.x":"a","b.x":null}\n{"id":"1","x":"a"}\n',
  );
});

test.each([
  ['orders.csv --env ON=id', 'join takes 2 inputs, not 1'],
  ['orders.csv orders.csv orders.csv --env ON=id', 'join takes 2 inputs, not 3'],
  ['--input a=orders.csv --input a=orders.csv --env ON=id', 'join takes 2 inputs, not 1'],
  ['orders.csv orders.csv', '--env ON=left_field=right_field'],
  ['orders.csv orders.csv --env ON=a=b=c', 'ON="a=b=c" is not understood'],
  ['orders.csv orders.csv --env ON=id,', 'is not understood'],
  ['orders.csv orders.csv --env ON=id --env HOW=outer', 'HOW is inner or left, not "outer"'],
  ['orders.csv orders.csv --env ON=id --select amount', '--select leaves out "id"'],
])('join %s is refused before any work', async (words, message) => {
  expect(await usageErrorOf(`maplejuice run join ${words}`, FILES)).toContain(message);
});

test('a key field that a file lacks is no bad record, and the message names the file and its fields', async () => {
  const run = 'maplejuice run join orders.csv customers.jsonl --skip-bad 9 --env';
  expect(await errorOf(`${run} ON=customer=id`, FILES)).toContain(
    'orders.csv has no field "customer". Its fields are "id", "customer_id", "amount".',
  );
  expect(await errorOf(`${run} ON=customer_id`, FILES)).toContain(
    'customers.jsonl has no field "customer_id". Its fields are "id", "name", "vip".',
  );
});

test('a file of JSON Lines that is cut lacks a field only if all of its pieces do', async () => {
  const files = { 'a.csv': 'k\n1\n', 'b.jsonl': `${lines(300, (n) => `{"n":${n}}`)}{"k":1}\n` };
  const run = 'maplejuice run join a.csv b.jsonl --maples 5 --env';
  expect(await outputOf(`${run} ON=k`, files)).toBe('{"k":"1","n":null}\n');
  expect(await errorOf(`${run} ON=k=j`, files)).toContain('b.jsonl has no field "j". Its fields are "n"');
});

test('--select keeps the fields that each input has, and --sample takes rows of both', async () => {
  expect(await outputOf(`${JOIN} --select customer_id,id,name --sample 1`, FILES)).toBe(
    '{"customer_id":"7","o.id":"1","c.id":7,"name":"Ada"}\n',
  );
});

test('kept tasks bring their fields, and are not reused for the other side', async () => {
  const folder = temporaryFolder({ 'a.csv': 'k,x\n1,a\n', 'b/1.csv': 'k,x\n1,b\n' });
  const run = async (inputs) => {
    const line = `maplejuice run join ${inputs} --env ON=k --incremental --json -o out --force`;
    return [JSON.parse(await outputOf(line, folder)).reusedTasks, await outputOf('cat out', folder)];
  };
  await run('a.csv b');
  await succeed(`printf 'y,k\\nc,1\\n' > b/2.csv`, folder);
  expect(await run('a.csv b')).toEqual([
    2,
    '{"k":"1","a.x":"a","b.x":"b","y":null}\n{"k":"1","a.x":"a","b.x":null,"y":"c"}\n',
  ]);
  expect(await run('b a.csv')).toEqual([
    0,
    '{"k":"1","b.x":"b","y":null,"a.x":"a"}\n{"k":"1","b.x":null,"y":"c","a.x":"a"}\n',
  ]);
});

test("a user's module sees its inputs' tags and fields, also in the task that a report reruns", async () => {
  const folder = temporaryFolder({
    ...FILES,
    'm.mjs': `export const options = { inputs: [{ tag: 'x' }, { tag: 'y' }] };
      export const mapleRows = (rows, emit, context) => emit(context.tag, context.layoutOf(rows));
      export function juiceBytes(lines, emit, { inputs, fieldsOf }) {
        const last = Buffer.from(lines).toString().trimEnd().split('\\t').at(-1);
        throw new Error(inputs.map(({ tag, fields }) => tag + ':' + fields).join(' ') + ' ' + fieldsOf(last));
      }`,
  });
  const seen = 'orders:id,customer_id,amount customers:id,name,vip id,customer_id,amount';
  const report = await errorOf('maplejuice run m.mjs orders.csv customers.jsonl --attempts 1', folder);
  expect(report).toContain(seen);
  expect(await errorOf(rerunOf(report), folder)).toContain(seen);
});
