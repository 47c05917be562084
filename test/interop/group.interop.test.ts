// The built-in `group` against DuckDB.

import { beforeAll, expect, test } from 'vitest';
import { shellWord } from '../../src/base/index.ts';
import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import { lines, outputOf } from '../cli/jobs/shell.ts';
import { temporaryFolder } from '../support/folders.ts';
import { INTEROP_ENV, requireCommand } from '../support/interop-programs.ts';

beforeAll(() => void requireCommand(['duckdb', '--version'], 'duckdb-cli'));

function duckdb(sql: string, folder: string) {
  const offline = 'SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;';
  return outputOf(
    `PATH=${shellWord(INTEROP_ENV.PATH)} duckdb -no-init -bail -c ${shellWord(offline + sql)}`,
    folder,
  );
}

/** `sql` copies its rows to the file `theirs`. */
async function answerOf(sql: string, folder: string) {
  await duckdb(sql, folder);
  return outputOf('cat theirs', folder);
}

function parseLines(text: string) {
  return text
    .trim()
    .split('\n')
    .map((line) =>
      JSON.parse(line, (key, value, { source }) =>
        /^(sum|min|max)_(?!day)/.test(key) && value !== null ? plain(source) : value,
      ),
    );
}

/** DuckDB keeps a decimal's trailing zeros. */
function plain(number: string) {
  return number.replace(/(\.\d*?)0+$/, '$1').replace(/\.$/, '');
}

test("revenue by country from a spreadsheet's CSV, largest first, as CSV with a header", async () => {
  const random = new SeededRandom(1);
  const countries = ['Deutschland', "Côte d'Ivoire", '"Korea, Republic of"', '日本', 'Norge', ''];
  const notes = ['', 'ok', '"two\r\nlines; ""quoted"""'];
  const rows = lines(20_000, (index) => {
    const amount =
      random.below(20) === 0 ? '' : ((random.below(200_000) - 10_000) / 100).toFixed(2).replace('.', ',');
    return index % 1000 === 999
      ? ';;;\r'
      : `${index};${countries[random.below(6)]};${notes[random.below(3)]};${amount}\r`;
  });
  const folder = temporaryFolder({ 'sales.csv': `\ufeffid;country;note;amount\r\n${rows}` });
  const ours = await outputOf(
    'maplejuice run group sales.csv --env BY=country --env AGG=count,sum:amount --env DECIMAL=comma ' +
      '--order-by sum_amount:nr -o revenue.csv --maples 3 && cat revenue.csv',
    folder,
  );
  const theirs = await answerOf(
    `COPY (SELECT country, count(*) AS count, sum(amount) AS sum_amount
           FROM read_csv('sales.csv', delim = ';', quote = '"', decimal_separator = ',', types = {amount: 'DECIMAL(18, 2)'})
           WHERE id IS NOT NULL GROUP BY country ORDER BY sum_amount DESC) TO 'theirs' (FORMAT csv)`,
    folder,
  );
  expect(ours.split('\n')).toHaveLength(8);
  expect(ours.split('\n')).toEqual(theirs.split('\n').map(plain));
});

test.each(['csv', 'jsonl', 'parquet'])('every aggregate of typed columns in a .%s file', async (format) => {
  const folder = temporaryFolder();
  const table = `SELECT nullif('k' || chr(9) || i % 7, 'k' || chr(9) || 3) AS k, i % 12 AS month,
      CASE WHEN i % 12 <> 5 THEN ((i * 7919) % 100003 - 50000)::DECIMAL(12, 0) * 0.001 END AS x,
      9223372036854775807 - i * i AS id, DATE '2023-06-01' + ((i * 31) % 997)::INTEGER AS day
    FROM range(20000) AS numbers(i)`;
  await duckdb(`COPY (${table}) TO 'in.${format}' (FORMAT ${format.replace('jsonl', 'json')})`, folder);
  const aggregates = 'count,count:x,sum:x,min:x,max:x,mean:x,sum:id,min:id,min:day,max:day';
  const ours = await outputOf(
    `maplejuice run group in.${format} --env BY=k,month --env AGG=${aggregates} --maples 3`,
    folder,
  );
  const theirs = await answerOf(
    `COPY (SELECT k, month${format === 'csv' ? '::VARCHAR' : ''} AS month, count(*) AS count, count(x) AS count_x, sum(x) AS sum_x,
             min(x) AS min_x, max(x) AS max_x, (1000 * sum(x))::BIGINT / (1000 * count(x)) AS mean_x, sum(id)::DECIMAL(38, 0) AS sum_id,
             min(id) AS min_id, min(day) AS min_day, max(day) AS max_day
           FROM (${table}) AS t GROUP BY t.k, t.month ORDER BY t.k, t.month) TO 'theirs' (FORMAT json)`,
    folder,
  );
  expect(parseLines(ours)).toHaveLength(84);
  expect(parseLines(ours)).toEqual(parseLines(theirs));
});
