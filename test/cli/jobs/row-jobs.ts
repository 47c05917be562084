// Inputs and programs for the tests of rows under `--skip-bad` and `--sample`, on one machine and on a cluster.

import { gzipSync } from 'node:zlib';
import { lines } from './shell.ts';

const csvRow = (id) => {
  if (id === 700) return '700,too,many';
  if (id === 1500) return '1500,"crash\nhere"';
  return id % 500 === 1 ? `${id},"two\nlines"` : `${id},fine`;
};

export const ROW_FILES = {
  'in/a.csv': `id,note\n${lines(2000, csvRow)}`,
  'in/b.jsonl.gz': gzipSync('{"id": 1}\n\n{"id": 2, "note": "crash"}\n{"id":\n{"id": 3}\n'),
  'in/c.jsonl.gz': gzipSync('not JSON\n'.repeat(20_000)).subarray(0, -6),
  'count.awk': '#!/usr/bin/awk -f\n/crash/ { exit 3 } { print "rows\\t1" }',
  'count.mjs': `export async function mapleRow(row, emit) {
    emit('rows', 1);
    if (row.note?.startsWith('crash')) throw new Error('no good');
  }`,
};

/** The rejects of a job on `in`, as `placesIn` gives them, and its result. */
export const ROW_REJECTS = [
  'in/a.csv:704:700,too,many',
  'in/a.csv:1505:1500,"crash\nhere"',
  'in/b.jsonl.gz:3:{"id": 2, "note": "crash"}',
  'in/b.jsonl.gz:4:{"id":',
  'in/c.jsonl.gz',
];
export const ROW_COUNT = 'rows\t2000\n';
