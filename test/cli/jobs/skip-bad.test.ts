// Which records --skip-bad sets aside when the maple is an executable or a command, and which failures it leaves alone.

import { gzipSync } from 'node:zlib';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { errorOf, lines, outputOf } from './shell.ts';
import { PICKY, placesOf, skipping } from './skipping.ts';

const FEW = 'a\nBAD 1\nb\nc\nBAD 2\n';

function withBad(count: number, ...bad: number[]): string {
  return lines(count, (index) => (bad.includes(index + 1) ? `BAD ${index + 1}` : `line ${index + 1}`));
}

function withoutBad(text: string): string {
  return text.replace(/^BAD.*\n/gm, '');
}

test('the result, the counters and the rejects are the same for any number of tasks', async () => {
  const file = fc.array(fc.oneof({ arbitrary: fc.constant(false), weight: 4 }, fc.constant(true)), {
    maxLength: 12,
  });
  const job = fc.tuple(
    fc.array(fc.tuple(file, fc.boolean()), { minLength: 1, maxLength: 3 }),
    fc.integer({ min: 1, max: 9 }),
  );
  const property = fc.asyncProperty(job, async ([shapes, maples]) => {
    const inputs = [...shapes, [[false], false] as const].map(([bad, isGzipped], index) => ({
      name: `in${index}${isGzipped ? '.gz' : ''}`,
      text: lines(bad.length, (line) => `${bad[line] ? 'BAD' : 'good'} ${index} ${line}`),
    }));
    const files = Object.fromEntries(
      inputs.map(({ name, text }) => [name, name.endsWith('gz') ? gzipSync(text) : text]),
    );
    const words = `--maple picky --juices 0 --maples ${maples} --threads ${1 + (maples % 2)} in*`;
    const { stdout, stderr, rejects } = await skipping(words, { ...files, picky: PICKY });
    expect(stdout).toBe(withoutBad(inputs.map(({ text }) => text).join('')));
    expect(stderr).toContain(`g.lines: ${stdout.split('\n').length - 1}\n`);
    expect(stderr).not.toContain('failed attempt');
    const all = inputs.flatMap(({ name, text }) =>
      text.split('\n').map((record, index) => ({
        file: name,
        line: index + 1,
        record,
        error: `exit status 3: cannot do ${record}`,
      })),
    );
    expect(rejects).toEqual(all.filter(({ record }) => record.startsWith('BAD')));
  });
  await fc.assert(property, { seed: 18, numRuns: 10 });
});

test.each([
  ['as it reads', `awk '/BAD/ { exit 1 } 1'`],
  ['after it has read everything', `tac | awk '/BAD/ { exit 1 } 1' | tac`],
])('a program that fails %s loses only the bad lines of a long piece', async (_name, maple) => {
  const bad = [1, 2, 30_000, 30_001, 99_000, 150_000];
  const text = withBad(150_000, ...bad);
  const skipped = await skipping('--maple "$(cat command)" --juices 0 --memory 1M in.gz', {
    'in.gz': gzipSync(text),
    command: maple,
  });
  expect(skipped.stdout === withoutBad(text)).toBe(true);
  expect(placesOf(skipped)).toEqual(bad.map((line) => [line, `BAD ${line}`]));
});

test('with many bad records, the program is given its input only a few times over', async () => {
  const text = lines(20_000, (index) => (index % 1000 === 500 ? `BAD ${index}` : 'x'.repeat(99)));
  const maple = `#!/bin/sh\nwc -c <"$1" >>"$SIZES"; ! grep -q BAD "$1"`;
  const line = `maplejuice run --maple map --call file --env SIZES=$PWD/sizes --maples 1 --skip-bad 40 in && awk '{ n += $1 } END { print n }' sizes`;
  expect(Number(await outputOf(line, { in: text, map: maple }))).toBeLessThan(12 * text.length);
});

test('a record that hangs the program is set aside', async () => {
  const maple = `#!/bin/sh\nwhile read -r line; do [ "$line" != 'BAD 2' ] || sleep 600; echo "$line"; done`;
  const skipped = await skipping('--maple map --task-timeout 1 in', { in: 'a\nBAD 2\nb\n', map: maple });
  expect(skipped.stdout).toBe('a\nb\n');
  expect(skipped.rejects).toMatchObject([{ line: 2, error: expect.stringMatching(/^hung: /) as string }]);
});

test('a record that is only slow is kept', async () => {
  const maple = `#!/bin/sh\nwhile read -r line; do case $line in BAD) exit 1;; slow) sleep 0.8;; esac; echo "$line"; done`;
  const skipped = await skipping('--maple map in', { in: 'a\nBAD\nslow\n', map: maple });
  expect([skipped.stdout, placesOf(skipped)]).toEqual(['a\nslow\n', [[2, 'BAD']]]);
});

test('the error has no temporary path and no process id', async () => {
  const maple = `#!/bin/bash\nif grep -q BAD "$1"; then echo "$0 cannot read $1" >&2; exit 2; fi; cat "$1"`;
  const called = await skipping('--maple map --call file in', { in: FEW, map: maple });
  expect(called.rejects[0]?.error).toBe('exit status 2: map cannot read in');
  const crash = `#!/bin/bash\nif grep -q BAD; then sh -c 'kill -SEGV $$'; exit; fi`;
  const crashed = await skipping('--maple map in', { in: FEW, map: crash });
  expect(crashed.rejects[0]?.error).toMatch(/^exit status 139: map: line 2: Segmentation fault/);
});

test.each([
  [
    'by name',
    'import csv\nfor row in csv.DictReader(sys.stdin): print(row["name"], int(row["n"]), sep="\\t")',
  ],
  [
    'and skips it',
    'next(sys.stdin)\nfor line in sys.stdin: a, b = line.split(","); print(a, int(b), sep="\\t")',
  ],
  [
    'and insists on it',
    'assert input() == "name,n"\nfor line in sys.stdin: a, b = line.split(","); print(a, int(b), sep="\\t")',
  ],
])('a program that reads the header itself, %s, keeps it', async (_name, code) => {
  const files = {
    'in.csv': 'name,n\na,x\nb,2\nc,3\n',
    'map.py': `#!/usr/bin/env python3\nimport sys\n${code}`,
  };
  const { stdout, rejects } = await skipping('--maple map.py in.csv', files);
  expect(stdout).toBe('b\t2\nc\t3\n');
  expect(rejects).toEqual([
    { file: 'in.csv', line: 2, record: 'a,x', error: expect.stringContaining('ValueError') as string },
  ]);
});

test.each([1, 4])(
  'with %i tasks, a quoted row is one record, and probes get MAPLEJUICE_HEADER',
  async (maples) => {
    const maple = `#!/bin/sh\n[ "$MAPLEJUICE_HEADER" = id,text ] && awk '/BAD/ { exit 1 } 1'`;
    const text = 'id,text\r\n1,"a\r\nb"\r\n2,"c\r\nBAD\r\nd"\r\n3,e\r\n4,BAD\r\n';
    const skipped = await skipping(`--maple map --header --juices 0 --maples ${maples} in.csv`, {
      'in.csv': text,
      map: maple,
    });
    expect(skipped.stdout).toBe('1,"a\nb"\n3,e\n');
    expect(placesOf(skipped)).toEqual([
      [4, '2,"c\nBAD\nd"'],
      [8, '4,BAD'],
    ]);
  },
);

test('a quote that is never closed does not take the rest of the file with it', async () => {
  const skipped = await skipping('--maple picky in.csv', { 'in.csv': 'a,1\nb,"BAD\nc,3\n', picky: PICKY });
  expect([skipped.stdout, placesOf(skipped)]).toEqual(['a,1\nc,3\n', [[2, 'b,"BAD']]]);
});

test('a value that sum refuses is a bad record', async () => {
  const skipped = await skipping('--maple cat --juice sum in', {
    in: 'a\t1\na\tx\n\nb\t1e2\nb\n a\t-.5\na\t2.\n',
  });
  expect(skipped.stdout).toBe(' a\t-0.5\na\t3\nb\t100\n');
  expect(placesOf(skipped)).toEqual([
    [2, 'a\tx'],
    [5, 'b'],
  ]);
  expect(skipped.rejects[0]?.error).toMatch(/^sum needs numbers, but the key .a. has the value .x.$/);
});

test('a long record is cut, and marked', async () => {
  const { rejects } = await skipping('--maple picky in', {
    in: `a\nBAD${'x'.repeat(70_000)}\n`,
    picky: PICKY,
  });
  expect(rejects).toMatchObject([{ record: `BAD${'x'.repeat(65_533)}`, isCut: true }]);
});

test.each([1, 3])('under --no-split a file is the record, with %i tasks', async (maples) => {
  const maple = '#!/usr/bin/env python3\nimport json, sys\nprint(json.load(sys.stdin)["n"])';
  const files = { a: '{\n"n": 1}\n', b: 'garbage\nhere\n', c: '{"n":\n3}\n', 'map.py': maple };
  const { stdout, rejects } = await skipping(`--maple map.py --no-split --maples ${maples} a b c`, files);
  expect(stdout).toBe('1\n3\n');
  expect(rejects).toEqual([{ file: 'b', error: expect.stringContaining('JSONDecodeError') as string }]);
});

test.each(['--maple picky', '--maple picky --incremental', 'wordcount'])(
  'none of a damaged file counts, with "%s"',
  async (maple) => {
    const long = gzipSync(withBad(50_000));
    const wrongSum = Buffer.from(long).fill(0, long.length - 8, long.length - 4);
    const files = {
      'a.gz': long.subarray(0, -2000),
      'b.gz': gzipSync('b\n'),
      'c.gz': wrongSum,
      'd.gz': long.subarray(0, 12),
    };
    const { stdout, rejects } = await skipping(`${maple} *.gz`, { ...files, picky: PICKY });
    expect(stdout).toMatch(/^b(\t1)?\n$/);
    expect(rejects).toEqual(
      ['a.gz', 'c.gz', 'd.gz'].map((file) => ({ file, error: expect.stringMatching(/^damaged/) as string })),
    );
  },
);

test('a second incremental run reuses the rejects of each file', async () => {
  const run = 'maplejuice run --maple picky --incremental --skip-bad 5 --threads 1 --rejects';
  const line = `${run} first a b >/dev/null && echo c >b && ${run} second a b && cmp first second && wc -l <second`;
  expect(await outputOf(line, { a: FEW, b: 'z\n', picky: PICKY })).toBe('a\nb\nc\nc\n2\n');
});

test.each([
  ['fails as it starts', 'echo no such thing >&2; exit 1', ''],
  ['fails as it starts on whole files', 'echo no such thing >&2; exit 1', '--no-split'],
  ['fails on every record', 'while read -r line; do echo no such thing >&2; exit 1; done', ''],
  [
    'fails on every record, in several tasks',
    'while read -r line; do echo no such thing >&2; exit 1; done',
    '--maples 3',
  ],
  [
    'fails on every row after its header',
    'read -r head; while read -r line; do echo no such thing >&2; exit 1; done',
    '',
  ],
  ['finds no match', 'echo no such thing >&2; grep nothing', ''],
])('a program that %s fails the job at once, with its own error', async (_name, code, flags) => {
  const files = { in: withBad(400), map: `#!/bin/sh\n${code}` };
  const report = await errorOf(`maplejuice run --maple map --skip-bad 100 ${flags} in`, files);
  expect(report).toMatch(/^error: map exited with status 1\..*\n.*after 1 attempt\n/);
  expect(report.match(/no such thing/g)).toHaveLength(1);
});

test.each([
  ['the first record and another', `awk '/^a/ { a = 1 } /^c/ && a { exit 1 } 1'`],
  ['two later records', `awk '/^b/ { b = 1 } /^d/ && b { exit 1 } 1'`],
  ['a repeated key', `awk 'seen[$2]++ { exit 1 } 1'`],
])('a failure that takes %s is an ordinary one', async (_name, command) => {
  const line = 'maplejuice run --maple "$(cat command)" --skip-bad 9 --attempts 2 in';
  expect(await errorOf(line, { in: 'a 1\nb 2\nc 1\nd 3\n', command })).toMatch(
    /exited with status 1.*\n.*after 2 attempts/,
  );
});

test('a failure that does not repeat sets nothing aside', async () => {
  const { stdout, stderr, rejects } = await skipping('--maple "cat; ! mkdir $PWD/once 2>/dev/null" in', {
    in: 'a\nb\n',
  });
  expect([stdout, rejects]).toEqual(['a\nb\n', []]);
  expect(stderr).toContain('1 failed attempt');
});

test('a task with one bad record too many fails at once', async () => {
  const report = await errorOf('maplejuice run --maple picky --skip-bad 1 in', { in: FEW, picky: PICKY });
  expect(report).toMatch(
    /than the 1 that --skip-bad allows\. One is line 5 of in \(exit status 3: cannot do BAD 2\).*\n.*after 1 attempt\n/,
  );
});
