// A program that reads CSV gets whole rows, however many tasks there are.

import { expect, test } from 'vitest';
import { lines, outputOf, succeed } from './shell.ts';

const COUNT = `#!/usr/bin/env python3
import csv, os, sys
delimiter = "\\t" if os.environ["MAPLEJUICE_INPUT"].lower().endswith("tsv") else ","
for row in csv.reader(sys.stdin, delimiter=delimiter):
    print(f"rows of {len(row)}\\t1")
`;
const ROWS = lines(3000, (index) => `${index},5" nail,"line one\nline two"`);

test.each([
  ['q.csv', `id,item,note\n${ROWS}`, '--header'],
  ['Q.TSV', ROWS.replaceAll(',', '\t'), ''],
  ['windows.csv', `\ufeff"id",item,note\n${ROWS}`.replaceAll('\n', '\r\n'), '--header'],
  ['mac.csv', `id,item,note\n${ROWS}`.replace(/(?<=note|two")\n/g, '\r'), '--header'],
  ['export.txt', `id,item,note\n${ROWS}`, '--header'],
])('%s is never cut inside quotes', async (name, text, options) => {
  const line = `maplejuice run --maple count.py --juice sum ${name} ${options} --maples 7 --json`;
  const { stdout, stderr } = await succeed(line, { 'count.py': COUNT, [name]: text });
  expect(stdout).toBe('rows of 3\t3000\n');
  expect(JSON.parse(stderr).maples).toBe(7);
});

test('CSV in a pipe is never cut inside quotes', async () => {
  const line = 'cat rows | maplejuice run --maple count.py --juice sum - --maples 7';
  expect(await outputOf(line, { 'count.py': COUNT, rows: ROWS })).toBe('rows of 3\t3000\n');
});

test('streaming does not cut CSV inside quotes either', async () => {
  const line = `maplejuice streaming -D mapreduce.job.maps=7 -mapper count.py -reducer 'wc -l' -input q.csv -output out
    cat out/part-*`;
  const files = { 'count.py': `${COUNT}    assert len(row) == 3\n`, 'q.csv': ROWS };
  expect(await outputOf(line, files)).toBe('3000\t\n');
});

test('programs get the lines of the file, and --task gives one task the same rows', async () => {
  const files = { 'q.csv': ROWS };
  expect(await outputOf('maplejuice run --maple cat q.csv --juices 0 --maples 7', files)).toBe(ROWS);
  const line = 'maplejuice run --maple cat q.csv --maples 7 --task maple-4 --print-input';
  expect(await outputOf(line, files)).toMatch(/^(\d+,5" nail,"line one\nline two"\n)+$/);
});

test.each([
  ['id,"net\nprice",a;b', ''],
  ['"net\nprice, ",id', '1,"x"\n'],
  ['id,"5 inch', '1,"x"\n'],
])('the header %j ends with its row', async (header, row) => {
  const files = { 'q.csv': `${header}\n1,2\n${row}` };
  expect(await outputOf('maplejuice run --maple cat --header --juices 0 q.csv', files)).toBe(`1,2\n${row}`);
});

test('a header is a whole row, even if a name in it has a line end', async () => {
  const line = `maplejuice run --maple 'sed "s/^/\${MAPLEJUICE_HEADER//[^a-z]/} /"' q.csv --header --juices 0 --maples 9`;
  expect(await outputOf(line, { 'q.csv': 'id,"net\nprice"\n1,2\n3,4\n' })).toBe(
    'idnetprice 1,2\nidnetprice 3,4\n',
  );
});

test.each([1, 3])(
  'headers that differ get a warning that names both files, with %i maples',
  async (maples) => {
    const files = {
      'a.csv': 'item,price\nfig,3\n',
      'b.csv': 'item,price\r\nyam,1\r\n',
      'c.csv': 'price,item\n2,fig\n',
    };
    const line = `maplejuice run sort --header --no-split --maples ${maples} a.csv b.csv`;
    expect((await succeed(line, files)).stderr).not.toContain('warning');
    expect((await succeed(`${line} c.csv`, files)).stderr).toMatch(
      /warning: The headers of a\.csv and c\.csv differ: "item,price" and "price,item".*--rows/,
    );
  },
);

test.each(['\n', ',,\n', 'sep=,\n', 'Sales,,\n\n', '"Sales, 2026"\n'])(
  '%j above the header gets a warning',
  async (first) => {
    const { stderr } = await succeed('maplejuice run sort --header a.csv', {
      'a.csv': `${first}item,price\nfig,3\n`,
    });
    expect(stderr).toMatch(/warning: The first line of a\.csv.*does not name its columns/);
  },
);

test('a file with one column gets no warning', async () => {
  const { stderr } = await succeed('maplejuice run sort --header a.csv', {
    'a.csv': 'item\n"fig, dried"\nyam\n',
  });
  expect(stderr).not.toContain('warning');
});
