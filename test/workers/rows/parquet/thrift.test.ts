import { expect, test } from 'vitest';
import { parseFooter } from '../../../../src/workers/rows/parquet/footer.ts';
import { checkThrift } from '../../../../src/workers/rows/parquet/thrift.ts';

const repeated = (hex: string, count: number) => Buffer.from(hex.repeat(count), 'hex');

test.each([
  ['lists that each claim 30 million lists', Buffer.concat([Buffer.of(0x19), repeated('f98087a70e', 500)])],
  ['a million empty structs', Buffer.concat([Buffer.from('19fcc0843d', 'hex'), Buffer.alloc(1_000_001)])],
  ['structs nested without end', repeated('1c', 100_000)],
  ['a number without end', Buffer.concat([Buffer.of(0x16), Buffer.alloc(60_000, 0xff), Buffer.alloc(2)])],
])('a footer of %s is refused before it is decoded', (_title, bytes) => {
  expect(() => checkThrift(bytes)).toThrow(RangeError);
  expect(() => parseFooter(bytes)).toThrow('the footer cannot be decoded');
});
