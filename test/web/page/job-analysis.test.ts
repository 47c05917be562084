// How the page reads a job: what it blames, and how it lays out the attempts.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { findingsOf, phasesOf } from '../../../src/web/page/job-analysis.ts';
import { layOut } from '../../../src/web/page/timeline-layout.ts';

/** Twelve tasks of a second and 1,000 bytes each, on three nodes. `change` gives a task other attempts. */
function findings(change: (index: number) => object[] | undefined, more = {}) {
  const tasks = Array.from({ length: 12 }, (_, index) => {
    const usual = {
      node: `vm${index % 3}`,
      state: 'succeeded',
      startedMs: 0,
      endedMs: 1000,
      inputBytes: 1000,
    };
    const attempts = (change(index) ?? [{}]).map((own, at) => ({ ...usual, number: at + 1, ...own }));
    return { id: `juice-${index + 1}`, phase: 'juice', attempts };
  });
  const job = { tasks, omittedTasks: 0, submittedMs: 0, startedMs: 0, nowMs: 9000, ...more };
  return findingsOf(job, phasesOf(tasks, job.nowMs)).map(({ title, text }) => `${title}: ${text}`);
}

const fifth =
  (...attempts) =>
  (index) =>
    index === 4 ? attempts : undefined;

test.each([
  ['even work', () => undefined, []],
  ['a little spread', fifth({ endedMs: 1900, inputBytes: 5000 }), []],
  [
    'a large task',
    fifth({ endedMs: 8000, inputBytes: 9000 }),
    [/^Skew: juice-5 has 8\.8 KiB of input against a median of 1000 B, and 8\.0× .*combiner/],
  ],
  ['a slow task', fifth({ endedMs: 8000 }), [/^Straggler: juice-5 took 8\.00 s on vm1, 8\.0× the median/]],
  [
    'one that still runs',
    fifth({ state: 'running', endedMs: undefined }),
    [/^Straggler: juice-5 has taken 9\.00 s/],
  ],
  [
    'a backup',
    fifth({ state: 'killed', endedMs: 5000 }, { startedMs: 4000, endedMs: 5000 }),
    [/overtook it/],
  ],
  [
    'a slow node',
    (index) => [{ endedMs: index % 3 === 2 ? 4000 : 1000 }],
    [/^Slow node: .* on vm2, 4\.0× as long/],
  ],
  [
    'a retry',
    fifth({ state: 'failed', endedMs: 7000, error: 'It crashed.' }, {}),
    [/^Failures: 1 attempt failed on vm1\. It crashed/],
  ],
  [
    'a dead node',
    (index) => [{ state: index % 3 ? 'succeeded' : 'lost' }],
    [/^Lost work: 4 attempts were lost on vm0/],
  ],
  [
    'a long attempt that made way',
    fifth({ state: 'killed', hasMadeWay: true, endedMs: 7000 }, { startedMs: 7000, endedMs: 8000 }),
    [/^Made way: 1 attempt made way .* 7\.00 s of work/],
  ],
  ['a wait for the first slot', () => [{ startedMs: 6000, endedMs: 7000 }], [/^No slot: .* for 6\.00 s/]],
  ['a wait in the middle', fifth({ startedMs: 6000, endedMs: 7000 }), [/^No slot: .* for 5\.00 s/]],
  [
    'an attempt that waited for a new master',
    fifth({ adoptedMs: 6000, endedMs: 8000 }),
    [/^Change of master: A new master took over 1 attempt, 6\.00 s into/],
  ],
  [
    'a node whose attempts all waited for a new master',
    (index) => (index % 3 === 2 ? [{ adoptedMs: 6000, endedMs: 8000 }] : undefined),
    [/^Change of master: .* 4 attempts/],
  ],
  [
    'an attempt that is slow under the new master too',
    fifth({ adoptedMs: 1000, endedMs: 20_000 }),
    [/^Change of master/, /^Straggler: juice-5 took 20\.0 s/],
  ],
])('%s', (_, change, sentences) => {
  expect(findings(change)).toEqual(sentences.map((sentence) => expect.stringMatching(sentence)));
});

test('waiting, idle threads and spills are named', () => {
  const named = findings(() => [{ endedMs: 4000 }], { startedMs: 5000, totals: { threads: 48, spills: 3 } });
  expect(named.map((sentence) => sentence.split(':')[0])).toEqual(['Queue', 'Idle threads', 'Spills']);
});

test('a resumed job is not blamed for the threads that its last tasks left idle', () => {
  const totals = { threads: 48, spills: 0, reusedTasks: 90, reuse: { resumed: 'job-0001' } };
  expect(findings(() => [{ endedMs: 4000 }], { totals })).toEqual([]);
});

test('every attempt gets one bar, within its node’s band, and no two overlap', async () => {
  const attempt = fc.record({
    node: fc.constantFrom('a', 'b', 'c'),
    startedMs: fc.nat(100),
    durationMs: fc.nat(30),
  });
  const property = fc.property(
    fc.array(attempt, { minLength: 1, maxLength: 200, size: 'max' }),
    (attempts) => {
      const { bands, lanes } = layOut(attempts);
      expect(new Set(lanes.flat().map((bar) => bar.attempt)).size).toBe(attempts.length);
      const faults = lanes.flatMap((lane, row) =>
        lane.filter(({ attempt: { node, startedMs }, top, height }, index) => {
          const band = bands.find((each) => each.node === node);
          const before = lane[index - 1]?.attempt;
          const isInBand = height > 0 && top >= band.top && top + height <= band.top + band.height;
          return (
            !isInBand ||
            top + height > lanes[row + 1]?.[0].top ||
            before?.startedMs + before?.durationMs > startedMs
          );
        }),
      );
      expect(faults).toEqual([]);
    },
  );
  await fc.assert(property, { seed: 8 });
});
