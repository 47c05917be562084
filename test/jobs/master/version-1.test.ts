// What version 1 stored of jobs gives the same jobs and files today. The fixture comes from the code of commit 96d0026:
// the entries that it applied, with what it answered, three snapshots along the way, and its state at the end.

import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { ClusterState } from '../../../src/node/cluster-state.ts';

const fixture = JSON.parse(readFileSync(new URL('../../fixture/0.1.0-jobs.json', import.meta.url), 'utf8'));

function restored(chunks: Iterable<string>): ClusterState {
  const state = new ClusterState();
  const restoration = state.startRestore();
  for (const chunk of chunks) restoration.add(chunk);
  restoration.finish();
  return state;
}

function expectReplayToAgree(state: ClusterState, entryCount: number): void {
  for (const [index, { command, result }] of fixture.entries.entries()) {
    if (index < entryCount) continue;
    const applied = state.apply(command, { epoch: 1, index: index + 1 });
    if (result) expect(applied).toEqual(result);
  }
  const { jobs, namespace } = state;
  // Version 1 did not note which inputs a job skipped.
  expect([...jobs.jobs.values()].map(({ record: { skips, ...record } }) => record)).toEqual(fixture.records);
  expect(namespace.files.all().map(({ name }) => name)).toEqual(fixture.names);
  expect([...jobs.jobs.keys()].flatMap((id) => namespace.jobData.heldBy(id).map((held) => held.id))).toEqual(
    fixture.held,
  );
}

test('its entries refuse, start and fail the jobs that they did', () => {
  expectReplayToAgree(new ClusterState(), 0);
});

test.each([0, 1, 2])(
  'its snapshot %i goes on to the same end, also once written in the current format',
  (number) => {
    const { chunks, entryCount } = fixture.snapshots[number];
    expect(restored(chunks).jobs.running.size).toBe(1);
    expectReplayToAgree(restored(chunks), entryCount);
    expectReplayToAgree(restored(restored(chunks).snapshot()), entryCount);
  },
);
