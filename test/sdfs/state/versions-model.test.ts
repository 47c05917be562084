// Random commands on versions, the trash and copies go to the namespace and to a plain model.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { fileIdOf } from '../../../src/sdfs/state/block-table.ts';
import { numberOf } from '../../../src/sdfs/state/trash.ts';
import { DrivenNamespace, NODES } from './driven-namespace.ts';
import { byBytes } from './plain-namespace.ts';
import { Trial } from './versions-trial.ts';

const BLOCK_BYTES = 100;
const WRITER = 'writing job';

// `a-` sorts between `a` and `a/a`.
const name = fc
  .array(fc.constantFrom('a', 'a', 'a-', 'b'), { minLength: 1, maxLength: 3 })
  .map((parts) => parts.join('/'));
const ALL_KINDS = [
  ...['put', 'put', 'put', 'put', 'append', 'publish', 'publishKeys', 'setReplicas', 'consume'],
  ...['delete', 'delete', 'deletedir', 'deletedir', 'rename', 'copy', 'copy', 'copy'],
  ...['restore', 'restore', 'restore', 'resume', 'resume', 'empty', 'expire', 'setRetention', 'tick'],
  ...['pin', 'unpin', 'reclaim', 'snapshot', 'reload'],
];

function stateOf({ sdfs, model, writtenIds }: Trial) {
  const { files, trash, blocks } = sdfs.namespace;
  const contentOf = (file) => [
    file.blocks.map(({ id }) => id),
    file.sizeBytes,
    file.replicas,
    file.keying?.sources,
  ];
  const describe = (file) => [file.name, numberOf(file), contentOf(file)];
  const describeOld = ({ file, removal }) => [describe(file), removal.serial, removal.deletionId];
  return {
    files: files.all().map(describe),
    oldByAge: [...trash.oldestFirst()].map(describeOld),
    oldByName: [...trash.withPrefix('')].flatMap(({ versions }) => versions.map(describeOld)),
    totals: [files.total, trash.total],
    byId: model.owners().map(({ id }) => id && contentOf(blocks.fileOf(id))),
    wantedReplicas: writtenIds.map((id) => blocks.get(id)?.group.replicas ?? 0),
    freed: sdfs
      .freed()
      .map(([id]) => id)
      .sort(),
    held: blocks.usageOf(NODES[0]).blockCount,
  };
}

function expectedStateOf({ model, writtenIds }: Trial) {
  const sizeOf = (file) => file.blocks.length * BLOCK_BYTES;
  const contentOf = (file) => [file.blocks, sizeOf(file), file.replicas, file.sources];
  const describe = (name, file) => [name, file.number, contentOf(file)];
  const describeOld = ({ name, file, serial, deletionId }) => [describe(name, file), serial, deletionId];
  const totalOf = (files) => ({
    fileCount: files.length,
    sizeBytes: files.reduce((sum, file) => sum + sizeOf(file), 0),
  });
  const owners = model.owners();
  const wantedReplicas = writtenIds.map((id) =>
    Math.max(0, ...owners.filter(({ blocks }) => blocks.includes(id)).map(({ replicas }) => replicas)),
  );
  return {
    files: model.names().map((name) => describe(name, model.files.get(name))),
    oldByAge: model.old.map(describeOld),
    oldByName: model.old.toSorted((a, b) => byBytes(a.name, b.name)).map(describeOld),
    totals: [totalOf([...model.files.values()]), totalOf(model.old.map(({ file }) => file))],
    byId: owners.map((file) => file.id && contentOf(file)),
    wantedReplicas,
    freed: writtenIds.filter((_, index) => wantedReplicas[index] === 0).sort(),
    held: wantedReplicas.filter((count) => count > 0).length,
  };
}

function compare(trial: Trial) {
  const { sdfs, model } = trial;
  // A file has an id from its first block on, and must keep it for good.
  for (const file of sdfs.namespace.files.all()) {
    if (model.files.has(file.name)) model.files.get(file.name).id ||= fileIdOf(file);
  }
  const [actual, expected] = [stateOf(trial), expectedStateOf(trial)];
  // Comparing texts is many times quicker, and comparing objects shows the difference.
  if (JSON.stringify(actual) !== JSON.stringify(expected)) expect(actual).toEqual(expected);
  const names = sdfs.names();
  expect(names.filter((each) => model.clashes(each, names))).toEqual([]);
}

function outcomeOf(kind, { refusal, next, skippedCount, version, fileCount }) {
  const details = { 'in steps': next, skipping: skippedCount, 'a file': version, several: fileCount > 1 };
  return [refusal ?? 'done', ...Object.keys(details).filter((detail) => details[detail])].map(
    (detail) => `${kind} ${detail}`,
  );
}

/** Gives the outcomes that the trials met. */
async function tryKinds(kinds: string[], numRuns: number) {
  const step = fc.record({
    kind: fc.constantFrom(...kinds),
    spellings: fc.tuple(name, name),
    seed: fc.integer({ min: 1, max: 2 ** 30 }),
  });
  const outcomes = new Set();
  const property = fc.property(fc.array(step, { minLength: 1, maxLength: 150, size: 'max' }), (steps) => {
    const trial = new Trial();
    for (const each of steps) {
      const [actual, expected] = trial.perform(each);
      const fields = ['refusal', 'next', ...Object.keys(expected)];
      expect(fields.map((field) => actual[field])).toEqual(fields.map((field) => expected[field]));
      for (const outcome of outcomeOf(each.kind, actual)) outcomes.add(outcome);
      compare(trial);
    }
    for (const { chunks, unread } of trial.snapshots) expect([...unread]).toEqual(chunks);
  });
  await fc.assert(property, { seed: 1, numRuns, unbiased: true });
  return [...outcomes];
}

test('versions, the trash and copies behave like the model, across snapshots', async () => {
  expect(await tryKinds(ALL_KINDS, 80)).toEqual(
    expect.arrayContaining([
      ...['copy several', 'copy name-taken', 'rename several', 'deletedir several', 'publishKeys name-taken'],
      ...['restore a file', 'restore several', 'restore skipping', 'restore in steps', 'restore name-taken'],
      ...['empty in steps', 'resume done', 'resume in steps'],
    ]),
  );
});

test('undoing one change behaves like the model, across snapshots', async () => {
  const kinds = ['put', 'put', 'put', 'put', 'delete', 'deletedir', 'restore', 'undo', 'resume', 'reload'];
  expect(await tryKinds(kinds, 30)).toEqual(
    expect.arrayContaining(['undo several', 'undo skipping', 'undo in steps', 'undo not-found']),
  );
});

test('a deletion whose steps took a file and then a folder of one name restores the file', () => {
  const sdfs = new DrivenNamespace();
  const origin = { by: 'ann', atMs: 0, deletionId: 'one deletion' };
  for (const names of [['top/a', 'top/a-'], ['top/a/b']]) {
    for (const each of names) sdfs.put(each);
    sdfs.apply({ type: 'sdfs.delete-folder', folder: 'top', origin });
  }
  const result = sdfs.apply({ type: 'sdfs.restore', name: 'top', force: true, maxCount: 100, origin });
  expect(result).toMatchObject({ fileCount: 2, skippedCount: 1 });
  expect(sdfs.names()).toEqual(['top/a', 'top/a-']);
});

test('a copy of an empty keyed set replaces an empty file', () => {
  const sdfs = new DrivenNamespace();
  const { jobData } = sdfs.namespace;
  jobData.publishKeyed(WRITER, 'keys', { metadata: 'of a maple', parts: [] }, { nowMs: 0 });
  jobData.publishFile(WRITER, 'file', [], { nowMs: 0 });
  sdfs.apply({ type: 'sdfs.copy', from: 'keys', to: 'file', force: true, origin: { by: 'ann', atMs: 0 } });
  expect(jobData.keyed('file')?.metadata).toBe('of a maple');
});
