// One round, inside the namespaces that main.ts made: load, one fault after another, and checks after each.

import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Faults, FAULT_KINDS } from './faults.ts';
import { FileLoad } from './file-load.ts';
import { ClusterChecker, ResourceMonitor } from './checks.ts';
import { JobLoad } from './job-load.ts';
import { Random, FaultCluster } from './cluster.ts';
import { fail, failed, report } from './reporting.ts';

/** A restart of everything would hide a leak, so it comes only in this first share of a round, and at its end. */
const RESTARTING_SHARE = 0.2;
/** A long round pauses this long between faults, so that its samples show normal work. */
const PAUSE_MS = 6000;

const { seed, minutes, rate, only } = JSON.parse(process.argv[2]);
const logFolder = resolve(import.meta.dirname, `../../build/out/faults/${seed}`);
const cluster = new FaultCluster();

function* schedule(random: Random): Generator<string> {
  const startMs = performance.now();
  const share = () => (performance.now() - startMs) / (minutes * 60_000);
  yield* random.shuffle(only ?? FAULT_KINDS);
  while (share() < 1) {
    if (share() < RESTARTING_SHARE) yield 'restartAll';
    for (const kind of random.shuffle(only ?? FAULT_KINDS)) if (share() < 1) yield kind;
  }
}

async function runRound(): Promise<void> {
  report(`Seed ${seed}. The nodes' logs go to ${logFolder}`);
  const random = new Random(seed);
  await cluster.build(logFolder);
  const checker = new ClusterChecker(cluster);
  await checker.shortenRetention();
  const faults = new Faults(cluster, checker, random.fork());
  const jobs = new JobLoad(cluster, random.fork());
  await jobs.start();
  await checker.storeKeptFiles();
  const files = new FileLoad(cluster, random.fork(), rate);
  const resources = new ResourceMonitor(cluster);
  let faultCount = 0;

  async function injectAndCheck(kind: string): Promise<void> {
    await faults[kind]();
    faultCount++;
    await cluster.settled();
    await checker.compareNamespaces();
    // The promise is for three failures at once, so the next waits until this one is mended.
    await checker.awaitRepair();
    checker.checkElections();
    await files.rotateNames();
  }

  for (const kind of schedule(random.fork())) {
    await injectAndCheck(kind);
    if (minutes > 0) await sleep(PAUSE_MS);
    resources.sample();
  }
  resources.checkGrowth(minutes);
  await injectAndCheck('restartAll');

  report('The load ends');
  await Promise.all([files.stop(), jobs.stop()]);
  await checker.readKeptFiles(cluster.hosts[0]);
  await checker.awaitGarbageCollection();
  await checker.awaitRepair();
  await Promise.all(cluster.hosts.map((host) => host.stop('SIGTERM')));
  for (const host of cluster.hosts) checker.checkCommitted(host);
  checker.checkElections();
  const totals = {
    faults: faultCount,
    'answered requests': files.counts.answered,
    'checked jobs': jobs.checkedCount,
    'pairs of jobs that ran at once': jobs.overlappingCount,
    terms: checker.masterOfTerm.size,
    'compared entries': checker.committed.size,
  };
  const listed = Object.entries(totals).map(([name, count]) => `${count} ${name}`);
  report(`${listed.join(', ')}, ${files.counts.unknown} requests that failed`);
  for (const [name, count] of Object.entries(totals)) if (count === 0) fail(`The round had no ${name}.`);
}

process.on('uncaughtException', (error) => fail(error.stack));
try {
  await Promise.race([failed, runRound()]);
  report('Passed.');
} catch (error) {
  report(`FAILED: ${error.message}`);
  report(`For the same faults again, repeat the command with --seed ${seed}.`);
  process.exitCode = 1;
}
process.exit();
