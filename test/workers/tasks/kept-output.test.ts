// Units, checkpoints and the `copy` phase change how a maple's output is written, and must not show in the result.

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import * as fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { planRun } from '../../../src/jobs/plan.ts';
import { RemarkCollector } from '../../../src/jobs/report.ts';
import type { StageSpec } from '../../../src/jobs/stages.ts';
import { Attempt } from '../../../src/workers/attempt.ts';
import { CounterTotals } from '../../../src/workers/counters.ts';
import type { Checkpoint, MapleTask, Program, Task, TaskResult } from '../../../src/workers/task.ts';
import { TaskLog } from '../../../src/workers/task-log.ts';
import { executeTask } from '../../../src/workers/tasks/execute.ts';
import { attemptIn, inFolder, writeInputs } from '../in-process.ts';
import { BOM, RandomText, firstDifference, jobShape, joinLines, textShape } from '../reference.ts';

interface Trial {
  files: string[];
  stage: StageSpec;
  memoryBytes?: number;
  savesProgress?: boolean;
  /** The indexes of the files on which the maple fails once, after it has written its lines. */
  failing?: number[];
}

const command = (text: string): Program => ({ kind: 'command', command: text });
const SUM: Program = { kind: 'fold', fold: 'sum' };
const MAPLE = command(`cat; echo reporter:counter:files,"\${MAPLEJUICE_INPUT##*/}",1 >&2
  ! rm "$MAPLEJUICE_INPUT.fails" 2> /dev/null`);

/** Counters are read from the programs' stderr, as in a pool thread. */
function runAttempt(task: Task, folder: string) {
  const log = new TaskLog(folder, { count: (name, amount) => attempt.count(name, amount), status: () => {} });
  const signal = new AbortController().signal;
  const attempt: Attempt = new Attempt(folder, {
    signal,
    heartbeat: () => {},
    log: (bytes) => log.write(bytes),
  });
  return executeTask(task, attempt);
}

/** Each attempt goes on from the checkpoint of the one before, as in a local job. */
async function runWithRetries(task: Task, folder: string, onCheckpoint: () => void) {
  let checkpoint: Checkpoint | undefined;
  for (let number = 1; ; number++) {
    const next = checkpoint ? { ...(task as MapleTask), checkpoint } : task;
    const outcome = await runAttempt(next, `${folder}.${number}`);
    if (outcome.state === 'succeeded') return outcome;
    if (number === 10) throw new Error(outcome.failure.message);
    checkpoint = outcome.checkpoint;
    if (checkpoint) onCheckpoint();
  }
}

function run({ files, stage, memoryBytes = 2 ** 24, savesProgress, failing = [] }: Trial) {
  return inFolder(async (folder) => {
    const inputs = await writeInputs(folder, files);
    for (const index of failing) writeFileSync(join(folder, `input-${index}.txt.fails`), '');
    const shippedFolder = join(import.meta.dirname, '../modules');
    const plan = planRun({ stages: [stage], inputs, shippedFolder, slots: 1, memoryBytes, savesProgress });
    const [counters, remarks] = [new CounterTotals(), new RemarkCollector()];
    const seen = { phases: [] as string[], checkpoints: 0 };
    let next = plan.next([]);
    while (!next.done) {
      const results: TaskResult[] = [];
      for (const { id, task } of next.value.tasks) {
        const outcome = await runWithRetries(task, join(folder, id), () => seen.checkpoints++);
        counters.addAll(outcome.counters);
        remarks.add(id, outcome.result);
        results.push(outcome.result);
      }
      seen.phases.push(next.value.kind);
      next = plan.next(results);
    }
    const bytes = Buffer.concat(next.value.flatMap(({ lines }) => (lines ? readFileSync(lines.path) : [])));
    return {
      text: (stage.compression ? gunzipSync(bytes) : bytes).toString('latin1'),
      counters: counters.exact().sort(),
      warnings: remarks.remarks.warnings?.map((warning) => warning.replaceAll(folder, '')),
      seen,
    };
  });
}

async function expectSameAsPlain(trial: Trial) {
  const { files, stage, memoryBytes } = trial;
  const plain = await run({
    files,
    memoryBytes,
    stage: { ...stage, options: { ...stage.options, incremental: false } },
  });
  const { text, counters, warnings, seen } = await run(trial);
  expect(firstDifference(text, plain.text)).toBeUndefined();
  expect({ counters, warnings }).toEqual({ counters: plain.counters, warnings: plain.warnings });
  return { ...seen, counters };
}

const ODD_LINES = [
  '',
  '\t',
  'no separator',
  'a\t1',
  'a\t1',
  '\tno key',
  'cr\r',
  '\r',
  'a\rb',
  '\0\xff\x80\t\0',
];

test('the copy phase gives the bytes of a plain map-only job', async () => {
  const format = fc.record({
    separator: fc.constantFrom('\t', '', '::'),
    compression: fc.constantFrom(undefined, 'gzip' as const),
    // The last three print a CR before each LF, no last LF, and nothing at all.
    maple: fc.constantFrom('cat', 'cat', String.raw`sed 's/$/\r/'`, 'head -c -1', 'true'),
  });
  await fc.assert(
    fc.asyncProperty(
      textShape,
      jobShape,
      format,
      async (shape, { maples, memoryBytes }, { separator, ...rest }) => {
        const random = new RandomText(shape);
        const makeLine = () =>
          random.below(2) ? random.pick(ODD_LINES) : `${random.key()}\t${random.word()}`;
        const options = { juices: 0, maples, separator, newline: 'lf', incremental: true } as const;
        const stage = { maple: command(rest.maple), compression: rest.compression, options };
        await expectSameAsPlain({ files: random.files(makeLine), stage, memoryBytes });
      },
    ),
    { seed: 1, numRuns: 30, endOnFailure: true },
  );
});

test.each([
  ['only empty lines', '\n'.repeat(70_000)],
  ['one line many times', 'same\t1\n'.repeat(70_000)],
  ['a line of 3 MB among short ones', `a\n${'k'.repeat(2 ** 20)}\t${'v'.repeat(2 ** 21)}\nb\n`],
  ['every byte', String.fromCharCode(...Array.from({ length: 20_000 }, (_, at) => at % 256))],
])('the copy phase keeps %s', async (_name, text) => {
  const stage = { maple: command('cat'), options: { juices: 0, incremental: true } };
  const { phases } = await expectSameAsPlain({ files: [text, 'next\n', text], stage });
  expect(phases).toEqual(['maple', 'copy']);
});

test('units and checkpoints change no result, counter or warning', async () => {
  const ADD = command(
    `awk -F'\\t' -v OFS='\\t' '{ sums[$1] += $2 } END { for (key in sums) print key, sums[key] }'`,
  );
  const programs = fc.constantFrom<Omit<StageSpec, 'options'> | 'map-only'>(
    'map-only',
    {},
    { juice: SUM },
    { combine: SUM },
    { combine: ADD, juice: SUM },
    { juice: command(`sed "s/^/$MAPLEJUICE_HEADER /"`) },
  );
  const way = fc.record({
    incremental: fc.boolean(),
    header: fc.boolean(),
    sortValues: fc.boolean(),
    isCompressed: fc.boolean(),
    // While the clock stands still, only a failure makes a checkpoint.
    msPerReading: fc.constantFrom(0, 0, 20),
    failing: fc.uniqueArray(fc.nat(4), { maxLength: 3 }),
    seed: fc.nat(),
  });
  let [checkpoints, counterCount, nowMs] = [0, 0, 0];
  const clock = vi.spyOn(performance, 'now');
  onTestFinished(() => clock.mockRestore());
  await fc.assert(
    fc.asyncProperty(jobShape, programs, way, async ({ memoryBytes, juices, partitioner }, programs, way) => {
      const { isCompressed, failing, seed, msPerReading, ...options } = way;
      clock.mockImplementation(() => {
        nowMs += msPerReading;
        return nowMs;
      });
      const files = Array.from({ length: 5 }, (_, file) => {
        const length = [0, 1, 40, 4000][(seed >> (2 * file)) & 3];
        const records = Array.from({ length }, (_, at) => `key${(at * (file + 7)) % 1500}\t${at % 11}`);
        return joinLines([file === seed % 5 ? 'other\t1' : 'name\t1', ...records]);
      });
      const stage: StageSpec = {
        maple: MAPLE,
        ...(programs !== 'map-only' && programs),
        ...(isCompressed && { compression: 'gzip' }),
        options: { ...options, partitioner, juices: programs === 'map-only' ? 0 : Math.min(juices, 3) },
      };
      const seen = await expectSameAsPlain({ files, stage, memoryBytes, failing, savesProgress: true });
      checkpoints += seen.checkpoints;
      counterCount += seen.counters.length;
    }),
    { seed: 2, numRuns: 40, endOnFailure: true },
  );
  expect(checkpoints).toBeGreaterThan(20);
  expect(counterCount).toBeGreaterThan(100);
});

test('a task finds the format of a file that an earlier job cut, and that this one has not probed', async () => {
  await inFolder(async (folder) => {
    const [file] = await writeInputs(folder, [`${BOM}name\nfirst\nsecond\n`]);
    const unprobed = { ...file, textStart: 0, isSplittable: false };
    const [{ tasks }] = planRun({
      stages: [{ options: { juices: 0, header: true } }],
      inputs: [unprobed],
      shippedFolder: folder,
      slots: 1,
      memoryBytes: 2 ** 24,
    });
    const pieces = [{ file: unprobed, start: 10, end: file.sizeBytes }];
    const outcome = await executeTask(
      { ...(tasks[0].task as MapleTask), pieces, sniff: {} },
      attemptIn(join(folder, 'attempt')),
    );
    expect(outcome).toMatchObject({ result: { header: 'name' } });
  });
});
