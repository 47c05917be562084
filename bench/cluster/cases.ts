// The cluster's cases, and the loop that runs them. One that fails is cleared away, and the rest still run.

import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { graphHub, graphMemory, graphRates } from './graph.ts';
import type { Settings } from '../model.ts';
import { searchIndexing, searchOnCluster, searchQueries } from './search.ts';
import type { ToolName } from '../peers.ts';
import { copying, deleteAndRestore, manyFiles, nodeMemory, overwrites } from './storage.ts';
import { deadFirstNode, detection, failover, repair } from './failures.ts';
import type { Figure } from './figures.ts';
import type { SimulationName } from './simulate.ts';
import { LARGE_JOBS } from './simulated-master.ts';
import { secondsSince } from './processes.ts';
import { WordCounts, locality, scaling } from './jobs.ts';
import { rollingRestart } from './rolling-restart.ts';
import { equalJobs, smallJobBesideLarge } from './sharing.ts';
import { shortJobs } from './short-jobs.ts';
import { manyStages } from './stages.ts';
import { keptOnCluster, newFile, nothingChanged, plainCost, resume, skipBad } from './kept-work.ts';
import { localFiles } from './local-files.ts';
import { transfers } from './transfers.ts';
import { CaseContext } from './trial.ts';
import { tenThousandMaples, thousandTasks } from './wide-jobs.ts';

export interface ClusterResult {
  name: string;
  /** With its set-up. */
  seconds: number;
  figures: Figure[];
  failure?: string;
  tools: ToolName[];
  /** A sentence on each peer that is missing. */
  skipped: string[];
}

type Case = { name: string; group: 'store' | 'jobs' | 'kept' | 'search' | 'graph' | 'simulated' } & (
  | { run(context: CaseContext): Promise<Figure[]> }
  | { runShared(counts: WordCounts): Promise<Figure[]>; needsPeers?: true }
);

const CASES: Case[] = [
  { name: 'detection', group: 'store', run: detection },
  { name: 'failover', group: 'store', run: failover },
  { name: 'repair', group: 'store', run: repair },
  { name: 'dead-node', group: 'store', run: deadFirstNode },
  { name: 'transfers', group: 'store', run: transfers },
  { name: 'many-files', group: 'store', run: manyFiles },
  { name: 'node-memory', group: 'store', run: nodeMemory },
  { name: 'restore', group: 'store', run: deleteAndRestore },
  { name: 'cp', group: 'store', run: copying },
  { name: 'overwrites', group: 'store', run: overwrites },
  { name: 'cluster-run', group: 'jobs', runShared: (counts) => counts.run(), needsPeers: true },
  { name: 'maple-juice', group: 'jobs', runShared: (counts) => counts.mapleThenJuice(), needsPeers: true },
  { name: 'cluster-startup', group: 'jobs', runShared: (counts) => counts.oneLine() },
  { name: 'killed-worker', group: 'jobs', runShared: (counts) => counts.killed('worker') },
  { name: 'killed-master', group: 'jobs', runShared: (counts) => counts.killed('master') },
  { name: 'slow-node', group: 'jobs', runShared: (counts) => counts.slowNode() },
  { name: 'local-files', group: 'jobs', run: localFiles },
  { name: 'locality', group: 'jobs', run: locality },
  { name: 'scaling', group: 'jobs', run: scaling },
  { name: 'small-job', group: 'jobs', run: smallJobBesideLarge },
  { name: 'equal-jobs', group: 'jobs', run: equalJobs },
  { name: 'thousand-tasks', group: 'jobs', run: thousandTasks },
  { name: 'many-maples', group: 'jobs', run: tenThousandMaples },
  { name: 'stages', group: 'jobs', run: manyStages },
  { name: 'short-jobs', group: 'jobs', run: shortJobs },
  { name: 'rolling-restart', group: 'jobs', run: rollingRestart },
  { name: 'incremental', group: 'kept', run: newFile },
  { name: 'resume', group: 'kept', run: resume },
  { name: 'skip-bad', group: 'kept', run: skipBad },
  { name: 'plain-cost', group: 'kept', run: plainCost },
  { name: 'kept-cluster', group: 'kept', run: keptOnCluster },
  { name: 'unchanged', group: 'kept', run: nothingChanged },
  { name: 'search-index', group: 'search', run: searchIndexing },
  { name: 'search-queries', group: 'search', run: searchQueries },
  { name: 'search-cluster', group: 'search', run: searchOnCluster },
  { name: 'graph-rates', group: 'graph', run: graphRates },
  { name: 'graph-memory', group: 'graph', run: graphMemory },
  { name: 'graph-hub', group: 'graph', run: graphHub },
  { name: 'false-failures', group: 'simulated', run: (context) => simulate(context, 'falseFailures') },
  { name: 'gossip', group: 'simulated', run: (context) => simulate(context, 'gossip') },
  { name: 'scheduler', group: 'simulated', run: (context) => simulate(context, 'scheduler') },
  { name: 'large-jobs', group: 'simulated', run: largeJobs },
];

async function simulate(
  { sandbox }: CaseContext,
  name: SimulationName,
  ...rest: string[]
): Promise<Figure[]> {
  const { stdout } = await sandbox.run([
    process.execPath,
    join(import.meta.dirname, 'simulate.ts'),
    name,
    ...rest,
  ]);
  return JSON.parse(stdout) as Figure[];
}

/** Each job gets a process of its own, so that it does not collect the garbage of the one before. */
async function largeJobs(context: CaseContext): Promise<Figure[]> {
  const figures: Figure[] = [];
  for (const job of Object.keys(LARGE_JOBS)) figures.push(...(await simulate(context, 'largeJob', job)));
  return figures;
}

function namesOf({ name, group }: Case): string[] {
  return [name, group, 'cluster'];
}

export const CLUSTER_CASE_NAMES = [
  ...new Set([0, 1, 2].flatMap((rank) => CASES.map((each) => namesOf(each)[rank]!))),
];

/** Yields each result as it comes. Without `only`, all cases run. */
export async function* runClusterCases(settings: Settings, only?: string[]): AsyncGenerator<ClusterResult> {
  const chosen = CASES.filter((each) => !only || namesOf(each).some((name) => only.includes(name)));
  let context: CaseContext | undefined;
  let counts: WordCounts | undefined;
  for (const [index, each] of chosen.entries()) {
    console.error(`Running ${each.name}`);
    const startMs = performance.now();
    const needsPeers = chosen.slice(index).some((later) => 'needsPeers' in later);
    context ??= new CaseContext(settings);
    let outcome: Pick<ClusterResult, 'figures' | 'failure'>;
    try {
      if ('run' in each) outcome = { figures: await each.run(context) };
      else {
        counts ??= await WordCounts.prepare(context, needsPeers);
        outcome = { figures: await each.runShared(counts) };
      }
    } catch (error) {
      const logPath = join(settings.outDir, `${each.name}.log`);
      writeFileSync(logPath, context.sandbox.transcript());
      console.error(`What its processes printed is in ${logPath}`);
      outcome = { figures: [], failure: error instanceof Error ? error.message : String(error) };
    }
    const peers = { tools: [...context.tools], skipped: [...context.skipped] };
    const isStillNeeded = counts && !outcome.failure && 'runShared' in (chosen[index + 1] ?? {});
    if (!isStillNeeded) {
      await context.close();
      context = counts = undefined;
    }
    yield { name: each.name, seconds: secondsSince(startMs), ...outcome, ...peers };
  }
}
