import { spawnSync } from 'node:child_process';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseOrder } from '../../../src/workers/order/notation.ts';
import { addSortKeys, limiting, removeSortKeys } from '../../../src/workers/order/result-order.ts';

function collector() {
  const chunks: Buffer[] = [];
  return {
    addLines: (lines: Uint8Array) => void chunks.push(Buffer.from(lines)),
    close: () => ({}),
    lines: () => Buffer.concat(chunks).toString('latin1').split('\n').slice(0, -1),
  };
}

const joined = (lines: string[]) => Buffer.from(lines.map((line) => `${line}\n`).join(''), 'latin1');
const orderingOf = (text: string, more = {}) => ({ fields: parseOrder(text)!, separator: '\t', ...more });

/** A stable sort by the key stands in for the shuffle. */
async function order(lines: string[], text: string, more = {}) {
  const [ordering, keyed, result] = [orderingOf(text, more), collector(), collector()];
  await addSortKeys(ordering, [joined(lines)], keyed);
  const keyOf = (line: string) => line.slice(0, line.indexOf('\t'));
  const sorted = keyed.lines().sort((a, b) => (keyOf(a) < keyOf(b) ? -1 : Number(keyOf(a) > keyOf(b))));
  for (const chunk of removeSortKeys(ordering, [joined(sorted)])) result.addLines(chunk);
  return result.lines();
}

const field = fc.oneof(
  fc.string({ unit: fc.constantFrom(...'-.0019 ax\x00\x0b\xff'), maxLength: 5 }),
  fc.nat(20).map(String),
  fc.bigInt(-(10n ** 22n), 10n ** 22n).map(String),
);
const line = fc.array(field, { minLength: 2, maxLength: 3 }).map((fields) => fields.join('\t'));
const keys = fc.array(fc.tuple(fc.integer({ min: 1, max: 3 }), fc.constantFrom('', 'n', 'r', 'nr')), {
  minLength: 1,
  maxLength: 3,
});
const notationOf = (list: [number, string][]) => list.map((key) => key.join('')).join(',');

test('lines with TABs come in the order of sort -s -k', async () => {
  const property = fc.asyncProperty(
    fc.array(line, { minLength: 30, maxLength: 60 }),
    keys,
    async (some, list) => {
      const lines = [...some, 'a\tb\tc'];
      const args = [
        '-s',
        '-t',
        '\t',
        ...list.map(([position, flags]) => `-k${position},${position}${flags}`),
      ];
      const { stdout } = spawnSync('sort', args, {
        input: joined(lines),
        env: { ...process.env, LC_ALL: 'C' },
      });
      expect(joined(await order(lines, notationOf(list))).toString('latin1')).toBe(stdout.toString('latin1'));
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 150 });
});

test('what tasks drop under a limit does not change the first lines', async () => {
  const many = fc.array(line, { minLength: 20, maxLength: 40 });
  const property = fc.asyncProperty(many, keys, fc.nat(30), async (some, list, count) => {
    const lines = Array.from(
      { length: 2500 },
      (_, index) => `${some[(index * index) % some.length]}\t\t${index}`,
    );
    const text = notationOf(list);
    const kept = collector();
    for (const part of [lines.slice(0, 2200), lines.slice(2200)]) {
      const sink = limiting(kept, { count, ordering: orderingOf(text) });
      sink.addLines(joined(part));
      sink.close();
    }
    expect(kept.lines().length).toBeLessThanOrEqual(2 * (count + 3));
    expect((await order(kept.lines(), text)).slice(0, count)).toEqual(
      (await order(lines, text)).slice(0, count),
    );
  });
  await fc.assert(property, { seed: 2, numRuns: 30 });
});

test('a limit keeps a line that has the field, even if the first lines lack it', () => {
  const kept = collector();
  const sink = limiting(kept, { count: 1, ordering: orderingOf('3') });
  sink.addLines(joined(['a\t1', 'b\t2', 'c\t3\tx']));
  sink.close();
  expect(kept.lines()).toEqual(['a\t1', 'c\t3\tx']);
});

test.each([
  ['1n', ['-2e3', '-5', '1e-05', '0.5', '+7', '99', '1.5E2', '1e+21']],
  ['1nr,2', ['     10 b', '      9 a', '      9 c']],
  ['2n', ['z 9', 'a  10']],
  ['1', ['New Jersey', 'New York']],
  ['v', ['{"v":2}', '{"v":10}', '{"v":"10"}', '{"v":"2"}', '{"v":"\\u007a"}', '{"v":"{"}', '{"v":null}']],
  ['v:r', ['{"v":"a"}', '{"v":9007199254740993}', '{"v":9007199254740992}', '{"w":1}']],
  ['v:nr', ['{"v":"10.5"}', '{"x":{"v":99,"s":"}\\""}, "v" : 9}', 'key\t{"v":-1}', '{"v":""}']],
  ['a b:n,2024:', ['{"a b":1,"2024":"x"}', '{"a\\u0020b":1,"2024":"y"}']],
])('%s gives %j', async (text, lines) => {
  expect(await order(lines.toReversed(), text)).toEqual(lines);
});

test('in a job that has rows, a position counts the fields of a row', async () => {
  const rows = ['{"k":"b","n":10}', '{"k":"a","n":9}'];
  expect(await order(rows.toReversed(), '2nr', { hasRows: true })).toEqual(rows);
});

test('a number with a comma in a row is refused', async () => {
  await expect(order(['{"v":"12,50"}'], 'v:n')).rejects.toThrow(/"v".*"12,50".*decimals or thousands/);
});

test.each(['', '0', '1,', ':n'])('%j is not an order', (text) => {
  expect(parseOrder(text)).toBeUndefined();
});
