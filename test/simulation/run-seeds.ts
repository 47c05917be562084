// Runs seeds, one after another. It takes over the process's timers, so it is bundled and run by `main.ts` alone.

import { setImmediate as onNextTurn } from 'node:timers';
import { parseArgs } from 'node:util';
import { beginWorld, Process, world } from './world.ts';
import { countSeed, coverageTable } from './coverage.ts';
import { hookExecutorChecks } from './executor-checks.ts';
import { releaseSignals, replaceGlobals } from './fakes/globals.ts';
import { Machine } from './machine.ts';
import { hookSafetyChecks } from './safety.ts';
import { playScenario } from './scenario.ts';
import { hookSharingChecks } from './sharing-checks.ts';
import { hookTrashChecks } from './trash-checks.ts';

const USAGE = `Usage: npm run sim -- [--seeds COUNT] [--from SEED] [--seconds LIMIT] [--trace]`;
/** Node settles all promises between two immediates, and a batch of them costs one turn of its event loop. */
const EVENTS_PER_TURN = 256;
const MOST_EVENTS = 20_000_000;

async function runSeed(seed: number, isTraced: boolean) {
  beginWorld(seed, isTraced ? console.log : undefined);
  let isOver = false;
  new Process(new Machine('operator')).after(0, () => void playScenario().then(() => (isOver = true)));
  const runEvent = () => {
    try {
      for (world.hasRun = false; !world.hasRun && !isOver && !world.failure;) world.clock.runNext();
    } catch (error) {
      world.fail('no crash', error.stack);
    }
  };
  for (let eventCount = 0; !isOver && !world.failure; eventCount += EVENTS_PER_TURN) {
    if (eventCount > MOST_EVENTS)
      world.fail('no endless loop', `${MOST_EVENTS} events have not been enough.`);
    for (let event = 0; event < EVENTS_PER_TURN; event++) onNextTurn(runEvent);
    await new Promise((resolve) => onNextTurn(resolve));
  }
  countSeed();
  releaseSignals();
}

function readArguments() {
  const text = { type: 'string' } as const;
  try {
    const options = { seeds: text, from: text, seconds: text, trace: { type: 'boolean' } } as const;
    const { trace = false, ...numbers } = parseArgs({ options }).values;
    const wrong = Object.entries(numbers).find(([, value]) => !/^[1-9]\d{0,11}$/.test(value));
    if (wrong) throw new Error(`--${wrong[0]} takes a whole number from 1 up.`);
    const { seconds, from = 1, seeds = seconds ? Infinity : 100 } = numbers;
    return { seeds: Number(seeds), from: Number(from), seconds: Number(seconds ?? Infinity), trace };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

async function main() {
  const { seeds, from, seconds, trace } = readArguments();
  replaceGlobals();
  hookSafetyChecks();
  hookTrashChecks();
  hookExecutorChecks();
  hookSharingChecks();
  process.on('unhandledRejection', (error: Error) => world.fail('no crash', `Unhandled: ${error.stack}`));
  // Failed calls are many, and their stacks are costly.
  if (!trace) Error.stackTraceLimit = 0;
  let [count, failedCount, simulatedMs] = [0, 0, 0];
  do {
    const seed = from + count++;
    await runSeed(seed, trace);
    simulatedMs += world.clock.nowMs;
    if (!world.failure) continue;
    failedCount++;
    console.log(`Seed ${seed} fails "${world.failure.check}": ${world.failure.message}`);
    console.log(`Replay it with: npm run sim -- --from ${seed} --seeds 1 --trace\n`);
  } while (count < seeds && process.uptime() < seconds);
  console.log(`${coverageTable()}\n`);
  console.log(
    `${count - failedCount} of ${count} seeds passed, in ${Math.round(simulatedMs / 1000)} simulated seconds.`,
  );
  const { user, system } = process.cpuUsage();
  console.log(`A seed took ${Math.round((user + system) / 1000 / count)} ms of CPU.`);
  process.exitCode = failedCount > 0 ? 1 : 0;
}

void main();
