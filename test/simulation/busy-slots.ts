// A period, in a cluster that is otherwise at rest, in which one job holds every slot and a short one arrives. The
// short job must get a slot in good time whatever the two priorities are, and neither job may lose an attempt by it.

import { causeOf } from '../../src/base/index.ts';
import type { JobOptions } from '../../src/jobs/options.ts';
import { connectTo } from './clients.ts';
import { followJob, type JobLoad } from './job-load.ts';
import { filesOf } from './job-specs.ts';
import { random, sleep, world } from './world.ts';

const CHECK = 'no job starves';
/** The first job needs two tasks for each slot, and its input has only so many lines. */
const MOST_SLOTS = 10;
const SHORT_TASK_MS = 800;
/** This is for a job's entries and calls, over the slowest network and disks. */
const SLACK_MS = 1500;
/** A job of a few short tasks ends in this time, even in one slot. */
const SHORT_JOB_MS = 10_000;
const POLL_INTERVAL_MS = 50;

const members = () => world.machines.filter(({ member }) => member);
const slotCount = () => members().reduce((total, { threads }) => total + threads, 0);

export const mayHoldEverySlot = () => slotCount() <= MOST_SLOTS;

async function expectWithin(durationMs: number, isMet: () => boolean, goal: string) {
  const deadlineMs = world.clock.nowMs + durationMs;
  while (!isMet() && world.clock.nowMs < deadlineMs) await sleep(POLL_INTERVAL_MS);
  if (!isMet()) world.fail(CHECK, `It took more than ${durationMs} ms until ${goal}.`);
}

export async function holdEverySlot(jobs: JobLoad) {
  const { sharingChecks: checks } = world;
  const cluster = connectTo(random.pick(members()));
  const slots = slotCount();
  const isEndless = random.chance(0.7);
  try {
    const inputs = filesOf(await jobs.storeInput(cluster));
    const submit = async (options: JobOptions) => {
      const priority = random.pick(['low', 'normal', 'high'] as const);
      const stages = [{ options: { ...options, priority, attempts: 1 } }];
      return (await jobs.submit(cluster, { stages, inputs, output: jobs.ownOutput() }))!;
    };
    const env = isEndless ? { ENDLESS: '1' } : { MAPLE_MS: `${SHORT_TASK_MS}` };
    world.holdsEndlessTasks = true;
    const long = await submit({ maples: isEndless ? slots : 2 * slots, juices: 0, env });
    await expectWithin(2 * SLACK_MS, () => checks.startCountOf(long) >= slots, `${long} held every slot`);
    world.reach('every slot held');
    // A job keeps its slot between phases. Within a phase, a cluster's only slot may go back to the other job.
    const taskCount = () => random.between(1, Math.min(slots, 2));
    const short = await submit({ maples: taskCount(), juices: taskCount() });
    const waitMs = isEndless ? world.maxWaitForSlotMs : SHORT_TASK_MS;
    await expectWithin(waitMs + SLACK_MS, () => checks.startCountOf(short) > 0, `${short} got a slot`);
    await expectWithin(SHORT_JOB_MS, () => checks.hasEnded(short), `${short} ended`);
    world.holdsEndlessTasks = false;
    const { totals, error } = await followJob(cluster, long);
    if (totals?.retries !== 0) world.fail('making way costs no attempt', `${long} lost one. ${error ?? ''}`);
  } catch (error) {
    world.fail(CHECK, causeOf(error));
  }
}
