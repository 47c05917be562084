// A `mapleRow` filter against Miller's. Both write JSON lines, but Miller puts a space after each colon and comma, so
// each output is checked against the true rows in its own spelling.

import { createHash } from 'node:crypto';
import { join } from 'node:path';
import type { Comparison, Contender, Input, Settings } from '../model.ts';
import { miller } from '../peers.ts';
import { cellsOf, ordersOf, type OrdersFormat } from './orders.ts';

const MODULE = join(import.meta.dirname, '../jobs/filter-orders.mjs');
const CONDITION = '$amount > 750 && $status != "returned"';

function sha256sOfKept(format: OrdersFormat, sizeBytes: number): { compact: string; spaced: string } {
  const [compact, spaced] = [createHash('sha256'), createHash('sha256')];
  for (const [order] of ordersOf(format, sizeBytes)) {
    if (order.amount <= 750 || order.status === 'returned') continue;
    const row = format === 'csv' ? cellsOf(order) : order;
    const fields = Object.entries(row).map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
    compact.update(`${JSON.stringify(row)}\n`);
    spaced.update(`{${fields.join(', ')}}\n`);
  }
  return { compact: compact.digest('hex'), spaced: spaced.digest('hex') };
}

/** `maplejuice` gives the contender that runs a job on the input. */
export function planFilter(
  format: OrdersFormat,
  settings: Settings,
  input: Input,
  maplejuice: (job: string[]) => Contender,
): Pick<Comparison, 'contenders' | 'targets'> {
  const { compact, spaced } = sha256sOfKept(format, settings.sizeBytes);
  const subject = { ...maplejuice([MODULE, '--juices', '0']), expectedSha256: compact };
  const flags = format === 'csv' ? ['--icsv', '--ojsonl', '--jvquoteall'] : ['--jsonl'];
  const words = [...flags, 'filter', CONDITION, input.plainFile];
  const baseline = { ...miller(settings, input, words), expectedSha256: spaced };
  return {
    contenders: [subject, baseline],
    targets: [{ metric: 'throughput', subject, baseline, required: 2, goal: 4 }],
  };
}
