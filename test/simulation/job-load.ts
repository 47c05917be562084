// Clients' jobs, and the check of what came of them. Whatever its shape, a job must give back each line once.

import { createHash, randomUUID } from 'node:crypto';
import type { Connection } from '../../src/client/connection.ts';
import { waitForJob } from '../../src/client/jobs/wait.ts';
import { cancelJob, describeJob, listJobs, submitJob } from '../../src/jobs/methods.ts';
import type { JobSpec } from '../../src/jobs/spec.ts';
import { isRpcError } from '../../src/net/method.ts';
import { writeObjects } from '../../src/sdfs/transfer/objects.ts';
import type { Cluster } from '../../src/sdfs/transfer/transfer.ts';
import { readFile, writeFile } from './file-load.ts';
import { random, sleep, world } from './world.ts';

interface Submission {
  spec: JobSpec;
  lines: string[];
  id?: string;
  wasCancelled?: boolean;
}

/** A job gets more attempts than faults can use up, unless the seed may destroy its input for good. */
const attempts = () => (world.mayBreakPromise ? 3 : 1000);

/** This is shorter than the scenario's wait, so that a client that gives up is noticed. */
const FOLLOWING_MAX_WAIT_MS = 120_000;

/** Uploads the archive of a bundle whose one file is `program`. */
async function uploadBundle(cluster: Cluster, program: string) {
  const entries = [{ name: 'program', mode: 0o755, sizeBytes: program.length }];
  const archive = Buffer.from(`${JSON.stringify({ format: 1, entries })}\n${program}`);
  const upload = await writeObjects(cluster, [{ from: archive }]);
  const digest = createHash('sha256').update(archive).digest('hex');
  return { upload, bundle: { fileId: upload.objects[0].id, digest } };
}

export class JobLoad {
  /** The submissions are keyed by description. */
  readonly #submissions = new Map<string, Submission>();
  #count = 0;

  async act(cluster: Connection, allowedAttempts = attempts()) {
    const folder = `job-${++this.#count}`;
    const lines = Array.from({ length: 24 }, (_, line) => `${folder} line ${line}\n`);
    const source = `${folder}/input`;
    const inputs = { kind: 'files', sources: [{ source }] };
    await writeFile(cluster, source, [lines.slice(0, 9).join(''), lines.slice(9).join('')]);
    const options = {
      maples: random.between(1, 4),
      juices: random.between(1, 5),
      partitioner: random.pick(['range', 'hash']),
      env: {
        ...(random.chance(0.5) && { ERRATIC: '1' }),
        // There are two programs, so that a node's cache has some bundles and lacks others.
        ...(random.chance(0.25) && { PROGRAM: random.pick(['cat', 'tee']) }),
      },
      attempts: allowedAttempts,
    };
    const output = { kind: 'file', name: `${folder}/output`, force: false };
    const prefix = { kind: 'prefix', name: `${folder}/keys` };
    const stage = { options };
    const shape = random.pick(['one stage', 'one stage', 'two stages', 'no juice', 'two commands']);
    if (shape !== 'two commands') {
      const stages = {
        'one stage': [stage],
        'two stages': [stage, stage],
        'no juice': [{ options: { ...options, juices: 0 } }],
      }[shape];
      return void (await this.#run(cluster, lines, { stages, inputs, output }));
    }
    if (
      await this.#run(cluster, lines, {
        stages: [stage],
        inputs,
        output: { ...prefix, force: false, append: false },
      })
    )
      await this.#run(cluster, lines, { stages: [stage], inputs: { ...prefix, deleteInput: true }, output });
  }

  /** Call it once no job is left to run. */
  async check(cluster: Cluster) {
    const jobs = await cluster.call(listJobs, {});
    for (const { state } of jobs) world.reach(`job ${state}`);
    if (!world.isWithinPromise) return;
    for (const [description, submission] of this.#submissions) {
      const [job, ...duplicates] = jobs.filter((each) => each.description === description);
      if (duplicates.length > 0)
        world.fail('jobs run once', `${job.id} was accepted again as ${duplicates[0].id}.`);
      if (submission.id !== undefined && submission.id !== job?.id)
        world.fail('nothing is lost', `${submission.id} is gone.`);
      if (job) await this.#checkJob(cluster, job.id, submission);
    }
  }

  async #checkJob(cluster: Cluster, id: string, { spec, lines, wasCancelled }: Submission) {
    const { state, error, totals } = await cluster.call(describeJob, { id });
    const isExcused = state === 'cancelled' ? wasCancelled : world.mayBreakPromise;
    if (state !== 'succeeded' && !isExcused) return world.fail('jobs finish', `${id} ${state}: ${error}`);
    const expectedCount = spec.inputs.kind === 'prefix' ? 0 : spec.stages.length * lines.length;
    const counted = new Map(totals?.counters).get('lines') ?? 0;
    if (state === 'succeeded' && counted !== expectedCount)
      world.fail('output counts once', `${id} counted ${counted} lines, not ${expectedCount}.`);
    if (spec.output.kind !== 'file') return;
    const output = await readFile(cluster, spec.output.name).catch((failure) =>
      isRpcError(failure, 'not-found') ? '' : Promise.reject(failure),
    );
    const sorted = (text: string) => text.split('\n').sort().join();
    if (sorted(output) !== sorted(state === 'succeeded' ? lines.join('') : ''))
      world.fail('output counts once', `${id} ${state}, and ${spec.output.name} holds:\n${output}`);
  }

  /** Returns whether the job succeeded. */
  async #run(cluster: Connection, lines: string[], parts: Pick<JobSpec, 'stages' | 'inputs' | 'output'>) {
    const description = `submission ${this.#submissions.size}`;
    const submission: Submission = { lines, spec: { ...parts, description, uploadIds: [] } };
    this.#submissions.set(description, submission);
    const program = parts.stages[0].options.env?.PROGRAM;
    const { upload, bundle } = program === undefined ? {} : await uploadBundle(cluster, program);
    const spec = { ...submission.spec, bundle, uploadIds: upload ? [upload.uploadId] : [] };
    const { id } = await cluster.call(submitJob, { requestId: randomUUID(), spec }).finally(upload?.forget);
    submission.id = id;
    if (random.chance(0.1)) {
      await sleep(random.between(0, 1500));
      submission.wasCancelled = true;
      await cluster.call(cancelJob, { id });
    }
    const ignore = () => {};
    const following = { signal: new AbortController().signal, intervalMs: 5000, isReached: true };
    const { state } = await waitForJob(cluster, id, {
      ...following,
      onView: ignore,
      onRetry: ignore,
      onOutage: ignore,
      maxWaitMs: FOLLOWING_MAX_WAIT_MS,
    }).catch((error) => {
      // The node that it named may be the only one that it has heard of.
      if (isRpcError(error, 'unreachable', 'no-master') && !world.network.at(cluster.address).isRetired)
        world.fail('clients are answered', `The wait for ${id} was given up: ${error.message}`);
      throw error;
    });
    return state === 'succeeded';
  }
}
