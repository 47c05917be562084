// In a stage that takes rows, `emit` writes objects and arrays as JSON, or says what JSON cannot hold.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Emitter } from '../../../src/workers/modules/emitter.ts';
import { numberAt, numberOf, parseJson } from '../../../src/workers/rows/values.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { attemptIn } from '../in-process.ts';

function emitted(records, separator = '\t') {
  const written = [];
  const sink = { addLines: (lines) => void written.push(Buffer.from(lines)), close: () => ({}) };
  const format = { separator, newline: 'any', sortValues: false };
  const emitter = new Emitter(format, sink, attemptIn(temporaryFolder()), true);
  for (const record of records) emitter.emit(...record);
  emitter.close();
  return Buffer.concat(written).toString();
}

test('an object or array is written as JSON.stringify writes it, as the line or as the value', async () => {
  const values = await fc.sample(fc.jsonValue({ stringUnit: 'binary' }), { seed: 5, numRuns: 2000 });
  values.push('\ud800 alone', 'é'.repeat(200_000), { a: undefined, b: [undefined], c: new Date(0) });
  const objects = values.map((value, index) => (index % 2 ? { value } : [value]));
  const lines = objects.map((object) => JSON.stringify(object));
  expect(emitted(objects.map((object) => [object]))).toBe(lines.map((line) => `${line}\n`).join(''));
  for (const separator of ['\t', '::']) {
    const records = objects.map((object) => ['ké', object]);
    expect(emitted(records, separator)).toBe(lines.map((line) => `ké${separator}${line}\n`).join(''));
  }
});

test('bigints, long decimals and the order of fields come back as they were read', () => {
  const lines = [
    '{"id":9007199254740993,"low":-9223372036854775808,"price":0.1234567890123456789,"far":1e400}',
    '{"name":"x","2024":1,"2023":{"b":[18446744073709551615,1.00000000000000000001],"1":null}}',
    '{"__proto__":{"a":true},"7":"\\"\\\\"}',
  ];
  expect(emitted(lines.map((line) => [parseJson(line)]))).toBe(lines.map((line) => `${line}\n`).join(''));
  expect(emitted([[{ ...parseJson('{"b":1,"2":2}'), 1: 3 }]])).toBe('{"b":1,"2":2,"1":3}\n');
  const long = numberOf('0.1234567890123456789');
  expect([long * 2, long > 0.1, `${long}`]).toEqual([
    Number('0.1234567890123456789') * 2,
    true,
    '0.1234567890123456789',
  ]);
  expect(
    emitted([
      ['k', long],
      [['a', 1], 2],
      ['k', null],
      [new Date(0), 1],
    ]),
  ).toBe('k\t0.1234567890123456789\n["a",1]\t2\nk\tnull\n1970-01-01T00:00:00.000Z\t1\n');
});

test('a number that a double holds is a plain number, however it is spelled', async () => {
  for (const text of [
    '12.50',
    '-0',
    '1E3',
    '1.0',
    '0.30000000000000004',
    '9007199254740991',
    '1e-7',
    '0e999',
  ])
    expect(numberOf(text)).toBe(Number(text));
  const decimals = fc.stringMatching(/^-?(0|[1-9]\d{0,9})(\.\d{1,9})?$/);
  await fc.assert(
    fc.property(decimals, (text) => {
      expect(numberAt(Buffer.from(` ${text} `), 1, text.length + 1)).toStrictEqual(numberOf(text));
    }),
    { seed: 3, numRuns: 2000 },
  );
});

test('what JSON cannot hold is refused with its place', () => {
  const cycle = { list: [] };
  cycle.list.push(cycle);
  let deep = [];
  for (let level = 0; level < 2000; level++) deep = [deep];
  const cases = [
    [{ a: [1, NaN] }, 'emitted NaN at .a[1], which cannot be written as JSON'],
    [{ a: 1 / 0 }, 'emitted Infinity at .a'],
    [cycle, 'emitted an object that holds itself at .list[0],'],
    [deep, 'more than 1000 levels of nesting'],
    [{ seen: new Set([1]) }, 'a Set at .seen, which cannot be written as JSON. Convert it with Array.from.'],
    [Promise.resolve(1), 'Await it first'],
    [{ at: new Date('never') }, 'an invalid Date at .at'],
    [{ f() {} }, 'a function at .f'],
  ];
  for (const [value, message] of cases) expect(() => emitted([['k', value]])).toThrow(message);
  expect(() => emitted([[null, {}]])).toThrow('emitted null as a key');
  expect(() => emitted([['a\tb', {}]])).toThrow('holds a line end or the separator');
});
