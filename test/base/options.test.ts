// The rules that check the options of jobs, nodes and commands.

import { expect, test } from 'vitest';
import { UsageError } from '../../src/base/errors.ts';
import {
  byteSize,
  findOptionName,
  normalized,
  oneOf,
  readOptionTable,
  trueOrFalse,
  wholeNumber,
} from '../../src/base/options.ts';

const RULES = {
  count: wholeNumber(0, 9),
  port: normalized(wholeNumber(1, 9), (text) => text.trim()),
  size: byteSize(2048),
  order: oneOf('range', 'hash'),
  header: trueOrFalse,
};

function read(given: Record<string, unknown>) {
  return readOptionTable(
    RULES,
    (name) => given[name],
    (name) => `--${name}`,
  );
}

test('a table reads texts and values, keeps 0 and false, and leaves out what was not given', () => {
  expect(read({ count: '0', port: ' 9 ', size: '2k', order: 'HASH', header: false })).toEqual({
    count: 0,
    port: 9,
    size: 2048,
    order: 'hash',
    header: false,
  });
  expect(read({ size: 4096, count: undefined })).toStrictEqual({ size: 4096 });
});

test.each([
  [{ count: 10 }, '--count must be a whole number from 0 to 9, not 10.'],
  [{ count: 1.5 }, '--count must be a whole number from 0 to 9, not 1.5.'],
  [{ count: '' }, '--count must be a whole number from 0 to 9, not "".'],
  [{ port: ' 0' }, '--port must be a whole number from 1 to 9, not " 0".'],
  [{ size: '1K' }, '--size must be a size of at least 2K, such as 512M or 2G, not "1K".'],
  [{ order: 'up' }, '--order must be range or hash, not "up".'],
  [{ header: [true] }, '--header must be true or false, not [true].'],
])('%j is refused with the value as it was given', (given, message) => {
  expect(() => read(given)).toThrow(new UsageError(message));
});

test('a name is found in any letter case, with or without - and _, but not by its start', () => {
  const names = ['sortValues', 'http-bind'];
  expect(findOptionName(names, 'SORT_values')).toBe('sortValues');
  expect(findOptionName(names, 'httpBind')).toBe('http-bind');
  expect(findOptionName(names, 'sort')).toBeUndefined();
});
