// One round, inside the namespaces that main.ts made: load, one fault after another, and checks after each.

import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Faults, KINDS } from './faults.ts';
import { FileLoad } from './file-load.ts';
import { Inspector, Resources } from './checks.ts';
import { JobLoad } from './job-load.ts';
import { Dice, Site } from './cluster.ts';
import { fail, failed, say } from './reporting.ts';

/** A restart of everything would hide a leak, so it comes only in this first share of a round, and at its end. */
const RESTARTING_SHARE = 0.2;
/** Between the faults of a long round, so that samples show normal work. */
const CALM_MS = 6000;

const { seed, minutes, rate, only } = JSON.parse(process.argv[2]);
const logFolder = resolve(import.meta.dirname, `../../build/out/faults/${seed}`);
const site = new Site();

function* schedule(dice: Dice): Generator<string> {
  const startMs = performance.now();
  const share = () => (performance.now() - startMs) / (minutes * 60_000);
  yield* dice.shuffle(only ?? KINDS);
  while (share() < 1) {
    if (share() < RESTARTING_SHARE) yield 'restartAll';
    for (const kind of dice.shuffle(only ?? KINDS)) if (share() < 1) yield kind;
  }
}

async function play(): Promise<void> {
  say(`Seed ${seed}. The nodes' logs go to ${logFolder}`);
  const dice = new Dice(seed);
  await site.build(logFolder);
  const inspector = new Inspector(site);
  await inspector.shortenRetention();
  const faults = new Faults(site, inspector, dice.fork());
  const jobs = new JobLoad(site, dice.fork());
  await jobs.start();
  await inspector.storeKeptFiles();
  const files = new FileLoad(site, dice.fork(), rate);
  const resources = new Resources(site);
  let faultCount = 0;

  async function suffer(kind: string): Promise<void> {
    await faults[kind]();
    faultCount++;
    await site.settled();
    await inspector.compareNamespaces();
    // The promise is for three failures at once, so the next waits until this one is mended.
    await inspector.awaitRepair();
    inspector.checkElections();
    await files.moveOn();
  }

  for (const kind of schedule(dice.fork())) {
    await suffer(kind);
    if (minutes > 0) await sleep(CALM_MS);
    resources.sample();
  }
  resources.judge(minutes);
  await suffer('restartAll');

  say('The load ends');
  await Promise.all([files.stop(), jobs.stop()]);
  await inspector.readKeptFiles(site.hosts[0]);
  await inspector.awaitTidiness();
  await inspector.awaitRepair();
  await Promise.all(site.hosts.map((host) => host.stop('SIGTERM')));
  for (const host of site.hosts) inspector.checkCommitted(host);
  inspector.checkElections();
  const totals = {
    faults: faultCount,
    'answered requests': files.counts.answered,
    'checked jobs': jobs.checkedCount,
    terms: inspector.masterOfTerm.size,
    'compared entries': inspector.committed.size,
  };
  const listed = Object.entries(totals).map(([name, count]) => `${count} ${name}`);
  say(`${listed.join(', ')}, ${files.counts.unknown} requests that failed`);
  for (const [name, count] of Object.entries(totals)) if (count === 0) fail(`The round had no ${name}.`);
}

process.on('uncaughtException', (error) => fail(error.stack));
try {
  await Promise.race([failed, play()]);
  say('Passed.');
} catch (error) {
  say(`FAILED: ${error.message}`);
  say(`For the same faults again, repeat the command with --seed ${seed}.`);
  process.exitCode = 1;
}
process.exit();
