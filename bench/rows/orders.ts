// A shop's orders as an export has them, in CSV or JSON Lines: ten fields, with names outside ASCII, notes that need
// quotes, and empty cells. They are seeded, and kept for the next run.

import { closeSync, existsSync, openSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { MIB } from '../../src/base/index.ts';
import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import type { Input } from '../model.ts';

export type OrdersFormat = 'csv' | 'jsonl';

export interface Order {
  order_id: number;
  placed_at: string;
  customer_id: string;
  country: string;
  city: string;
  product: string;
  quantity: number;
  amount: number;
  status: string;
  note: string | null;
}

const SEED = 1;
export const CUSTOMERS = 200_000;
const FIRST_SECOND = Date.UTC(2024, 0, 1) / 1000;

const PLACES = [
  ['US', 'New York', 'Los Angeles', 'Chicago', 'Houston'],
  ['DE', 'Berlin', 'Hamburg', 'München', 'Köln'],
  ['GB', 'London', 'Manchester', 'Leeds', 'Bristol'],
  ['BR', 'São Paulo', 'Rio de Janeiro', 'Salvador', 'Recife'],
  ['IN', 'Mumbai', 'Delhi', 'Bengaluru', 'Chennai'],
  ['JP', '東京', 'Osaka', 'Nagoya', 'Sapporo'],
] as const;
const PRODUCTS = [
  'Desk lamp',
  'Notebook',
  'USB-C cable',
  'Coffee grinder',
  'Backpack',
  'Rain jacket',
  'Kettle',
];
const STATUSES = ['shipped', 'shipped', 'delivered', 'delivered', 'delivered', 'pending', 'returned'];
const NOTES = [
  'Leave at the door',
  'Gift, please wrap',
  'Ring twice, then call',
  'The "blue" one',
  'Second try',
];

function orderOf(index: number, random: SeededRandom): Order {
  const pick = <Item>(items: readonly Item[]): Item => items[random.below(items.length)]!;
  const [country, ...cities] = pick(PLACES);
  return {
    order_id: 10_000_000 + index,
    placed_at: new Date((FIRST_SECOND + 5 * index) * 1000).toISOString().replace('.000', ''),
    customer_id: `C${String(random.below(CUSTOMERS)).padStart(6, '0')}`,
    country,
    city: pick(cities),
    product: pick(PRODUCTS),
    quantity: 1 + random.below(12),
    amount: random.below(100_000) / 100,
    status: pick(STATUSES),
    note: random.below(4) === 0 ? pick(NOTES) : null,
  };
}

/** The order as a reader of the CSV gets it, with text in every field. */
export function cellsOf(order: Order): Record<string, string> {
  const cells = Object.entries(order).map(([name, value]) => [name, String(value ?? '')]);
  return { ...(Object.fromEntries(cells) as Record<string, string>), amount: order.amount.toFixed(2) };
}

function lineOf(order: Order, format: OrdersFormat, isFirst: boolean): string {
  if (format === 'jsonl') return `${JSON.stringify(order)}\n`;
  const quoted = (cell: string): string => (/[",]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const header = isFirst ? `${Object.keys(order).join(',')}\n` : '';
  return `${header}${Object.values(cellsOf(order)).map(quoted).join(',')}\n`;
}

/** The orders of a file of this size, each with its text in that file. */
export function* ordersOf(format: OrdersFormat, sizeBytes: number): Generator<[order: Order, text: string]> {
  const random = new SeededRandom(SEED);
  for (let index = 0, bytes = 0; bytes < sizeBytes; index++) {
    const order = orderOf(index, random);
    const text = lineOf(order, format, index === 0);
    bytes += Buffer.byteLength(text);
    yield [order, text];
  }
}

function writeTexts(path: string, texts: Iterable<string>): void {
  const file = openSync(path, 'w');
  try {
    let pending = '';
    for (const text of texts) {
      pending += text;
      if (pending.length < MIB) continue;
      writeFileSync(file, pending);
      pending = '';
    }
    writeFileSync(file, pending);
  } finally {
    closeSync(file);
  }
}

/** A file of rows in `dir`. It is written from `texts`, unless an earlier run has left it. */
export function generatedRows(
  kind: string,
  format: OrdersFormat,
  sizeBytes: number,
  dir: string,
  texts: Iterable<string>,
): Input {
  const name = `${kind}-${sizeBytes % MIB === 0 ? `${sizeBytes / MIB}M` : sizeBytes}.${format}`;
  const path = join(dir, name);
  if (!existsSync(path)) {
    console.error(`Generating ${path}`);
    // An interrupted run must not leave a short file for the next one to trust.
    writeTexts(`${path}.partial`, texts);
    renameSync(`${path}.partial`, path);
  }
  const bytes = statSync(path).size;
  return { name, bytes, files: [path], plainFile: path, controls: new Set(), hasEmptyWords: false };
}

export function generatedOrders(format: OrdersFormat, sizeBytes: number, dir: string): Input {
  const texts = Iterator.from(ordersOf(format, sizeBytes)).map(([, text]) => text);
  return generatedRows('orders', format, sizeBytes, dir, texts);
}
