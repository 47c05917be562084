// `group` against DuckDB: the readings of 400 weather stations, and a shop's orders by customer and country. DuckDB
// spells its result as the same JSON lines, so that the two outputs can be compared as bytes.

import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import type { Comparison, Contender, Input, Settings } from '../model.ts';
import { duckdbQuery, sqlText } from '../peers.ts';
import { generatedRows } from './orders.ts';

type Plan = Pick<Comparison, 'contenders' | 'targets'>;
/** Gives the contender that runs a job on the input. */
type Subject = (job: string[]) => Contender;

const SEED = 1;
const STATIONS = 400;
const SYLLABLES = 'ba ber ca del é fort go ham is ju ka lin mo na ö pur qui ro san to ur vik wa yo'.split(
  ' ',
);
const PREFIXES = ['', '', '', '', '', '', '', 'San ', 'Port ', 'Saint Mary of '];

function* readingsOf(sizeBytes: number): Generator<string> {
  const random = new SeededRandom(SEED);
  const pick = <Item>(items: Item[]): Item => items[random.below(items.length)]!;
  const names = new Set<string>();
  while (names.size < STATIONS) {
    const word = Array.from({ length: 2 + random.below(3) }, () => pick(SYLLABLES)).join('');
    names.add(pick(PREFIXES) + word.charAt(0).toUpperCase() + word.slice(1));
  }
  const stations = [...names].map((name) => ({ name, meanTenths: 10 + random.below(280) }));
  yield 'station,temperature\n';
  for (let bytes = 0; bytes < sizeBytes;) {
    const { name, meanTenths } = pick(stations);
    const line = `${name},${((meanTenths + random.below(250) - random.below(250)) / 10).toFixed(1)}\n`;
    bytes += Buffer.byteLength(line);
    yield line;
  }
}

export function generatedReadings(sizeBytes: number, dir: string): Input {
  return generatedRows('readings', 'csv', sizeBytes, dir, readingsOf(sizeBytes));
}

/** The SQL for a number with no trailing zeros. Its text always has a point. */
function spelled(number: string): string {
  return `rtrim(rtrim((${number})::VARCHAR, '0'), '.')`;
}

export function planGroupFewKeys(settings: Settings, input: Input, maplejuice: Subject): Plan {
  const totals = 'AGG=min:temperature,max:temperature,mean:temperature';
  const subject = maplejuice(['group', '--env', 'BY=station', '--env', totals]);
  // DuckDB reads doubles faster than decimals. Rounding their sum to tenths makes it exact, and the mean with it.
  const mean = '(10 * sum(t))::BIGINT / (10 * count(t))';
  const baseline = duckdbQuery(
    settings,
    input,
    `SELECT concat('{"station":"', station, '","min_temperature":', ${spelled('min(t)')}, ` +
      `',"max_temperature":', ${spelled('max(t)')}, ',"mean_temperature":', ${spelled(mean)}, '}') ` +
      `FROM read_csv(${sqlText(input.plainFile)}, header = true, auto_detect = false, ` +
      `columns = {station: 'VARCHAR', t: 'DOUBLE'}) GROUP BY station ORDER BY station`,
  );
  return {
    contenders: [subject, baseline],
    targets: [{ metric: 'throughput', subject, baseline, required: 0.7, goal: 1.5 }],
  };
}

export function planGroupManyKeys(settings: Settings, input: Input, maplejuice: Subject): Plan {
  const subject = maplejuice(['group', '--env', 'BY=customer_id,country', '--env', 'AGG=count,sum:amount']);
  const baseline = duckdbQuery(
    settings,
    input,
    `SELECT concat('{"customer_id":"', customer_id, '","country":"', country, '","count":', count(*), ` +
      `',"sum_amount":', ${spelled('sum(amount)')}, '}') ` +
      `FROM read_csv(${sqlText(input.plainFile)}, quote = '"', types = {amount: 'DECIMAL(9, 2)'}) ` +
      'GROUP BY customer_id, country ORDER BY customer_id, country',
  );
  return { contenders: [subject, baseline], targets: [{ metric: 'throughput', subject, baseline }] };
}
