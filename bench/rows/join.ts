// `join` against Miller's and DuckDB's: orders with their customers, and orders with as many bytes of shipments. All
// three write JSON lines, each in an order and a spacing of its own.

import { totalmem } from 'node:os';
import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import type { Comparison, Contender, Input, Settings } from '../model.ts';
import { duckdbCopy, miller, sqlText } from '../peers.ts';
import { CUSTOMERS, cellsOf, generatedOrders, generatedRows, ordersOf } from './orders.ts';

type Plan = Pick<Comparison, 'contenders' | 'targets'>;

const SEED = 2;
/** Of 512 MiB, the customers are 12. */
const CUSTOMERS_SHARE = 12 / 512;
const SEGMENTS = ['consumer', 'business', 'education', 'government'];
const CARRIERS = ['Parcel Post', 'Nordfrakt', 'Rapid Couriers', '"Smith, Sons"'];
/** It is a prime, so multiplying by it puts the orders in another order. */
const STRIDE = 1_000_003;

/** A small file has only some of the customers, so not every order has a match. */
function* customersOf(sizeBytes: number): Generator<string> {
  const random = new SeededRandom(SEED);
  yield 'customer_id,name,email,segment,since\n';
  for (let id = 0, bytes = 0; id < CUSTOMERS && bytes < sizeBytes; id++) {
    const name = `Customer ${random.below(1_000_000)}`;
    const line = `C${String(id).padStart(6, '0')},${name},c${id}@example.org,${SEGMENTS[random.below(4)]},${2005 + random.below(20)}\n`;
    bytes += line.length;
    yield line;
  }
}

/** One for each order of a file of this size. */
function* shipmentsOf(sizeBytes: number): Generator<string> {
  const random = new SeededRandom(SEED);
  const ids = Array.from(Iterator.from(ordersOf('csv', sizeBytes)).map(([order]) => cellsOf(order).order_id));
  yield 'order_id,shipped_at,carrier,tracking,depot,grams,postage\n';
  for (let index = 0; index < ids.length; index++) {
    const time = new Date(Date.UTC(2024, 0, 2) + 1000 * random.below(30_000_000)).toISOString();
    const tracking = `JJD${random.below(1e9)}${random.below(1e9)}`;
    const rest = `Depot ${random.below(90)},${random.below(20_000)},${(random.below(3000) / 100).toFixed(2)}`;
    yield `${ids[(index * STRIDE) % ids.length]},${time},${CARRIERS[random.below(4)]},${tracking},${rest}\n`;
  }
}

function pairOf(orders: Input, other: Input): Input {
  const name = `${orders.name} and ${other.name}`;
  return { ...orders, name, bytes: orders.bytes + other.bytes, files: [orders.plainFile, other.plainFile] };
}

export function ordersAndCustomers(sizeBytes: number, dir: string): Input {
  const smallBytes = Math.ceil(CUSTOMERS_SHARE * sizeBytes);
  const customers = generatedRows('customers', 'csv', smallBytes, dir, customersOf(smallBytes));
  return pairOf(generatedOrders('csv', sizeBytes - smallBytes, dir), customers);
}

export function ordersAndShipments(sizeBytes: number, dir: string): Input {
  const half = Math.ceil(sizeBytes / 2);
  return pairOf(
    generatedOrders('csv', half, dir),
    generatedRows('shipments', 'csv', half, dir, shipmentsOf(half)),
  );
}

/** `maplejuice` gives the contender that runs a job on the input's two files. */
export function planJoin(
  key: string,
  settings: Settings,
  input: Input,
  maplejuice: (job: string[]) => Contender,
): Plan {
  const [orders = '', other = ''] = input.files;
  const job = ['join', '--env', `ON=${key}`];
  const table = (path: string, more: string = ''): string =>
    `read_csv(${sqlText(path)}, all_varchar = true, quote = '"'${more})`;
  const query = `FROM ${table(orders, ", force_not_null = ['note']")} o JOIN ${table(other)} x USING (${key})`;
  // Miller holds the file of -f in memory, and streams the other.
  const flags = ['--icsv', '--ojsonl', '--jvquoteall', '-S'];
  const holding = miller(settings, input, [...flags, 'join', '-j', key, '-f', other, orders]);
  const contenders = [
    maplejuice(job),
    { ...maplejuice([...job, '--memory', '128M']), name: 'maplejuice in 128M' },
    // Miller seldom collects its garbage, and would run out of memory without a limit.
    { ...holding, env: { ...holding.env, GOMEMLIMIT: String(Math.floor(totalmem() / 2)) } },
    {
      ...duckdbCopy(settings, input, query, 'FORMAT json', ['SET preserve_insertion_order = false']),
      reads: input.files,
    },
  ].map((contender): Contender => ({ ...contender, isUnordered: true }));
  const [subject, small, mlr, duckdb] = contenders as [Contender, Contender, Contender, Contender];
  return {
    contenders,
    targets: [
      { metric: 'throughput', subject, baseline: mlr, required: 3 },
      { metric: 'throughput', subject, baseline: duckdb, goal: 1 },
      { metric: 'peak', subject: small, required: 450 },
    ],
  };
}
