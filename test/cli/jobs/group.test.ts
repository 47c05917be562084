// The built-in `group`, as users run it. group-totals.test.ts holds its arithmetic against a plain version.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { errorOf, lines, outputOf, succeed, usageErrorOf } from './shell.ts';

const GROUP = 'maplejuice run group';

test('gives the BY fields and then each aggregate, and passes over empty cells', async () => {
  const files = { 's.csv': 'city,country,x\nOslo,NO,0.1\nBonn,DE,\nOslo,NO,0.2\nOslo,NO,\n,NO,-4\n' };
  const line = `${GROUP} s.csv --env BY=country,city --env AGG=count,count:x,sum:x,min:x,max:x,mean:x`;
  expect(await outputOf(line, files)).toBe(
    '{"country":"DE","city":"Bonn","count":1,"count_x":0,"sum_x":null,"min_x":null,"max_x":null,"mean_x":null}\n' +
      '{"country":"NO","city":"Oslo","count":3,"count_x":2,"sum_x":0.3,"min_x":0.1,"max_x":0.2,"mean_x":0.15}\n' +
      '{"country":"NO","city":null,"count":1,"count_x":1,"sum_x":-4,"min_x":-4,"max_x":-4,"mean_x":-4}\n',
  );
});

test('headers in other letter cases give the same fields, also to join', async () => {
  const files = { 'a.csv': 'Country,AMOUNT\nNO,1\n', 'b.csv': 'amount,country\n2,NO\n' };
  expect(await outputOf(`${GROUP} a.csv b.csv --env BY=country --env AGG=sum:amount`, files)).toBe(
    '{"country":"NO","sum_amount":3}\n',
  );
  expect(await outputOf('maplejuice run join a.csv b.csv --env ON=country', files)).toBe(
    '{"country":"NO","AMOUNT":"1","amount":"2"}\n',
  );
});

test("counts all rows by default, whatever the shell's own variables say", async () => {
  const files = { 'a.csv': 'k\n1\n2\n', 'b.jsonl': '{}\n{"k":1}\n' };
  expect(await outputOf(`BY=k AGG=sum:k ${GROUP} a.csv b.jsonl`, files)).toBe('{"count":4}\n');
});

test('a file with only a header has a total, but no groups', async () => {
  const line = `${GROUP} a.csv --env AGG=count,sum:x; ${GROUP} a.csv --env BY=x`;
  expect(await outputOf(line, { 'a.csv': 'x\n' })).toBe('{"count":0,"sum_x":null}\n');
});

test('gives the same bytes for any tasks, partitioner and memory', async () => {
  const rows = lines(
    30_000,
    (index) => `"${(index * 7919) % 9001}\t\n",${index % 13},${index}.${index % 7}e-${index % 3}`,
  );
  const folder = temporaryFolder({ 'a.csv': `a,b,x\n${rows}` });
  const job = `${GROUP} a.csv --env BY=b,a --env AGG=count,sum:x,mean:x`;
  const whole = await outputOf(`${job} --maples 1 --juices 1`, folder);
  expect(whole.split('\n')).toHaveLength(30_001);
  for (const options of ['--maples 7 --juices 3 --memory 1M', '--juices 3 --partitioner hash --sort-values'])
    expect(await outputOf(`${job} ${options}`, folder)).toBe(whole);
});

test('takes names with commas, colons and spaces', async () => {
  const files = { 'a.csv': '"a, b",unit price,t:0\nx,2,3\n' };
  const line = `${GROUP} a.csv --env 'BY="a, b"' --env 'AGG= SUM: unit price , avg:t:0,count:"a, b"'`;
  expect(await outputOf(line, files)).toBe('{"a, b":"x","sum_unit price":2,"avg_t:0":3,"count_a, b":1}\n');
});

test.each([
  ['--env AGG=sum', 'AGG has sum with no field. Name one, as in --env AGG=sum:amount.'],
  ["--env 'AGG=sum(x)'", 'AGG has "sum(x)", which is not known. It takes count, count:FIELD, sum:FIELD'],
  ['--env by=x', 'write the variable by as BY'],
  ['--env BY=a,,b', 'BY has an empty item'],
  ['--env BY=count', 'two fields named "count". Count with --env AGG=count:count'],
  ['--env AGG=sum:x,min:x --env TEXT=x', 'TEXT names "x", but its sum or mean needs numbers'],
  ['--env DECIMAL=,  --env THOUSANDS=comma', 'DECIMAL and THOUSANDS name the same mark'],
  ['--env EMPTY=-999', 'EMPTY has the number -999'],
])('%s is refused before anything runs', async (options, message) => {
  expect(await usageErrorOf(`${GROUP} a.csv ${options}`, { 'a.csv': 'x\n1\n' })).toContain(message);
});

test.each([
  ['12,50', '', '--env DECIMAL=comma', '13.5'],
  ['1,234.50', '', '--env THOUSANDS=comma', '1235.5'],
  ['12,34,567', '', '--env THOUSANDS=comma', '1234568'],
  ['1\u202f234,5', '', '--env DECIMAL=comma --env THOUSANDS=space', '1235.5'],
  ['1.234', '--env DECIMAL=comma', '--env THOUSANDS=point', '1235'],
  ['-$5', '', "--env UNIT='$'", '-4'],
  ['1.234,50 €', '--env DECIMAL=comma', "--env THOUSANDS=point --env UNIT='€'", '1235.5'],
  ['N/A', '', '--env EMPTY=N/A', '1'],
])('%s in a sum is refused with its line and the option that reads it', async (cell, given, advice, sum) => {
  const folder = temporaryFolder({ 'a.csv': `k;x\na;1\na;${cell}\n` });
  const job = `${GROUP} a.csv --env AGG=sum:x ${given}`;
  const error = await errorOf(job, folder);
  expect(error).toContain(`a.csv, line 3: The field "x" has "${cell}", which is not a number`);
  expect(error).toContain(`add ${advice}.`);
  expect(await outputOf(`${job} ${advice}`, folder)).toBe(`{"sum_x":${sum}}\n`);
});

test.each([
  ['1,234', '', 'If it means 1234, add --env THOUSANDS=comma. If it means 1.234, add --env DECIMAL=comma.'],
  ['12,50', '--env THOUSANDS=comma', 'which is not a number.'],
  ['1e1001', '', 'an exponent from -1000 to 1000'],
])('%s with %j is not guessed at', async (cell, given, message) => {
  expect(await errorOf(`${GROUP} a.csv --env AGG=sum:x ${given}`, { 'a.csv': `k;x\na;${cell}\n` })).toContain(
    message,
  );
});

test('min and max take dates, and other text only if TEXT says so', async () => {
  const folder = temporaryFolder({
    'a.csv': 'd,n,m\n2024-03-01,9,2024\n2023-12-31,N/A,2024-01\n2024-01-05,10,\n',
  });
  expect(await errorOf(`${GROUP} a.csv --env AGG=max:n`, folder)).toMatch(
    /line 3: .*--env EMPTY=N\/A.*--env TEXT=n/,
  );
  expect(await errorOf(`${GROUP} a.csv --env AGG=max:m`, folder)).toMatch(/both numbers.*--env TEXT=m/);
  expect(await outputOf(`${GROUP} a.csv --env AGG=min:d,max:d,min:n --env TEXT=n`, folder)).toBe(
    '{"min_d":"2023-12-31","max_d":"2024-03-01","min_n":"10"}\n',
  );
});

test('a row that --skip-bad sets aside counts for nothing, and makes no group', async () => {
  const folder = temporaryFolder({ 'a.csv': 'k,x,y\na,1,2\na,10,oops\nb,100,?\na,1e3,3\n' });
  const line = `${GROUP} a.csv --env BY=k --env AGG=count,sum:x,sum:y --skip-bad 2 --rejects bad`;
  expect(await outputOf(line, folder)).toBe('{"k":"a","count":2,"sum_x":1001,"sum_y":5}\n');
  const rejects = readFileSync(join(folder, 'bad'), 'utf8').trim().split('\n');
  expect(rejects.map((reject) => JSON.parse(reject))).toMatchObject([
    { file: 'a.csv', line: 3, record: 'a,10,oops' },
    { file: 'a.csv', line: 4, record: 'b,100,?' },
  ]);
});

test('a field that one file lacks is refused with its fields and the nearest, or taken as empty', async () => {
  const folder = temporaryFolder({ 'a.csv': 'k,amount\na,1\n', 'b.csv': 'Amuont,note,k\n2,,a\n' });
  const job = `${GROUP} a.csv b.csv --env BY=k --env AGG=count,sum:amount`;
  expect(await errorOf(job, folder)).toMatch(
    /b\.csv, line 1: .*no field "amount".*"Amuont", "note", "k"\. Did you mean "Amuont"\? .*--allow-missing/,
  );
  expect(await outputOf(`${job} --allow-missing`, folder)).toBe('{"k":"a","count":2,"sum_amount":1}\n');
});

test('--allow-missing gives any maple a null for each selected field that a file lacks', async () => {
  const files = { 'a.csv': 'b,c\n1,2\n3,4\n', 'b.csv': 'c\n5\n', 'c.jsonl': '{"a":6}\n' };
  expect(await outputOf('maplejuice run --maple cat --juices 0 --select a,b --allow-missing .', files)).toBe(
    '{"a":null,"b":"1"}\n{"a":null,"b":"3"}\n{"a":null,"b":null}\n{"a":6,"b":null}\n',
  );
});

test('a row of JSON Lines may lack a field, but not every row of the job', async () => {
  const folder = temporaryFolder({ 'a.jsonl': `${'{"k":7}\n'.repeat(999)}{"x":2,"k":"7","y":null}\n` });
  const job = `${GROUP} a.jsonl --maples 3 --env BY=k`;
  expect(await outputOf(`${job} --env AGG=sum:x,sum:y`, folder)).toBe('{"k":"7","sum_x":2,"sum_y":null}\n');
  expect(await errorOf(`${job} --env AGG=sum:X`, folder)).toMatch(
    /no row has the field "X".*--allow-missing/,
  );
  expect(await outputOf(`${job} --env AGG=sum:X --allow-missing`, folder)).toBe('{"k":"7","sum_X":null}\n');
});

test('--incremental reuses the totals of unchanged files, but not for other variables', async () => {
  const folder = temporaryFolder({ 'in/a.csv': 'k,x\na,1\nb,2\n' });
  const run = async (options) => {
    const { stdout } = await succeed(
      `${GROUP} in --incremental --env BY=k ${options} -o out --force --json`,
      folder,
    );
    return [JSON.parse(stdout).reusedTasks, readFileSync(join(folder, 'out'), 'utf8')];
  };
  const sums = '{"k":"a","sum_x":1}\n{"k":"b","sum_x":2}\n';
  expect(await run('--env AGG=sum:x')).toEqual([0, sums]);
  expect(await run('--env AGG=sum:x')).toEqual([1, sums]);
  expect(await run('--env AGG=max:x')).toEqual([0, sums.replaceAll('sum', 'max')]);
});

test('--resume after a mended file counts each row once', async () => {
  const folder = temporaryFolder({
    'in/a.csv': `x\n${'1\n'.repeat(5000)}`,
    'in/b.csv': `x\n${'1\n'.repeat(5000)}?\n`,
  });
  const job = `${GROUP} in --env AGG=count,sum:x --maples 4 --threads 1`;
  await errorOf(job, folder);
  expect(await outputOf(`sed -i 's/?/2/' in/b.csv; ${job} --resume`, folder)).toBe(
    '{"count":10001,"sum_x":10002}\n',
  );
});
