import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { ByteWriter } from '../../../src/workers/formats/lines.ts';
import { SortKeyWriter } from '../../../src/workers/shuffle/sort-keys.ts';

const text = fc.string({ unit: fc.constantFrom(...'\0\x01\t\x0b\x0c a\xf4\xf5\xf6\xfe\xff'), maxLength: 3 });
const digits = fc.oneof(
  fc.stringMatching(/^[019]{0,3}$/),
  fc.integer({ min: 220, max: 226 }).map((n) => '1'.repeat(n)),
);
const number = fc
  .tuple(fc.constantFrom('', '-'), digits, fc.stringMatching(/^(\.[019]{0,3})?x?$/))
  .map((all) => all.join(''));
const key = fc
  .array(fc.oneof(text, number), { minLength: 1, maxLength: 3 })
  .map((fields) => fields.join(','));
const fieldOrder = fc.record({
  field: fc.integer({ min: 1, max: 3 }),
  isNumeric: fc.boolean(),
  isReversed: fc.boolean(),
});

function thousandths(field: string) {
  const [, sign, whole, fraction = ''] = /^(-?)(\d*)(?:\.(\d*))?/.exec(field)!;
  return BigInt(sign + whole + fraction.padEnd(3, '0'));
}

function order<Value>(left: Value, right: Value) {
  return left < right ? -1 : Number(left > right);
}

/** Of a field that starts with no number. */
function textOf(field: string) {
  return /^-?\.?\d/.test(field) ? '' : field;
}

/** A field that is absent, or that is empty and last, sorts before all others. */
function comparePlainly(a: string, b: string, field: number, isNumeric: boolean) {
  const [left, right] = [a, b].map((each) => {
    const rest = each.split(',').slice(field - 1);
    return rest.join(',') === '' ? undefined : isNumeric ? thousandths(rest[0]) : rest[0];
  });
  if (left === undefined || right === undefined)
    return Number(right === undefined) - Number(left === undefined);
  if (left !== right || !isNumeric) return order(left, right);
  return order(textOf(a.split(',')[field - 1]), textOf(b.split(',')[field - 1]));
}

test('sort keys compare as their fields do, then as their keys do, and hold no TAB or LF', async () => {
  const out = new ByteWriter();
  await fc.assert(
    fc.property(key, key, fc.array(fieldOrder, { minLength: 1, maxLength: 3 }), (a, b, orders) => {
      const sortBy = orders.map(({ field, ...rest }) => ({
        first: field,
        firstByte: 1,
        last: field,
        lastByte: 0,
        ...rest,
      }));
      const maple = { separator: '\t', keyFields: 1, joint: '\t' };
      const writer = new SortKeyWriter({ maple, fieldSeparator: ',', sortBy }, 1);
      const [left, right] = [a, b].map((each) => {
        // Digits on both sides show a read outside the key.
        writer.write(out, Buffer.from(`7${each}.7`, 'latin1'), 1, each.length + 1);
        return Buffer.from(out.take());
      });
      const expected = orders.map(
        ({ field, isNumeric, isReversed }) => comparePlainly(a, b, field, isNumeric) * (isReversed ? -1 : 1),
      );
      expect(left.compare(right)).toBe(expected.find(Boolean) ?? order(a, b));
      expect(left.toString('latin1')).not.toMatch(/[\t\n]/);
    }),
    { seed: 1, numRuns: 4000 },
  );
});
