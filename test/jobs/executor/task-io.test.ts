// The executor's work with disks leaves no scratch behind, however slow a disk is.

import { readdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import type { BundleCache } from '../../../src/jobs/executor/caches.ts';
import type { TaskAssignment } from '../../../src/jobs/executor/methods.ts';
import { JobFolders, measureScratch } from '../../../src/jobs/executor/scratch.ts';
import { TaskIo, type TaskIoOptions } from '../../../src/jobs/executor/task-io.ts';
import type { InputChannel } from '../../../src/workers/io/input-channel.ts';
import type { Outcome } from '../../../src/workers/task.ts';
import { temporaryFolder } from '../../support/folders.ts';

vi.mock('../../../src/jobs/executor/scratch.ts', async (original) => ({
  ...(await original<object>()),
  measureScratch: vi.fn(),
}));

test('an attempt that is killed while its room is measured makes no folder after its job has ended', async () => {
  const measuring = Promise.withResolvers<undefined>();
  vi.mocked(measureScratch).mockReturnValue(measuring.promise);
  const open = vi.spyOn(JobFolders.prototype, 'open');
  const tmp = temporaryFolder();
  const router = { handle: () => undefined, handleStream: () => undefined };
  const options = { tmp, dataFolder: temporaryFolder(), router, nodeId: () => 'node' };
  const taskIo = new TaskIo(options as unknown as TaskIoOptions, 0);
  const assignment = {
    attempt: { id: 'job-0001.1.1', job: 'job-0001', task: 'maple-1' },
    isLastResort: true,
  } as TaskAssignment;

  const preparing = taskIo.prepare(assignment, {} as InputChannel);
  await vi.waitFor(() => expect(measureScratch).toHaveBeenCalled());
  taskIo.stop(assignment.attempt.id);
  await taskIo.finish(assignment, (await preparing) as Outcome);
  await taskIo.endJob(assignment.attempt.job);
  measuring.resolve(undefined);
  await nextTurn();
  await Promise.all(open.mock.results.map(({ value }) => value as Promise<unknown>));
  expect(readdirSync(tmp)).toEqual([]);
});

test("a job's TMPDIR is in the node's own, also after its bundle could not be fetched at first", async () => {
  const nodeTmp = temporaryFolder();
  const [tmp, dataFolder] = [temporaryFolder(), temporaryFolder()];
  vi.stubEnv('TMPDIR', nodeTmp);
  onTestFinished(() => void vi.unstubAllEnvs());
  const unpack = vi.fn().mockRejectedValueOnce(new Error('No holder answers.'));
  const folders = new JobFolders(tmp, dataFolder, { unpack } as unknown as BundleCache);
  const bundle = { fileId: 'id', digest: 'digest' };

  await expect(folders.open('job-0001', bundle)).rejects.toThrow('No holder answers.');
  expect(dirname((await folders.open('job-0001', bundle)).programsTmp)).toBe(nodeTmp);
  await folders.remove('job-0001');
  expect([...readdirSync(nodeTmp), ...readdirSync(tmp)]).toEqual([]);
});
