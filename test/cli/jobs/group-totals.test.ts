// The module `group`, driven as the engine drives it, against a plain version that uses bigints.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import * as group from '../../../exe_src/group/group.ts';

const [TEXT, NULL, NUMBER, OTHER] = [0, 1, 2, 3];
type Cell = [kind: number, text: string];
type Row = Record<string, Cell>;

function batchOf(rows: Row[], rejected: Row[]) {
  const fields = Object.keys(rows[0]);
  const cells = rows.flatMap((row) => fields.map((name) => row[name]));
  // Digits lie between the cells, where a reader of too many bytes would take them for part of a number.
  const bytes = Buffer.from(cells.map(([, text]) => `9${text}`).join('') + '9');
  let at = 0;
  const bounds = cells.flatMap(([, text]) => [++at, (at += Buffer.byteLength(text))]);
  return {
    length: rows.length,
    fields,
    bytes,
    bounds: Uint32Array.from(bounds),
    kinds: Uint8Array.from(cells, ([kind]) => kind),
    text: (row, column) => rows[row][fields[column]][1],
    reject: (row) => rejected.push(rows[row]),
  };
}

function run(rows: Row[], variables, { taskRows = Infinity, memory = 1 << 20 } = {}) {
  const env = { ...group.options(variables).env, ...variables };
  const contextOf = (phase) => ({ phase, env, memory, separator: '\t', count() {}, limitSortMemory() {} });
  const rejected = [];
  let written = '';
  const emit = Object.assign((key, value) => (written += `${key}\t${value}\n`), {
    lines: (bytes) => (written += Buffer.from(bytes).toString()),
  });
  for (let start = 0; start < rows.length; start += taskRows) {
    const context = contextOf('maple');
    group.setup(context);
    const batches = Map.groupBy(rows.slice(start, start + taskRows), (row) => Object.keys(row).join());
    for (const batch of batches.values()) group.mapleRows(batchOf(batch, rejected), emit, context);
    group.finish(emit, context);
  }
  const keyOf = (line) => line.slice(0, line.indexOf('\t'));
  const records = linesOf(written).sort((a, b) => compareBytes(keyOf(a), keyOf(b)));
  const context = contextOf('juice');
  written = '';
  group.setup(context);
  for (let start = 0; start < records.length; start += 3)
    group.juiceBytes(Buffer.from(`${records.slice(start, start + 3).join('\n')}\n`), emit, context);
  group.finish(emit, context);
  return { lines: linesOf(written), rejected };
}

function linesOf(text: string) {
  return text.split('\n').slice(0, -1);
}

function compareBytes(a: string, b: string) {
  return Buffer.compare(Buffer.from(a), Buffer.from(b));
}

/** Numbers stay text, so that a test sees how they are spelled. */
function parse(line: string) {
  return JSON.parse(line, (_key, value, { source }) => (typeof value === 'number' ? source : value));
}

const SCALE = 80;

function exact(text: string): bigint {
  const [, whole, fraction = '', exponent = '0'] = /^([-+]?\d*)(?:\.(\d*))?(?:e(.*))?$/i.exec(text.trim());
  return BigInt(whole + fraction) * 10n ** BigInt(SCALE + Number(exponent) - fraction.length);
}

function spell(units: bigint, scale = SCALE) {
  const digits = String(units < 0n ? -units : units).padStart(scale + 1, '0');
  const text = `${digits.slice(0, -scale)}.${digits.slice(-scale)}`.replace(/\.?0*$/, '');
  return (units < 0n ? '-' : '') + text;
}

function plainTotals(field: string, rows: Row[]) {
  const values = rows.flatMap((row) => (row[field]?.[1].trim() ? exact(row[field][1]) : []));
  const sum = values.reduce((total, value) => total + value, 0n);
  const sorted = values.toSorted((a, b) => Number(a - b));
  const orNull = (value) => (values.length > 0 ? value() : null);
  return {
    [`count_${field}`]: String(values.length),
    [`sum_${field}`]: orNull(() => spell(sum)),
    [`min_${field}`]: orNull(() => spell(sorted[0])),
    [`max_${field}`]: orNull(() => spell(sorted.at(-1))),
    // No tie between two doubles of this size has so many digits, so cutting the quotient here rounds it rightly.
    [`mean_${field}`]: orNull(() => Number(spell((sum * 10n ** 400n) / BigInt(values.length), SCALE + 400))),
  };
}

const digits = (maxLength) =>
  fc.string({ unit: fc.constantFrom(...'00123456789999'), maxLength, size: 'max' });
const numberText = fc
  .tuple(
    fc.constantFrom('', '', '-', '-', '+'),
    fc.oneof(digits(3), digits(9), digits(21), fc.constantFrom('3999999999999999999', '4000000000000000000')),
    fc.oneof(fc.constant(''), ...[2, 9, 20].map((length) => digits(length).map((text) => `.${text}`))),
    fc.constantFrom('', '', '', '', '', '', '', '', '', 'e3', 'E-25', 'e+30'),
    fc.constantFrom('', '', '', '', ' ', '\t '),
  )
  .filter(([, whole, fraction]) => /\d/.test(whole + fraction))
  .map(([sign, whole, fraction, exponent, space]) => space + sign + whole + fraction + exponent + space);
const valueCell = fc.oneof(
  { weight: 8, arbitrary: numberText.map((text) => [TEXT, text]) },
  fc.double({ min: 1e-9, max: 1e22, noNaN: true }).map((value) => [NUMBER, String(value)]),
  fc.constantFrom([TEXT, ''], [TEXT, '  '], [NULL, '']),
);
const anyText = fc.string({
  unit: fc.constantFrom(...'ab\0\x01\x02\x03\t\n\r"\\~ é\uffee😀-.07'),
  maxLength: 3,
});
const keyText = fc.oneof(
  anyText,
  anyText.map((text) => 'long'.repeat(4) + text),
  fc.constantFrom('a', 'b'),
);
const keyCell = keyText.map((text) => [TEXT, text]);
const division = fc.record({
  taskRows: fc.constantFrom(1, 7, Infinity),
  memory: fc.constantFrom(1, 1 << 20),
});
const allOf = (field) => ['count', 'sum', 'min', 'max', 'mean'].map((name) => `${name}:${field}`).join();

async function check(property, numRuns = 150) {
  await fc.assert(property, { seed: 1, numRuns });
}

test('totals are exact and means correctly rounded, however the rows are divided', async () => {
  const row = fc.record({ a: keyCell, b: keyCell, x: valueCell, y: valueCell }, { requiredKeys: ['a', 'x'] });
  const rowList = fc.array(row, { minLength: 1, maxLength: 150, size: 'max' });
  await check(
    fc.property(rowList, fc.constantFrom([], ['a'], ['b', 'a']), division, (rows, by, how) => {
      const { lines } = run(rows, { BY: by.join(), AGG: `count,${allOf('x')},${allOf('y')}` }, how);
      const keyOf = (each) => JSON.stringify(by.map((name) => each[name]?.[1] || null));
      const expected = [...Map.groupBy(rows, keyOf)].map(([key, members]) => [
        key,
        { count: String(members.length), ...plainTotals('x', members), ...plainTotals('y', members) },
      ]);
      const found = lines
        .map(parse)
        .map(({ a, b, mean_x, mean_y, ...rest }) => [
          JSON.stringify(by.map((name) => ({ a, b })[name])),
          { ...rest, mean_x: mean_x && Number(mean_x), mean_y: mean_y && Number(mean_y) },
        ]);
      expect(found).toHaveLength(expected.length);
      expect(Object.fromEntries(found)).toEqual(Object.fromEntries(expected));
      expect(lines).toEqual(run(rows, { BY: by.join(), AGG: `count,${allOf('x')},${allOf('y')}` }).lines);
    }),
    80,
  );
});

test('a row with a cell that is no number is rejected, and counts for nothing', async () => {
  const junk = fc
    .string({ unit: fc.constantFrom(...'019.,-+e /:'), maxLength: 6 })
    .map((text) => [TEXT, text]);
  const isGood = (text) => /^ *([-+]?(\d+\.?\d*|\.\d+)(e[-+]?(0*\d{1,3}|1000))?)? *$/.test(text);
  const variables = { BY: 'a', AGG: 'count,sum:x,sum:y' };
  const row = fc.record({ a: keyCell, x: valueCell, y: junk });
  await check(
    fc.property(fc.array(row, { maxLength: 40, size: 'max' }), (rows) => {
      const { lines, rejected } = run(rows, variables);
      expect(rejected).toEqual(rows.filter(({ y }) => !isGood(y[1])));
      expect(lines).toEqual(
        run(
          rows.filter(({ y }) => isGood(y[1])),
          variables,
        ).lines,
      );
    }),
  );
});

test('decimal commas give what points give, and leave the numbers of JSON alone', async () => {
  await check(
    fc.property(fc.array(fc.record({ x: valueCell }), { minLength: 1 }), (rows) => {
      const withCommas = rows.map(({ x: [kind, text] }) => ({
        x: [kind, kind === TEXT ? text.replace('.', ',') : text],
      }));
      expect(run(withCommas, { AGG: allOf('x'), DECIMAL: 'comma' })).toEqual(run(rows, { AGG: allOf('x') }));
    }),
  );
});

test('groups are in the order of numbers, then of other text, then no value', async () => {
  const isNumber = (text) => /^-?\d+\.?\d*$/.test(text);
  const classOf = (text) => (text === null ? 2 : isNumber(text) ? 0 : 1);
  const texts = fc.uniqueArray(fc.oneof(anyText, numberText), { maxLength: 60, size: 'max' });
  await check(
    fc.property(texts, (keys) => {
      const found = run(
        keys.map((key) => ({ a: [TEXT, key] })),
        { BY: 'a' },
      ).lines.map((line) => parse(line).a);
      expect(found.map((key) => key ?? '').sort()).toEqual(keys.toSorted());
      for (const [index, key] of found.slice(1).entries()) {
        const before = found[index];
        const within = () => (isNumber(key) ? Number(exact(before) - exact(key)) : compareBytes(before, key));
        expect(classOf(before) - classOf(key) || within(), `${before} before ${key}`).toBeLessThanOrEqual(0);
      }
    }),
  );
});

test('the least and greatest text are those of its bytes', async () => {
  const text = fc.oneof(
    keyText,
    anyText.map((end) => 'x'.repeat(3000) + end),
  );
  await check(
    fc.property(fc.array(text, { minLength: 1, maxLength: 30 }), division, (texts, how) => {
      const rows = texts.map((each) => ({ t: [TEXT, each] }));
      const sorted = texts.filter((each) => /[^ \t]/.test(each)).sort(compareBytes);
      expect(run(rows, { AGG: 'min:t,max:t', TEXT: 't' }, how).lines.map(parse)).toEqual([
        { min_t: sorted[0] ?? null, max_t: sorted.at(-1) ?? null },
      ]);
    }),
  );
});

test('the earliest and latest time are those of the instants, in any zone and precision', async () => {
  const time = fc
    .tuple(fc.integer({ min: 0, max: 400 }), fc.constantFrom(0, 0, 60, -330), fc.constantFrom('T', 'T', ' '))
    .map(([step, offset, joint]) => {
      const ms = Date.UTC(2023, 11, 31, 23) + (step >> 2) * 300_000 + (step & 3) * 250;
      const zone = { 0: 'Z', 60: '+01:00', [-330]: '-0530' }[offset];
      const text = new Date(ms + offset * 60_000).toISOString().replace(/\.?0{0,3}Z/, zone);
      return { ms, text: text.replace('T', joint) };
    });
  await check(
    fc.property(fc.array(time, { minLength: 1, maxLength: 30 }), division, (times, how) => {
      const sorted = times.toSorted((a, b) => a.ms - b.ms || compareBytes(a.text, b.text));
      const { lines } = run(
        times.map(({ text }) => ({ t: [TEXT, text] })),
        { AGG: 'min:t,max:t' },
        how,
      );
      expect(lines.map(parse)).toEqual([{ min_t: sorted[0].text, max_t: sorted.at(-1).text }]);
    }),
  );
});

test.each([1, 1 << 26])(
  'many groups and a key larger than the table are all counted in %d bytes',
  (memory) => {
    const keys = Array.from({ length: 30_000 }, (_, index) => String(index));
    const rows = [...keys, 'k'.repeat(100_000), ...keys].map((key) => ({ a: [TEXT, key], x: [TEXT, '0.5'] }));
    expect(run(rows, { BY: 'a', AGG: 'sum:x' }, { memory }).lines).toEqual([
      ...keys.map((key) => `{"a":"${key}","sum_x":1}`),
      `{"a":"${'k'.repeat(100_000)}","sum_x":0.5}`,
    ]);
  },
);

test.each([1, Infinity])('a number and its text are one key, with %d rows in a task', (taskRows) => {
  const cells = [
    [NUMBER, '7.0'],
    [TEXT, '7'],
    [NUMBER, '0.7e1'],
    [TEXT, '7.0'],
    [NUMBER, '-0'],
    [NUMBER, '0'],
    [OTHER, 'true'],
    [OTHER, '[1]'],
    [NULL, ''],
    [TEXT, ''],
  ];
  expect(run([...cells.map((a) => ({ a })), { b: [TEXT, 'x'] }], { BY: 'a' }, { taskRows }).lines).toEqual([
    '{"a":0,"count":2}',
    '{"a":"7","count":3}',
    '{"a":"7.0","count":1}',
    '{"a":[1],"count":1}',
    '{"a":true,"count":1}',
    '{"a":null,"count":3}',
  ]);
});

test.each([
  [['9007199254740993', '9007199254740993'], '9007199254740992'],
  [['9007199254740993', `9007199254740993.${'0'.repeat(40)}1`], '9007199254740994'],
  [['1e400', '1e400', '0'], `66666666666666667${'0'.repeat(383)}`],
  [['-1e-400', '0', '0'], `-0.${'0'.repeat(400)}33333333333333333`],
  [['1e-7'], '1e-7'],
  [['-1', '1'], '0'],
])('the mean of %j is rounded once', (texts, mean) => {
  expect(
    run(
      texts.map((text) => ({ x: [TEXT, text] })),
      { AGG: 'mean:x' },
    ).lines,
  ).toEqual([`{"mean_x":${mean}}`]);
});
