// `--shards`, files by key, and `--output-format`.

import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync, zstdDecompressSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { bytes, errorOf, lines, outputOf, resumeOf, succeed, usageErrorOf } from './shell.ts';

const CAT = 'maplejuice run --maple cat --juices 0';

function filesIn(folder, name, decode = (stored) => stored) {
  const names = readdirSync(join(folder, name)).filter((file) => file !== '_SUCCESS');
  return Object.fromEntries(
    names.sort().map((file) => [file, decode(readFileSync(join(folder, name, file))).toString('latin1')]),
  );
}

/** About 7 MiB, so that it spans several strides. One key has most of it, and one line is longer than a stride. */
const LARGE = lines(30_000, (index) => {
  const key = index < 25_000 ? 'big' : `k${Math.floor(index / 1000)}`;
  return `${key}\t${JSON.stringify({ id: index, text: 'x'.repeat(index === 9000 ? 3_000_000 : 110), ...(index === 29_999 && { late: 1 }) })}`;
});

test.each([
  "'OUT/{n}.gz' --shards 3",
  "'OUT/{key}.csv.zst' --output-format csv",
  'OUT.gz --output-format tsv',
])('-o %s has the same compressed bytes for any number of tasks', async (output) => {
  const run = (name, flags) => `${CAT} in ${flags} -o ${output.replace('OUT', `${name}/out`)}`;
  await succeed(
    `mkdir a b; ${run('a', '--threads 1')} && ${run('b', '--threads 4 --maples 7')} && diff -r a b`,
    { in: LARGE },
  );
});

describe('--shards', () => {
  test('a corpus is deduplicated into 16 even .jsonl.zst shards', async () => {
    const document = (index) => JSON.stringify({ text: `document ${(index * 7919) % 5000}` });
    const folder = temporaryFolder({ 'in.jsonl': lines(12_000, document) });
    await succeed(
      "maplejuice run --rows --maple cat --juice uniq in.jsonl --shards 16 -o 'out/part-{n}.jsonl.zst'",
      folder,
    );
    const files = filesIn(folder, 'out', zstdDecompressSync);
    expect(Object.keys(files)).toEqual(
      Array.from({ length: 16 }, (_, at) => `part-${String(at).padStart(5, '0')}.jsonl.zst`),
    );
    expect(Object.values(files).join('')).toBe(
      [...new Set(lines(12_000, document).match(/.*\n/g))].sort().join(''),
    );
    const sizes = Object.values(files).map(({ length }) => length);
    expect(Math.max(...sizes) - Math.min(...sizes)).toBeLessThan(2 * document(1).length + 2);
  });

  test('shards that several tasks write are cut between lines', async () => {
    const folder = temporaryFolder({ in: LARGE });
    await succeed(`${CAT} in --threads 4 --shards 5 -o 'out/{n}.gz'`, folder);
    const texts = Object.values(filesIn(folder, 'out', gunzipSync));
    expect(texts.map((text) => text === '' || text.endsWith('\n'))).toEqual(Array(5).fill(true));
    expect(texts.join('') === LARGE).toBe(true);
  });

  test.each([
    ['', ['', '', '']],
    ['a\n', ['a\n', '', '']],
    ['a\nb\nc\n', ['a\n', 'b\n', 'c\n']],
  ])('%j makes three valid files, each with the header', async (input, rows) => {
    const folder = temporaryFolder({ in: input });
    await succeed(`${CAT} in --shards 3 --output-columns x -o 'out/{n}.csv.gz'`, folder);
    expect(Object.values(filesIn(folder, 'out', gunzipSync))).toEqual(rows.map((row) => `x\n${row}`));
  });

  test.each([
    ['16 lines', lines(16, (index) => index + 1)],
    ['17 lines', lines(17, (index) => index + 1)],
    ['a long last line', `${lines(20, String)}${'x'.repeat(999)}\n`],
    ['a long first line', `${'x'.repeat(999)}\n${lines(20, String)}`],
  ])('none of 16 shards is empty for %s', async (_, input) => {
    const folder = temporaryFolder({ in: input });
    await succeed(`${CAT} in --shards 16 -o 'out/{n}.gz'`, folder);
    const texts = Object.values(filesIn(folder, 'out', gunzipSync));
    expect(texts.filter((text) => text !== '')).toHaveLength(16);
    expect(texts.join('')).toBe(input);
  });

  test('thousands of shards need few descriptors', async () => {
    const line = `ulimit -n 256; ${CAT} in --shards 4200 -o out/ && cat out/part-* | cmp - in && ls out | wc -l`;
    expect(await outputOf(line, { in: lines(3000, String) })).toBe('4201\n');
  });

  test("a module's shards need a folder", async () => {
    const files = {
      in: 'a\n',
      'm.mjs': 'export const maple = (line, emit) => emit(line), options = { shards: 2 };',
    };
    expect(await usageErrorOf('maplejuice run m.mjs in', files)).toMatch(/Name a folder/);
  });
});

describe('{key}', () => {
  test('a month of logs gives a report for each day, as awk does', async () => {
    const log = lines(
      6000,
      (index) => `2026-01-${String(((index * 7) % 31) + 1).padStart(2, '0')} GET /${index}`,
    );
    await succeed(
      `maplejuice run --maple "sed 's/ /\\t/'" log --maples 3 -o 'out/{key}.tsv' && mkdir awk && touch awk/_SUCCESS &&
       sed 's/ /\\t/' log | awk '{ print > "awk/" $1 ".tsv" }' && diff -r out awk`,
      { log },
    );
  });

  test('awkward keys get a file each, also where case is ignored, and a later job reads them all', async () => {
    const keys = [
      '',
      '.',
      '..',
      'a/b',
      '_SUCCESS',
      '.x',
      '-rf',
      '%2E',
      '\x01',
      '\xff',
      'a',
      'A',
      'u\xcc\x88',
      '\xc3\xbc',
    ];
    const input = [...keys, 'k'.repeat(5000), `${'k'.repeat(5000)}2`].map((key) => `${key}\t1\n${key}\t2\n`);
    const folder = temporaryFolder({ in: bytes(input.join('')) });
    await succeed(
      `${CAT} in -o 'out/{key}' && cmp <(${CAT} out | LC_ALL=C sort) <(LC_ALL=C sort in)`,
      folder,
    );
    const files = filesIn(folder, 'out');
    expect(Object.values(files).sort()).toEqual(input.sort());
    expect(new Set(Object.keys(files).map((name) => name.normalize().toLowerCase())).size).toBe(input.length);
    expect(Object.keys(files)).toEqual(expect.arrayContaining(['a', 'ü']));
  });

  test('names that differ only in case are told apart across tasks', async () => {
    const input = lines(4400, (index) => `${index < 2200 ? 'K' : 'k'}${index % 2200},x`);
    const line = `ulimit -n 256; maplejuice run --maple cat --separator , in -o 'out/{key}.txt' && ls out | tr K k | sort -u | wc -l`;
    expect(await outputOf(line, { in: input })).toBe('4401\n');
  });
});

describe('{key} with rows, or with unusual counts', () => {
  test('the lines of sort have TABs between their key and their other fields', async () => {
    const folder = temporaryFolder({ in: 'b\t2\na\t3\na\x01\t4\na\nb\t1\n' });
    await succeed("maplejuice run sort in --output-columns k,n -o 'out/{key}.csv'", folder);
    expect(filesIn(folder, 'out')).toEqual({
      'a.csv': 'k,n\na,\na,3\n',
      'a%01.csv': 'k,n\na\x01,4\n',
      'b.csv': 'k,n\nb,1\nb,2\n',
    });
  });

  test('a JSON row goes by its first value', async () => {
    const folder = temporaryFolder({
      'in.jsonl': '{"day":1,"n":2}\n{"day":10}\n{"day":1}\n{"day":null,"n":3}\n',
    });
    await succeed("maplejuice run --rows --maple cat in.jsonl -o 'out/{key}.CSV'", folder);
    expect(filesIn(folder, 'out')).toEqual({
      '%empty.CSV': 'day,n\n,3\n',
      '1.CSV': 'day,n\n1,2\n1,\n',
      '10.CSV': 'day,n\n10,\n',
    });
  });

  test('rows of one key that have not come together are refused, and the advice works', async () => {
    const files = { in: '{"day":1,"n":2}\n{"day":10}\n{"day":1}\n' };
    const job = "maplejuice run --maple cat in -o 'out/{key}'";
    expect(await errorOf(job, files)).toMatch(/Add --order-by 1/);
    expect(await outputOf(`${job} --order-by 1 && cat out/1`, files)).toBe('{"day":1,"n":2}\n{"day":1}\n');
  });

  test('no lines make no files, and too many keys are refused', async () => {
    expect(await outputOf(`${CAT} in -o 'out/{key}.gz' && ls out`, { in: '' })).toBe('_SUCCESS\n');
    expect(await errorOf("seq 200001 | maplejuice run --maple cat - -o 'out/{key}'")).toMatch(
      /more than 200,?000 keys/,
    );
  });
});

describe('--output-format', () => {
  test.each([
    ['csv', '', '{"a":1.50}\n\n{"b":[1, 2],"a":null}\n', 'a,b\n1.50,\n,"[1, 2]"\n'],
    ['csv', '', 'k\t{"key":1,"b":"x"}\n', '_key,key,b\nk,1,x\n'],
    ['csv', 'id', '7\t{"id":7,"b":2}\n', 'id,b\n7,2\n'],
    ['csv', 'id,info', '7\t{"b":2}\n', 'id,info\n7,"{""b"":2}"\n'],
    ['csv', 'a,b,c', '[1,"x"]\nk\t[2,3]\nshort\n', 'a,b,c\n1,x,\nk,2,3\nshort,,\n'],
    ['tsv', '', 'a\t1\nb\t"2"\t3\n', 'key\tvalue\tvalue2\na\t1\t\nb\t"""2"""\t3\n'],
    ['csv', 'größe', 'a\n\n', 'größe\na\n""\n'],
    [
      'jsonl',
      'größe,n',
      '"é"\t007\n{"x": 1}\nk\t[1]\n',
      '{"größe":"\\"é\\"","n":"007"}\n{"x": 1}\n{"größe":"k","n":[1]}\n',
    ],
    ['jsonl', '', 'k\t{"a":1e400}\n', '{"key":"k","a":1e400}\n'],
  ])('%s with the columns %j turns %j into %j', async (format, columns, input, expected) => {
    const flags = `--output-format ${format} ${columns && `--output-columns ${columns}`}`;
    expect(await outputOf(`${CAT} in ${flags}`, { in: input })).toBe(expected);
  });

  test.each([
    ['csv --output-columns a,b', 'x\t1\nx\t1\t2\n', /has 2 names, but this line of the result has 3 fields/],
    ['csv --output-columns id', '7\t{"id":8}\n', /two values for the field "id"/],
    ['csv', '{"a":1,"a":1}\n{"a":1,"a":2}\n', /two values for the field "a"/],
    ['csv', '{"a":1}\n{"a":NaN}\n', /is not valid JSON/],
    ['jsonl', bytes('caf\xe9\n'), /must be UTF-8.*--encoding/],
    ['csv', lines(100_001, (index) => `{"f${index}":1}`), /more than 100,?000 different fields/],
  ])(
    '%s refuses what it cannot write whole, before it prints anything (%#)',
    async (flags, input, message) => {
      expect(await errorOf(`${CAT} in --output-format ${flags}`, { in: input })).toMatch(message);
    },
  );

  test('a field of the last row is in the header of every shard', async () => {
    const line = `${CAT} in --threads 4 --shards 2 --output-format csv -o out/ && head -qn1 out/part-* && cat out/part-* | wc -l`;
    expect(await outputOf(line, { in: LARGE })).toBe('key,id,text,late\nkey,id,text,late\n30002\n');
  });
});

describe('--output-format with other options', () => {
  test('formulas are guarded and counted, and --rows gives every cell back', async () => {
    const input = ['=1+1', "'=x", '-5', '-', "'-5", '@a', '+1 555']
      .map((cell) => `${JSON.stringify({ '=h': cell })}\n`)
      .join('');
    const { stdout, stderr } = await succeed(
      `${CAT} in --output-format csv -o out.csv && ${CAT} --rows out.csv | cmp - in && cat out.csv`,
      { in: input },
    );
    expect(stdout).toBe("'=h\n'=1+1\n''=x\n-5\n'-\n'-5\n'@a\n'+1 555\n");
    expect(stderr).toMatch(/before 6 cells .* --raw-cells/);
    const summaryOf = async (flags) =>
      JSON.parse(await outputOf(`${CAT} in --output-format tsv -o x --json ${flags}`, { in: input }));
    expect(await summaryOf('')).toMatchObject({ guardedCells: 6, maples: 1, juices: 0 });
    expect(await summaryOf('--raw-cells')).toMatchObject({ guardedCells: 0, outputBytes: 31 });
  });

  test.each([
    ['--rows --maple cat', 'a\n1\n'],
    ['--maple cat', '{"a":1}\n'],
    [`--rows --maple "sed 's/^/k,/'"`, 'k,{"a":1}\n'],
  ])('with %s, a name that ends in .csv.gz gives %j', async (flags, expected) => {
    const line = `maplejuice run ${flags} in.jsonl -o out.csv.gz && gzip -dc out.csv.gz`;
    expect(await outputOf(line, { 'in.jsonl': '{"a":1}\n' })).toBe(expected);
  });

  test('--output-columns needs a format', async () => {
    expect(await usageErrorOf(`${CAT} in --output-columns a`, { in: 'a\n' })).toMatch(/--output-format/);
  });

  test('a resumed job has the fields of the tasks that it reuses', async () => {
    const folder = temporaryFolder({ a: '{"a":1}\n', b: '{"b":2}\n', 'm.sh': '#!/bin/sh\ngrep a\n' });
    const report = await errorOf(
      'maplejuice run --maple ./m.sh --juices 0 a b --maples 2 --threads 1 --attempts 1 --output-format csv',
      folder,
    );
    const { stdout, stderr } = await succeed(
      `printf '#!/bin/sh\\ncat\\n' > m.sh; ${resumeOf(report)}`,
      folder,
    );
    expect(stdout).toBe('a,b\n1,\n,2\n');
    expect(stderr).toMatch(/[Rr]eused 1 /);
  });

  test('--task prints the lines of its task as they are', async () => {
    expect(
      await outputOf(`${CAT} in --output-columns x --shards 2 --task maple-1`, { in: '{"a":1}\n' }),
    ).toBe('{"a":1}\n');
  });
});
