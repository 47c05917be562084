// Whether the nodes' memory stays flat while they run one short job after another.

import { ClusterBackend } from '../../src/client/jobs/cluster-backend.ts';
import type { JobRequest } from '../../src/jobs/request.ts';
import { parseLocation } from '../../src/storage/location.ts';
import { ONE_LINE_COUNTS } from '../cases.ts';
import { generatedInput } from '../inputs.ts';
import { sha256OfFiles, sha256OfText } from '../measure.ts';
import { medianTime, under, type Figure } from './figures.ts';
import { flushRequests, footprintsOf, growth, type Footprint } from './footprint.ts';
import { INSPECTED, type Cluster } from './nodes.ts';
import { secondsSince } from './processes.ts';
import { checkBytes, type CaseContext } from './trial.ts';

const JOBS_PER_HALF = 1000;
const CLIENT_COUNT = 8;

/** The client's code runs here, since a process for each job would spend most of the time starting. */
async function runJobs(cluster: Cluster, jobCount: number): Promise<void> {
  let begunCount = 0;
  const runClient = async (client: number): Promise<void> => {
    const output = cluster.sandbox.path(`counts-${client}`);
    const request: JobRequest = {
      words: ['run', 'wordcount', 'sdfs:line'],
      programs: { app: 'wordcount' },
      options: {},
      inputs: [parseLocation('sdfs:line')],
      output: parseLocation(output),
      force: true,
      tmp: cluster.sandbox.folder,
    };
    while (begunCount++ < jobCount) {
      const backend = new ClusterBackend(cluster.client, {}, new AbortController().signal);
      const { error } = await backend.runAndWait(request);
      if (error !== undefined) throw new Error(`A job failed: ${error}`);
      checkBytes('the counts of one line', await sha256OfFiles([output]), sha256OfText(ONE_LINE_COUNTS));
    }
  };
  await Promise.all(Array.from({ length: CLIENT_COUNT }, (_, client) => runClient(client)));
}

export async function shortJobs(context: CaseContext): Promise<Figure[]> {
  const cluster = await context.startCluster(4, INSPECTED);
  await cluster.run(['put', generatedInput('one-line', 0, context.settings.outDir).plainFile, 'line']);
  const { master } = cluster;
  const masterFirst = [master, ...cluster.workers];
  const jobCount = context.scaled(JOBS_PER_HALF);
  const runHalf = async (): Promise<{ seconds: number; asLeft: Footprint[]; flushed: Footprint[] }> => {
    const startMs = performance.now();
    await runJobs(cluster, jobCount);
    const seconds = secondsSince(startMs);
    const asLeft = await footprintsOf(cluster, masterFirst);
    await flushRequests(cluster);
    return { seconds, asLeft, flushed: await footprintsOf(cluster, masterFirst) };
  };
  // The table of kept results doubles once when it is first refilled, which would look like a leak in the second half.
  await flushRequests(cluster);
  const first = await runHalf();
  const second = await runHalf();
  await cluster.settle();
  if (cluster.master !== master) throw new Error('The master has changed.');
  const what = `growth of the master's live memory from job ${jobCount} to ${2 * jobCount}, when just compacted`;
  return [
    medianTime(`${jobCount} one-line jobs, ${CLIENT_COUNT} at a time`, [first.seconds, second.seconds]),
    growth(what, 'live', first.flushed.slice(0, 1), second.flushed.slice(0, 1), under(1)),
    growth("the most of another node's", 'live', first.flushed.slice(1), second.flushed.slice(1), under(1)),
    growth(
      "any node's, with what the Raft log and the retry results have taken",
      'live',
      first.asLeft,
      second.asLeft,
    ),
    growth("any node's resident set", 'resident', first.asLeft, second.asLeft),
  ];
}
