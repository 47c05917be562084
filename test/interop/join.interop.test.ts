// The built-in `join` against DuckDB's, on orders of which one customer has half.

import { expect, test } from 'vitest';
import { lines, outputOf } from '../cli/jobs/shell.ts';
import { INTEROP_ENV, requireCommand } from '../support/interop-programs.ts';

requireCommand(['duckdb', '--version'], 'duckdb-cli');

const FIRST_ID = 2n ** 62n;
const NOTES = ['plain', '"a, ""b"""', '"two\nlines"', 'Köln'];

function customerOf(order: number) {
  if (order % 2 === 0) return FIRST_ID + 7n;
  return order % 101 === 0 ? '' : FIRST_ID + BigInt(order % 1200);
}

const FILES = {
  'orders.csv': `id,customer_id,note\n${lines(60_000, (n) => `${n},${customerOf(n)},${NOTES[n % 4]}`)}`,
  // The first ten ids come twice.
  'customers.jsonl': lines(1010, (n) => `{"id":${FIRST_ID + BigInt(n % 1000)},"name":"N${n}"}`),
};

const ORDERS = "read_csv('orders.csv', all_varchar = true, allow_quoted_nulls = false) o";
const CUSTOMERS = "read_json('customers.jsonl') c";
const FIELDS = {
  o: `o.id AS "o.id", CASE WHEN o.id IS NOT NULL THEN coalesce(customer_id, '') END AS customer_id, note`,
  c: 'c.id AS "c.id", name',
};
const SIDES = {
  o: { input: 'o=orders.csv', key: 'customer_id', table: ORDERS },
  c: { input: 'c=customers.jsonl', key: 'id', table: CUSTOMERS },
};

test.each([
  ['o', 'inner', 'c'],
  ['o', 'left', 'c'],
  ['c', 'left', 'o'],
])("%s %s join %s has DuckDB's rows", async (first, how, second) => {
  const [left, right] = [SIDES[first], SIDES[second]];
  const query = `SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;
    COPY (SELECT ${FIELDS[first]}, ${FIELDS[second]} FROM ${left.table} ${how} JOIN ${right.table}
          ON customer_id = c.id::VARCHAR) TO 'theirs.jsonl'`;
  const count = await outputOf(
    `set -e; PATH='${INTEROP_ENV.PATH}' duckdb -no-init -bail < query.sql
     maplejuice run join --input ${left.input} --input ${right.input} --env ON=${left.key}=${right.key} \\
       --env HOW=${how} --memory 1M -q -o ours.jsonl
     cmp <(LC_ALL=C sort ours.jsonl) <(LC_ALL=C sort theirs.jsonl); wc -l < ours.jsonl`,
    { ...FILES, 'query.sql': query },
  );
  expect(Number(count)).toBeGreaterThan(80_000);
});
