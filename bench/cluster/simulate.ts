// The cases that run the product's state machines in simulation: `node simulate.ts NAME` prints one's figures.
// They get a process of their own, because a long loop in the benchmark's would not hear Ctrl-C.

import { KIB } from '../../src/base/index.ts';
import { atLeast, atMost, figure, under, type Figure } from './figures.ts';
import { measureLargeJob, type LargeJobName } from './simulated-master.ts';
import { measureFalseFailures, measureGossipScale } from './simulated-membership.ts';
import { measureSchedulerCost } from './simulated-scheduler.ts';

const LOSS_TARGETS = new Map([
  [0.03, atMost(0)],
  [0.1, atMost(0)],
  [0.3, under(1)],
]);
/** A ratio up to this still counts as no growth. */
const FLAT = atMost(1.25);
const SHORT_TURN = atMost(0.1);

function falseFailures(): Figure[] {
  const results = measureFalseFailures({ losses: [...LOSS_TARGETS.keys()] });
  const healedCount = results.filter(({ hasHealed }) => hasHealed).length;
  return [
    ...results.map(({ loss, falseFailuresPerHour }) =>
      figure(
        `false failures an hour at ${Math.round(100 * loss)}% loss`,
        falseFailuresPerHour,
        '',
        LOSS_TARGETS.get(loss),
      ),
    ),
    figure('rates of loss at which every run heals', healedCount, '', atLeast(results.length)),
  ];
}

function gossip(): Figure[] {
  const results = measureGossipScale({ sizes: [10, 100, 1000] });
  const [small, middle, large] = [results[0]!, results[1]!, results[2]!];
  // Under a logarithm each tenfold step adds the same time. Under linear growth the second adds ten times more.
  const stepRatio = (large.spreadMs - middle.spreadMs) / (middle.spreadMs - small.spreadMs);
  return [
    ...results.map(({ nodes, spreadMs }) =>
      figure(`news reaches all of ${nodes} nodes`, spreadMs / 1000, 's'),
    ),
    figure('second step over the first (log N: 1, linear: 10)', stepRatio, 'x', atMost(2)),
    ...results.map(({ nodes, bytesPerSecond }) =>
      figure(`bytes a second from each of ${nodes} idle nodes`, bytesPerSecond, ''),
    ),
    figure('growth in that traffic', large.bytesPerSecond / small.bytesPerSecond, 'x', FLAT),
  ];
}

function scheduler(): Figure[] {
  const counts = [10_000, 100_000];
  const costs = counts.map((tasks) => measureSchedulerCost({ nodes: 200, tasks }).microsecondsPerTask);
  return [
    ...counts.map((tasks, index) =>
      figure(`microseconds a task, of ${tasks} on 200 nodes`, costs[index]!, ''),
    ),
    figure('growth in that cost', costs[1]! / costs[0]!, 'x', FLAT),
  ];
}

async function largeJob(): Promise<Figure[]> {
  const name = process.argv[3] as LargeJobName;
  const { longestTurnMs, largestEntryBytes } = await measureLargeJob(name);
  const { ending = 0, 'writing a snapshot': snapshot = 0, ...others } = longestTurnMs;
  return [
    figure(`${name}: longest turn until its end`, Math.max(...Object.values(others)) / 1000, 's', SHORT_TURN),
    figure(`${name}: longest turn of a snapshot`, snapshot / 1000, 's', SHORT_TURN),
    figure(`${name}: longest turn of its end`, ending / 1000, 's', SHORT_TURN),
    figure(`${name}: largest entry`, largestEntryBytes / KIB, 'KiB', under(1024)),
  ];
}

const SIMULATIONS = { largeJob, falseFailures, gossip, scheduler };

export type SimulationName = keyof typeof SIMULATIONS;

console.log(JSON.stringify(await SIMULATIONS[process.argv[2] as SimulationName]()));
