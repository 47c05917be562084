// Clients' jobs, and the check of what came of them. However they overlap, they must give what the model gives.

import { createHash, randomUUID } from 'node:crypto';
import type { Connection } from '../../src/client/connection.ts';
import { waitForJob } from '../../src/client/jobs/wait.ts';
import { cancelJob, describeJob, listJobs, submitJob, type JobHeading } from '../../src/jobs/methods.ts';
import type { JobSpec } from '../../src/jobs/spec.ts';
import { isRpcError } from '../../src/net/method.ts';
import { listFiles } from '../../src/sdfs/methods.ts';
import { writeObjects } from '../../src/sdfs/transfer/objects.ts';
import type { Cluster } from '../../src/sdfs/transfer/transfer.ts';
import { readFile, writeFile } from './file-load.ts';
import { JobModel, PARTS } from './job-model.ts';
import { chooseJob, chooseOptions, chooseStages, filesOf, type Draft } from './job-specs.ts';
import { again, keysOf, noteReuse, withKeptWork } from './kept-work.ts';
import { random, sleep, world } from './world.ts';

interface Submission {
  spec: JobSpec;
  id?: string;
  wasCancelled?: boolean;
  /** It has how many jobs the cluster had accepted when the call began, and when it was refused. */
  refusal?: { message: string; fromCount: number; toCount: number };
}

const ORDER_CHECK = 'jobs give what they would in order';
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

export async function followJob(cluster: Connection, id: string) {
  const ignore = () => {};
  const following = { signal: new AbortController().signal, intervalMs: 5000, isReached: true };
  return waitForJob(cluster, id, {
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
}

export class JobLoad {
  /** The submissions are keyed by description. */
  readonly #submissions = new Map<string, Submission>();
  /** The lines of the files that clients have stored for their jobs, by name. */
  readonly #inputs = new Map<string, string[]>();
  #nameCount = 0;

  /** Queues a few jobs, as a script does with `--detach`, and waits for the last. */
  async act(cluster: Connection) {
    const input = await this.someInput(cluster);
    let last: string | undefined;
    for (let count = random.between(1, 4); count > 0 && world.isInjectingFaults; count--) {
      const earlier = [...this.#submissions.values()].filter(({ refusal }) => !refusal);
      const specs = earlier.map(({ spec }) => spec);
      const draft = withKeptWork(chooseJob(input, this.ownOutput().name, specs));
      const after = random.chance(0.15) ? random.pick(earlier.slice(-3))?.id : undefined;
      last = (await this.submit(cluster, { ...draft, after: after ? [after] : undefined })) ?? last;
    }
    if (last === undefined) return;
    if (random.chance(0.25)) {
      await sleep(random.between(0, 1500));
      const submission = random.pick([...this.#submissions.values()].filter(({ id }) => id).slice(-4));
      submission.wasCancelled = true;
      await cluster.call(cancelJob, { id: submission.id! });
    }
    // A job that is repeated too early waits for the first, as both have one output.
    if (random.chance(0.7)) await followJob(cluster, last);
    for (let count = random.between(0, 3); count > 0; count--)
      last = (await this.#repeatSomeJob(cluster)) ?? last;
    await followJob(cluster, last);
  }

  /** An `--append` is not repeated, because it would skip the sources that its PREFIX has. */
  async #repeatSomeJob(cluster: Connection) {
    const hasKeptWork = ({ id, wasCancelled, spec: { stages, output } }: Submission) =>
      id !== undefined &&
      !(output.kind === 'prefix' && output.append) &&
      (wasCancelled || stages[0].options.incremental || stages.at(-1)!.options.env!.FAILS_LATE);
    const earlier = random.pick([...this.#submissions.values()].filter(hasKeptWork).slice(-3));
    return earlier && this.submit(cluster, again(earlier.spec, await this.someInput(cluster)));
  }

  /** In a cluster at rest, an incremental job with one more file must map only that. */
  async expectReuse(cluster: Connection) {
    const options = { ...chooseOptions(), maples: undefined, incremental: true };
    const [first, ...later] = chooseStages({ ...options, env: { ...options.env, MARK: 'incremental' } });
    const stages = [{ ...first, maple: { kind: 'command', command: 'mark' } as const }, ...later];
    const names: string[] = [];
    for (let count = 0; count < 3; count++) {
      names.push(await this.storeInput(cluster));
      const id = await this.submit(cluster, { stages, inputs: filesOf(...names), output: this.ownOutput() });
      await followJob(cluster, id!);
      const { totals } = await cluster.call(describeJob, { id: id! });
      if (totals?.reusedTasks !== count)
        world.fail('work is done once', `${id} reused ${totals?.reusedTasks} tasks, not ${count}.`);
    }
  }

  /** Runs a job that touches no other job's names, and so must succeed. */
  async runAlone(cluster: Connection, attempts?: number) {
    const inputs = filesOf(await this.storeInput(cluster));
    // A task of several slots may fit only on a node whose disk is full.
    const options = { ...chooseOptions(attempts), cpus: 1 };
    const draft = { stages: chooseStages(options), inputs, output: this.ownOutput() };
    const id = await this.submit(cluster, draft);
    if (id !== undefined) await followJob(cluster, id);
  }

  async someInput(cluster: Connection) {
    return (random.chance(0.7) && random.pick([...this.#inputs.keys()])) || this.storeInput(cluster);
  }

  async storeInput(cluster: Connection) {
    const name = `inputs/${++this.#nameCount}`;
    const lines = Array.from({ length: 24 }, (_, line) => `${name} line ${line}\n`);
    await writeFile(cluster, name, [lines.slice(0, 9).join(''), lines.slice(9).join('')]);
    this.#inputs.set(name, lines);
    return name;
  }

  ownOutput() {
    return { kind: 'file', name: `outputs/${++this.#nameCount}`, force: false } as const;
  }

  /** Returns the job's id, unless it is refused. A job keeps the mark of the one that it repeats. */
  async submit(cluster: Connection, draft: Draft) {
    const description = `s${this.#submissions.size}`;
    const mark = draft.stages[0].options.env?.MARK ?? description;
    const stages = draft.stages.map(({ options, ...stage }) => ({
      ...stage,
      options: { ...options, env: { ...options.env, MARK: mark } },
    }));
    const keys = keysOf(draft, mark, random.pick([1, 1, 1, 1, 2]));
    const submission: Submission = { spec: { ...draft, stages, description, keys, uploadIds: [] } };
    this.#submissions.set(description, submission);
    const program = draft.stages[0].options.env?.PROGRAM;
    const { upload, bundle } = program === undefined ? {} : await uploadBundle(cluster, program);
    const spec = { ...submission.spec, bundle, uploadIds: upload ? [upload.uploadId] : [] };
    const fromCount = world.sharingChecks.lives.size;
    try {
      submission.id = (await cluster.call(submitJob, { requestId: randomUUID(), spec })).id;
    } catch (error) {
      const isRefusal = isRpcError(error, 'name-taken', 'not-found') || error.message.startsWith('--after');
      if (isRpcError(error, 'bad-request', 'bad-name')) world.fail('no crash', error.message);
      if (!isRefusal) throw error;
      world.reach('job refused', `${description}: ${error.message}`);
      submission.refusal = { message: error.message, fromCount, toCount: world.sharingChecks.lives.size };
    } finally {
      upload?.forget();
    }
    return submission.id;
  }

  /** Call it once no job is left to run. */
  async check(cluster: Cluster) {
    const jobs = await cluster.call(listJobs, {});
    for (const { state } of jobs) world.reach(`job ${state}`);
    if (!world.isWithinPromise) return;
    this.#checkAcceptedOnce(jobs);
    const model = new JobModel(this.#inputs);
    const unexplained = new Set([...this.#submissions.values()].filter(({ refusal }) => refusal));
    for (let count = 0; count <= jobs.length; count++) {
      for (const submission of unexplained) {
        const { fromCount, toCount } = submission.refusal!;
        if (fromCount <= count && count <= toCount && model.causeOfRefusal(submission.spec))
          unexplained.delete(submission);
      }
      if (count < jobs.length) await this.#checkJob(cluster, jobs[count], model);
    }
    for (const { spec, refusal } of unexplained)
      world.fail(ORDER_CHECK, `${spec.description} could have run, and was refused: ${refusal!.message}`);
    if (this.#submissions.size > 0) await this.#checkStored(cluster, model);
  }

  #checkAcceptedOnce(jobs: JobHeading[]) {
    for (const [description, { id, refusal }] of this.#submissions) {
      const [job, ...duplicates] = jobs.filter((each) => each.description === description);
      if (duplicates.length > 0)
        world.fail('jobs run once', `${job.id} was accepted again as ${duplicates[0].id}.`);
      if (job && refusal) world.fail('jobs run once', `${job.id} was also refused: ${refusal.message}`);
      if (id !== undefined && id !== job?.id) world.fail('nothing is lost', `${id} is gone.`);
    }
  }

  async #checkJob(cluster: Cluster, { id, description }: JobHeading, model: JobModel) {
    const { spec, wasCancelled } = this.#submissions.get(description)!;
    const view = await cluster.call(describeJob, { id });
    const { state, error, totals, tasks } = view;
    noteReuse(view);
    const { acceptedAt, endedAt } = world.sharingChecks.lives.get(id)!;
    const hasSucceeded = state === 'succeeded';
    const isForced = hasSucceeded && model.mayReplaceOutput(spec, acceptedAt);
    const output = isForced ? { ...spec.output, force: true } : spec.output;
    const cause = model.causeOfFailure({ ...spec, output }, acceptedAt);
    if (hasSucceeded && cause) return world.fail(ORDER_CHECK, `${id} succeeded, although ${cause}.`);
    const isExcused = state === 'cancelled' ? wasCancelled : cause || world.mayBreakPromise;
    if (!hasSucceeded && !isExcused) world.fail('jobs finish', `${id} ${state}: ${error}`);
    if (error?.endsWith('Run both again.')) world.reach('job failed with another');
    for (const attempt of tasks.flatMap(({ attempts }) => attempts))
      if (attempt.error?.includes('made way') && attempt.state !== 'killed')
        world.fail('making way costs no attempt', `An attempt of ${id} made way, and ${attempt.state}.`);
    const result = model.run({ id, spec, acceptedAt, endedAt: endedAt!, hasSucceeded });
    const counters = new Map(totals?.counters);
    for (const [name, expected] of Object.entries(result?.counters ?? {})) {
      const counted = counters.get(name) ?? 0;
      if (counted !== expected)
        world.fail('output counts once', `The counter "${name}" of ${id} is ${counted}, not ${expected}.`);
    }
  }

  /** A PREFIX is only listed. Its lines are checked when a job reads them. */
  async #checkStored(cluster: Cluster, model: JobModel) {
    const found = new Map<string, string>();
    for (const folder of ['work/', 'outputs/', 'keys/']) {
      const { files } = await cluster.call(listFiles, { name: folder, isPrefix: true });
      for (const { name } of files.filter((file) => !file.name.endsWith('/_SUCCESS'))) {
        const whole = name.replace(/part-\d+$/, PARTS);
        found.set(
          whole,
          (found.get(whole) ?? '') + (folder === 'keys/' ? '' : await readFile(cluster, name)),
        );
      }
    }
    const sorted = (text?: string) => text?.split('\n').sort().join('\n');
    for (const name of new Set([...found.keys(), ...model.stored.keys()]).difference(this.#inputs)) {
      const lines = model.stored.get(name);
      const expected = lines && (name.startsWith('keys/') ? '' : lines.join(''));
      if (sorted(found.get(name)) !== sorted(expected))
        world.fail(ORDER_CHECK, `${name} holds:\n${found.get(name)}\nand not:\n${expected}`);
    }
  }
}
