// The memory of jobs on rows, on the orders and on the same file named ten times. Each job has a result that the repeats
// do not change, so the two outputs must be equal.

import { join } from 'node:path';
import type { Comparison, Contender, Input } from '../model.ts';

const SCALE = 10;

/** Each gives a job's words for these copies of the orders, and the customers. */
const JOBS = {
  group: (orders) => [
    'group',
    ...orders,
    '--env',
    'BY=customer_id,country',
    '--env',
    'AGG=max:amount,mean:amount',
  ],
  filter: (orders) => [
    join(import.meta.dirname, '../jobs/filter-orders.mjs'),
    ...orders,
    '--juices',
    '0',
    '--limit',
    '1000',
  ],
  join: (orders, customers) => [
    ...[
      'join',
      ...orders.flatMap((path) => ['--input', `orders=${path}`]),
      '--input',
      `customers=${customers}`,
    ],
    ...['--env', 'ON=customer_id', '--order-by', 'amount:nr', '--limit', '1'],
  ],
} satisfies Record<string, (orders: string[], customers: string) => string[]>;

export const SCALED_JOBS = Object.keys(JOBS) as (keyof typeof JOBS)[];

/** `maplejuice` gives the contender that runs a job which names its inputs itself. */
export function planRowScaling(
  job: keyof typeof JOBS,
  input: Input,
  maplejuice: (job: string[]) => Contender,
): Pick<Comparison, 'contenders' | 'targets'> {
  const [orders = '', customers = ''] = input.files;
  const contenderOf = (copies: number): Contender => {
    const contender = maplejuice([
      ...JOBS[job](Array<string>(copies).fill(orders), customers),
      '--memory',
      '128M',
    ]);
    return {
      ...contender,
      name: `maplejuice ${copies}x`,
      reads: input.files,
      inputBytes: copies * input.bytes,
    };
  };
  const [small, large] = [contenderOf(1), contenderOf(SCALE)];
  return {
    contenders: [small, large],
    targets: [
      { metric: 'peak', subject: large, required: 450 },
      { metric: 'memory', subject: large, baseline: small, required: 1.25 },
    ],
  };
}
