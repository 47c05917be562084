// The replicated table of kept work, and the master's upkeep of it. Jobs are planned as on a cluster, and their first
// maples are committed by hand.

import { expect, onTestFinished, test, vi } from 'vitest';
import { GIB, KIB, MIB, Turns, atOnce } from '../../../src/base/index.ts';
import type { TaskCommit } from '../../../src/jobs/attempts.ts';
import { RunSweeper } from '../../../src/jobs/executor/run-sweeper.ts';
import type { TaskIoLink } from '../../../src/jobs/executor/task-io-link.ts';
import { KEPT_MS, formOf } from '../../../src/jobs/kept/work.ts';
import { localLocator, replicatedLocator } from '../../../src/jobs/locators.ts';
import {
  MAX_KEPT_JOBS,
  beyondMemory,
  leastRecentFirst,
  listingFor,
} from '../../../src/jobs/master/kept-rules.ts';
import { KeptUpkeep } from '../../../src/jobs/master/kept-upkeep.ts';
import { entryToPlan, slicesOfPlan } from '../../../src/jobs/master/kept.ts';
import { entriesOf } from '../../../src/jobs/master/large-commands.ts';
import { prepareLayout, setupOf } from '../../../src/jobs/master/layout.ts';
import type { JobMasterContext } from '../../../src/jobs/master/manager.ts';
import type { JobEnding } from '../../../src/jobs/master/state.ts';
import type { JobOptions } from '../../../src/jobs/options.ts';
import type { Phase } from '../../../src/jobs/plan.ts';
import type { JobSpec } from '../../../src/jobs/spec.ts';
import { termNumberOf } from '../../../src/raft/leader-term.ts';
import { slicesOf } from '../../../src/sdfs/batches.ts';
import { checksumText } from '../../../src/workers/files.ts';
import type { MapleTask } from '../../../src/workers/task.ts';
import { DrivenState, runSpec } from '../simulation/driven-state.ts';

const ORIGIN = { by: 'ann', atMs: 0, deletionId: 'deletion' };
const SUCCESS = { state: 'succeeded', output: { fileIds: [] }, totals: {} } as unknown as JobEnding;
const CANCELLATION: JobEnding = { state: 'cancelled' };

function specOf(source: string, options: JobOptions, { user = 'ann', program = 'cat' } = {}): JobSpec {
  const recipe = { program: user + program, files: '', variables: '', options: '' };
  return {
    ...runSpec(source),
    stages: [{ maple: { kind: 'command', command: program }, options: { split: false, ...options } }],
    submission: { user, host: 'here', commandLine: `run ${source}` },
    keys: { job: user + source, recipe, programs: {}, juices: [''] },
  } as JobSpec;
}

class Cluster extends DrivenState {
  readonly lines: string[] = [];
  readonly deletedIds: string[] = [];
  roomBytes = GIB;
  readonly upkeep = new KeptUpkeep(
    {
      table: this.table,
      members: () => [{ id: 'n0', state: 'alive' }],
      log: { info: (line: string) => this.lines.push(line) },
      rpc: {
        call: async (_peer: unknown, _method: unknown, { attemptIds }: { attemptIds?: string[] }) =>
          attemptIds ? this.deletedIds.push(...attemptIds) : { dataRoomBytes: this.roomBytes },
      },
    } as unknown as JobMasterContext,
    new Turns(),
    async (command) => this.commit(command),
  );
  #nowMs = Date.now();

  put(...names: string[]): void {
    for (const slice of slicesOf(names, 2500)) {
      const begin = { type: 'sdfs.begin', tag: 'tag', replicas: 1, force: true, nowMs: 0 } as const;
      const uploadId = this.apply({ ...begin, names: [] }).uploadId!;
      const blockOf = (index: number) => ({
        id: `${uploadId}-${index}`,
        sizeBytes: 9,
        checksum: 0,
        holderIds: ['n0'],
      });
      const files = slice.map((name, index) => ({ name, digest: '', blocks: [blockOf(index)] }));
      const quorum = { liveIds: ['n0'], stayingIds: ['n0'] };
      this.apply({ type: 'sdfs.commit', uploadId, files, quorum, force: true, isLast: true, nowMs: 0 });
    }
  }

  async planOf(id: string) {
    const job = this.table.running.get(id)!;
    const prepared = atOnce(prepareLayout(job, [{ threads: 1, memoryBytes: GIB }], [], [], this.table.data));
    const plan = await entryToPlan(this.table, job, prepared, {
      run: async (steps) => atOnce(steps),
      findRuns: async () => ({ missingIds: [], silentIds: [] }),
      findUnreadable: async () => new Set(),
    });
    return plan!;
  }

  /** Each new task has 1 MiB of output. */
  async map(spec: JobSpec, maxCount = Infinity): Promise<string> {
    const id = this.submit(spec).job!;
    for (const entry of slicesOfPlan(await this.planOf(id))) expect(this.commit(entry)).toEqual({});
    const job = this.table.running.get(id)!;
    const { tasks } = setupOf(this.table, job)
      .plan()!
      .find((step) => typeof step !== 'number') as Phase;
    const open = [...tasks.entries()].filter(([index]) => !job.commits.ofPhase(0).has(index));
    const commits = open.slice(0, maxCount).map(([index, { id: task, task: maple }]) => {
      const attempt = { id: `${id}.1.${index}`, task, phase: 'maple', nodeId: 'n0' };
      const made = this.#outputOf(task, maple as MapleTask);
      const outcome = { state: 'succeeded', counters: [], ...made };
      return { phase: 0, index, revision: 0, attempt, outcome, form: formOf(maple, 'checksum' in made) };
    });
    this.commit({
      type: 'jobs.progress',
      job: id,
      commits: commits as unknown as TaskCommit[],
      attempts: [],
    });
    return id;
  }

  #outputOf(task: string, { output, pieces, makesUnits }: MapleTask) {
    if (output.kind === 'lines') {
      const { uploadId, fileId } = this.write('', MIB);
      return { uploadId, result: { lines: { path: replicatedLocator(fileId), start: 0, end: MIB } } };
    }
    const runs = pieces.map((_, at) => ({ path: localLocator(task, 'runs'), start: at, end: at + 1 }));
    const units = makesUnits ? pieces.map(() => ({ runCount: 1 })) : undefined;
    return { checksum: checksumText(MIB, 0), result: { runs, units } };
  }

  end(job: string, ending: JobEnding): void {
    this.commit({ type: 'jobs.end', job, ending, attempts: [], nowMs: ++this.#nowMs });
    this.startNext();
  }

  async run(spec: JobSpec, ending = SUCCESS, maxCount = Infinity): Promise<string> {
    const id = await this.map(spec, maxCount);
    this.end(id, ending);
    return id;
  }

  /** For each kept task, its inputs. */
  keptNames(): string[] {
    const namesOf = ({ inputs }: { inputs: { name: string }[] }) =>
      inputs.map(({ name }) => name.slice(5)).join();
    return [...this.table.kept.tasks.values()].map(namesOf);
  }

  purge(name: string): void {
    this.apply({ type: 'sdfs.delete', names: [name], ignoreMissing: false, purge: true, origin: ORIGIN });
  }
}

const incremental = (source: string, maples?: number, who = {}) =>
  specOf(source, { incremental: true, maples }, who);
const mapOnly = (source: string, options = {}) => specOf(source, { juices: 0, maples: 3, ...options });

test('a purge drops the objects of the tasks that read the file, and kept work never holds an input', async () => {
  const cluster = new Cluster();
  cluster.put('in/a', 'in/b', 'in/c');
  await cluster.run(mapOnly('in'), CANCELLATION);
  const { holds } = cluster.namespace;
  expect([holds.pinnedCount, holds.keptObjects().length, holds.objectTotal.fileCount]).toEqual([0, 3, 3]);
  cluster.purge('in/b');
  expect(holds.objectTotal.fileCount).toBe(2);
  cluster.restore();
  expect((await cluster.planOf(cluster.submit(mapOnly('in', { resume: true })).job!)).commits).toHaveLength(
    2,
  );
});

test('emptying the trash drops the work of an old version, and leaves that of the current one', async () => {
  const cluster = new Cluster();
  cluster.put('a');
  const old = await cluster.run(incremental('a'));
  cluster.apply({ type: 'sdfs.delete', names: ['a'], ignoreMissing: false, origin: ORIGIN });
  cluster.put('a');
  const current = await cluster.run(incremental('a'));
  const keptRuns = () => [old, current].map((job) => cluster.table.kept.keepsRun(`${job}.1.0`));
  expect(keptRuns()).toEqual([true, true]);
  cluster.apply({ type: 'sdfs.empty-trash', name: '', isFolderOnly: false, maxCount: 9, origin: ORIGIN });
  expect(keptRuns()).toEqual([false, true]);
});

test('a purge finds by name the work of a version that is no longer in the trash', async () => {
  const cluster = new Cluster();
  cluster.put('a', 'ab');
  await cluster.run(incremental('a*', 2));
  cluster.put('a');
  cluster.purge('a');
  expect(cluster.keptNames()).toEqual(['ab']);
});

test("a run with a purged file's unit stays only as long as a running job reads another of its units", async () => {
  const cluster = new Cluster();
  cluster.put('in/a', 'in/b');
  const run = `${await cluster.run(incremental('in'))}.1.0`;
  const reader = await cluster.map(incremental('in/a'));
  cluster.purge('in/b');
  cluster.restore();
  expect(cluster.table.kept.keepsRun(run)).toBe(true);
  cluster.end(reader, CANCELLATION);
  expect(cluster.table.kept.keepsRun(run)).toBe(false);
});

test('purging a shipped file drops the work that was done with it, also by a running job', async () => {
  const cluster = new Cluster();
  cluster.put('a', 'b', 'table');
  const shipped = [{ source: 'table' }];
  await cluster.run({ ...incremental('a'), shipped });
  const running = await cluster.map({ ...incremental('b'), shipped });
  cluster.purge('table');
  cluster.end(running, CANCELLATION);
  expect(cluster.table.kept.isEmpty).toBe(true);
});

test('of the tries of a job, only the one that a resume would choose is kept', async () => {
  const cluster = new Cluster();
  cluster.put('in/a', 'in/b', 'in/c');
  const further = await cluster.run(mapOnly('in'), CANCELLATION, 2);
  await cluster.run(mapOnly('in'), CANCELLATION, 1);
  expect([...cluster.table.kept.jobs.keys()]).toEqual([further]);
  const resumed = await cluster.run(mapOnly('in', { resume: true }), CANCELLATION, 0);
  expect([...cluster.table.kept.jobs.keys()]).toEqual([resumed]);
  expect(cluster.namespace.holds.objectTotal.fileCount).toBe(2);
  await cluster.run(mapOnly('in'));
  expect(cluster.namespace.holds.objectTotal.fileCount).toBe(0);
});

test('a plan is refused if the work that it resumes is dropped before it is applied', async () => {
  const cluster = new Cluster();
  cluster.put('in/a', 'in/b', 'in/c');
  await cluster.run(mapOnly('in'), CANCELLATION);
  const id = cluster.submit(mapOnly('in', { resume: true })).job!;
  const stale = await cluster.planOf(id);
  await cluster.upkeep.clear('ann');
  expect(cluster.commit(stale).refusal).toBe('not-found');
  expect(cluster.commit(await cluster.planOf(id))).toEqual({});
  expect(cluster.running!.commits.all()).toEqual([]);
});

test("a user lists, clears and resumes no colleague's work, even with the same keys", async () => {
  const cluster = new Cluster();
  cluster.put('a');
  await cluster.run(incremental('a'), CANCELLATION);
  const { keys } = incremental('a');
  const bobs = { ...specOf('a', { incremental: true, resume: true }, { user: 'bob' }), keys };
  expect((await cluster.planOf(cluster.submit(bobs).job!)).commits).toEqual([]);
  expect(atOnce(listingFor(cluster.table, 'bob')).entries).toEqual([]);
  expect(await cluster.upkeep.clear('bob')).toEqual({ tasks: 0, sizeBytes: 0 });
  expect(atOnce(listingFor(cluster.table, 'ann'))).toMatchObject({
    tasks: 1,
    sizeBytes: MIB,
    entries: [{ kind: 'resume' }, { kind: 'incremental', command: 'run a', job: 'job-0001' }],
  });
});

test('work expires 7 days after its last use, and the log says so', async () => {
  const cluster = new Cluster();
  cluster.put('a', 'b');
  for (const source of ['a', 'b', 'a']) await cluster.run(incremental(source));
  await cluster.upkeep.sweep();
  const { usedMs } = atOnce(leastRecentFirst(cluster.table.kept))[0];
  const now = vi.spyOn(Date, 'now').mockReturnValue(usedMs + KEPT_MS);
  onTestFinished(() => now.mockRestore());
  await cluster.upkeep.sweep();
  expect(cluster.keptNames()).toEqual(['a']);
  expect(cluster.lines).toEqual([expect.stringMatching(/^Dropped the kept work of 1 task .* for 7 ?d/)]);
});

test('a task goes once all of its inputs have changed', async () => {
  const cluster = new Cluster();
  cluster.put('in/a', 'in/b');
  await cluster.run(incremental('in'));
  for (const [changed, kept] of [
    ['in/a', ['in/a,in/b', 'in/a']],
    ['in/b', ['in/a', 'in/b']],
  ] as const) {
    cluster.put(changed);
    await cluster.run(incremental('in'));
    await cluster.upkeep.sweep();
    expect(cluster.keptNames()).toEqual(kept);
  }
});

test('a local file does not take the place of its namesake in another folder', async () => {
  const cluster = new Cluster();
  for (const [workingFolder, version, keptCount] of [
    ['one', 'first', 1],
    ['two', 'second', 2],
    ['one', 'third', 2],
  ] as const) {
    const { uploadId, fileId } = cluster.write('', 9);
    const inputs = { kind: 'files' as const, sources: [{ name: 'logs/a', fileId, version }] };
    await cluster.run({ ...incremental(''), inputs, uploadIds: [uploadId], workingFolder });
    await cluster.upkeep.sweep();
    expect(cluster.table.kept.tasks.size).toBe(keptCount);
  }
});

test('the least recently used work goes to bound memory, and to leave a fifth of the room on a disk', async () => {
  const cluster = new Cluster();
  cluster.put('a', 'b', 'c', 'd');
  for (const source of ['a', 'b', 'c', 'd', 'a']) await cluster.run(incremental(source));
  const entries = atOnce(leastRecentFirst(cluster.table.kept));
  expect(atOnce(beyondMemory(entries, 40))).toEqual([entries[0]]);
  cluster.roomBytes = 100 * KIB;
  await cluster.upkeep.sweep();
  expect(cluster.keptNames()).toEqual(['a', 'c', 'd']);
  expect(cluster.deletedIds).toEqual(['job-0002.1.0']);
});

test('only the most recent failed jobs are kept', async () => {
  const cluster = new Cluster();
  cluster.put('a');
  for (let count = 0; count <= MAX_KEPT_JOBS; count++)
    await cluster.run(specOf('a', {}, { user: `user-${count}` }), CANCELLATION);
  await cluster.upkeep.sweep();
  expect([...cluster.table.kept.jobs.keys()].at(0)).toBe('job-0002');
});

test("a running job's first runs give way last, and only once it no longer reads them", async () => {
  const cluster = new Cluster();
  cluster.put('in/a', 'in/b', 'in/c', 'other');
  await cluster.run(mapOnly('in'), CANCELLATION);
  const job = await cluster.map(specOf('other', {}));
  const makeRoom = () => cluster.upkeep.makeRoomForBlocks(new Map([['n0', 1]]));
  expect([await makeRoom(), await makeRoom()]).toEqual([true, false]);
  expect([cluster.namespace.holds.objectTotal.fileCount, cluster.deletedIds]).toEqual([0, []]);
  cluster.commit({ type: 'jobs.progress', job, commits: [], attempts: [], freesBelow: 1 });
  await makeRoom();
  expect(cluster.deletedIds).toEqual([`${job}.1.0`]);
});

test.each([1, 500])(
  'the work on 25,000 files in %i tasks takes only short entries and chunks',
  async (maples) => {
    const cluster = new Cluster();
    cluster.put(...Array.from({ length: 25_000 }, (_, count) => `in/${count}`));
    await cluster.run(incremental('in', maples), CANCELLATION);
    const id = cluster.submit(incremental('in', maples)).job!;
    const slices = slicesOfPlan(await cluster.planOf(id));
    expect(slices.length > 1).toBe(maples > 1);
    const entries = slices.flatMap((slice) => [...entriesOf(slice)].map(({ entry }) => entry));
    // A master that has died halfway leaves no commit behind.
    for (const entry of [...entries.slice(0, -1), ...entries]) cluster.apply(entry);
    expect(cluster.running!.commits.all()).toHaveLength(maples);
    const chunks = [...cluster.table.snapshot()];
    expect(Math.max(...chunks.map(({ length }) => length))).toBeLessThan(MIB);
    cluster.restore();
    expect([...cluster.table.snapshot()].join() === chunks.join()).toBe(true);
  },
);

test("a node looks at its kept runs only after a drop, and deletes an earlier epoch's unlisted ones", () => {
  const [kept, open] = ['job-0001', 'job-0009'].map(
    (job) => `${job}.${termNumberOf({ epoch: 1, term: 1 })}.1`,
  );
  const marks = { endedJobs: 1, drops: 0, epoch: 1 };
  const call = vi.fn();
  const keepsRun = vi.fn((id: string) => id === kept && marks.drops === 0);
  const records = { keepsRun, isOver: (job: string) => job === 'job-0001', marks: () => marks };
  const sweeper = new RunSweeper({ call } as unknown as TaskIoLink, records);
  sweeper.follow();
  sweeper.add([kept, open]);
  keepsRun.mockClear();
  for (const [mark, deleted] of [
    ['endedJobs', []],
    ['epoch', [open]],
    ['drops', [open, kept]],
  ] as const) {
    expect(keepsRun).not.toHaveBeenCalledWith(kept);
    marks[mark]++;
    sweeper.follow();
    expect(call.mock.calls.flatMap(([, [ids]]) => ids as string[])).toEqual(deleted);
  }
});
