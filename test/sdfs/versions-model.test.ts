// Random commands on versions, the trash and copies go to the namespace and to a plain model.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { RpcError } from '../../src/net/index.ts';
import { fileIdOf } from '../../src/sdfs/state/block-table.ts';
import { numberOf } from '../../src/sdfs/state/trash.ts';
import { DrivenNamespace, NODES, quorumOf } from './driven-namespace.ts';
import { PlainNamespace, byBytes } from './plain-namespace.ts';

const BLOCK_BYTES = 100;
const READER = 'reading job';
const WRITER = 'writing job';

// `a-` sorts between `a` and `a/a`.
const name = fc
  .array(fc.constantFrom('a', 'a', 'a-', 'b'), { minLength: 1, maxLength: 3 })
  .map((parts) => parts.join('/'));
const step = fc.record({
  kind: fc.constantFrom(
    ...['put', 'put', 'put', 'put', 'append', 'publish', 'publishKeys', 'setReplicas', 'consume'],
    ...['delete', 'delete', 'deletedir', 'deletedir', 'rename', 'copy', 'copy', 'copy'],
    ...['restore', 'restore', 'restore', 'resume', 'resume', 'empty', 'expire', 'setRetention', 'tick'],
    ...['pin', 'unpin', 'reclaim', 'snapshot', 'reload'],
  ),
  spellings: fc.tuple(name, name),
  seed: fc.integer({ min: 1, max: 2 ** 30 }),
});

/** A namespace and its model, with one method for each kind of step. Those that have a result give both's. */
class Trial {
  sdfs = new DrivenNamespace();
  model = new PlainNamespace();
  writtenIds = [];
  /** The next entries of commands that take several. Other commands come between them. */
  unfinished = [];
  /** Each has the chunks that were read at once, and a second snapshot of that moment that is read at the end. */
  snapshots = [];
  #seed = 1;
  #spellings = [];

  perform({ kind, spellings, seed }) {
    this.#seed = seed;
    this.#spellings = [...spellings];
    return this[kind]() ?? [{}, {}];
  }

  put() {
    const [name, origin] = [this.#name(), this.#origin()];
    const { uploadId, written, file } = this.#upload(name);
    const command = { type: 'sdfs.commit', uploadId, files: [written], force: true, origin };
    return [this.#write(command), this.model.put(name, file, origin)];
  }

  append() {
    const name = this.#name();
    const { uploadId, written, file } = this.#upload(name);
    return [this.#write({ type: 'sdfs.append', uploadId, file: written }), this.model.append(name, file)];
  }

  publish() {
    const [name, origin] = [this.#name(), this.#origin()];
    const options = { force: true, origin, nowMs: 0 };
    return this.#publish(
      (jobData, objectId) => jobData.publishFile(WRITER, name, [objectId], options),
      (file) => this.model.put(name, file, origin),
    );
  }

  publishKeys() {
    const [name, origin, append] = [this.#name(), this.#origin(), this.#oneIn(2)];
    const sources = [{ name: `source ${this.sdfs.index}` }];
    const keying = (objectId) => ({ metadata: {}, parts: [{ objectId, metadata: {} }], sources });
    const options = { force: true, append, origin, nowMs: 0 };
    return this.#publish(
      (jobData, objectId) => jobData.publishKeyed(WRITER, name, keying(objectId), options),
      (file) =>
        append
          ? this.model.addKeys(name, { ...file, sources })
          : this.model.put(name, { ...file, sources }, origin),
    );
  }

  setReplicas() {
    const [name, replicas] = [this.#pick(this.model.names()), this.#pick([1, 2, 4])];
    if (name === undefined) return;
    this.sdfs.apply({ type: 'sdfs.set-replicas', name, replicas });
    this.model.files.get(name).replicas = replicas;
  }

  consume() {
    const file = this.sdfs.namespace.files.get(this.#name());
    if (!file) return;
    this.sdfs.namespace.jobData.deleteIfUnchanged({ ...file, id: fileIdOf(file) });
    this.model.remove([file.name]);
  }

  delete() {
    const names = Array.from({ length: this.#pick([1, 2]) }, () => this.#name());
    const origin = this.#origin(`deletion ${this.sdfs.index}`);
    const purge = origin && this.#oneIn(4);
    return this.#run({ type: 'sdfs.delete', names, ignoreMissing: this.#oneIn(2), purge, origin });
  }

  deletedir() {
    const origin = this.#origin(`deletion ${this.sdfs.index}`);
    const [folder, purge] = [this.#folder(), origin && this.#oneIn(5)];
    return this.#run({ type: 'sdfs.delete-folder', folder, maxCount: this.#maxCount(), purge, origin });
  }

  rename() {
    const [from, to] = [this.#nameOrFolder(), this.#name()];
    return this.#run({ type: 'sdfs.rename', from, to, force: !this.#oneIn(3), origin: this.#origin() });
  }

  copy() {
    const [from, to, force] = [this.#nameOrFolder(), this.#nameOrFolder(), !this.#oneIn(4)];
    return this.#run({ type: 'sdfs.copy', from, to, version: this.#version(), force, origin: this.#user() });
  }

  restore() {
    const name = this.#oneIn(10) ? '' : this.#nameOrFolder(this.model.oldNames());
    const options = { version: this.#version(), force: this.#oneIn(2), maxCount: this.#maxCount() };
    return this.#run({ type: 'sdfs.restore', name, ...options, origin: this.#user() });
  }

  empty() {
    const name = this.#oneIn(5) ? '' : this.#nameOrFolder();
    const lastSerial = this.#pick([undefined, Math.max(0, this.model.lastSerial - 2)]);
    const options = { isFolderOnly: this.#oneIn(3), lastSerial, maxCount: this.#maxCount() };
    return this.#run({ type: 'sdfs.empty-trash', name, ...options, origin: this.#user() });
  }

  resume() {
    return this.unfinished.length > 0 ? this.#run(this.unfinished.shift()) : undefined;
  }

  expire() {
    const chosen = this.model.old.filter(() => this.#oneIn(4));
    const versions = chosen.map(({ name, serial }) => [name, serial]);
    // The master may name a version twice, or one that has gone since.
    this.sdfs.apply({ type: 'sdfs.drop-versions', versions: [...versions, ...versions, [this.#name(), 0]] });
    this.model.drop(chosen);
  }

  setRetention() {
    const retention = this.#pick([
      { keepMs: 0 },
      ...[1, 2, 3, 5].map((maxVersions) => ({ keepMs: 9, maxVersions })),
    ]);
    this.sdfs.apply({ type: 'sdfs.set-retention', retention });
    Object.assign(this.model.retention, retention);
  }

  tick() {
    this.sdfs.apply({ type: 'sdfs.advance-clock', elapsedMs: 5 });
  }

  pin() {
    const file = this.#pick([...this.model.files.values()]);
    if (!file?.id) return;
    this.sdfs.namespace.jobData.pin(READER, [file.id]);
    this.model.pinned.add(file);
  }

  unpin() {
    const file = this.#pick([...this.model.pinned]);
    if (!file) return;
    this.sdfs.namespace.jobData.release(READER, [file.id]);
    this.model.pinned.delete(file);
  }

  /** The ids of files that are still wanted must be ignored. */
  reclaim() {
    const files = this.model.owners().filter(() => !this.#oneIn(3));
    this.sdfs.apply({ type: 'sdfs.reclaim', fileIds: files.map(({ id }) => id ?? '') });
    for (const file of files) if (!this.model.pinned.has(file)) this.model.nameless.delete(file);
  }

  snapshot() {
    this.snapshots.push({
      chunks: [...this.sdfs.namespace.snapshot()],
      unread: this.sdfs.namespace.snapshot(),
    });
  }

  reload() {
    const chunks = [...this.sdfs.namespace.snapshot()];
    this.sdfs.restore(chunks);
    expect([...this.sdfs.namespace.snapshot()]).toEqual(chunks);
  }

  #run(command) {
    const method = command.type.slice('sdfs.'.length).replace(/-(.)/, (_, first) => first.toUpperCase());
    const result = this.sdfs.apply(command);
    const { next, deletionId, fileCount } = result;
    if (next !== undefined) this.unfinished.push({ ...command, deletionId, start: next });
    if (method === 'deleteFolder' && fileCount === command.maxCount) this.unfinished.push(command);
    return [result, this.model[method](command)];
  }

  #upload(name) {
    const replicas = this.#pick([1, 2, 4]);
    const uploadId = this.sdfs.begin({ replicas });
    const blocks = Array.from({ length: this.#pick([0, 1, 1, 2]) }, () => this.sdfs.block(uploadId));
    return {
      uploadId,
      written: { name, digest: '', blocks },
      file: { blocks: blocks.map(({ id }) => id), replicas },
    };
  }

  #write(command) {
    const result = this.sdfs.apply({ ...command, quorum: quorumOf(NODES), isLast: true, nowMs: 0 });
    const { blocks } = command.file ?? command.files[0];
    if (!result.refusal) this.writtenIds.push(...blocks.map(({ id }) => id));
    return result;
  }

  #publish(publish, expected) {
    const { jobData } = this.sdfs.namespace;
    const { uploadId, written, file } = this.#upload('');
    this.#write({ type: 'sdfs.commit-objects', uploadId, files: [written] });
    const objectId = jobData.adopt(WRITER, uploadId)[0]?.id ?? '';
    try {
      publish(jobData, objectId);
      return [{}, expected(objectId === '' ? { ...file, replicas: 4 } : file)];
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      jobData.release(WRITER);
      this.model.nameless.add({ ...file, id: objectId });
      return [{ refusal: error.code }, expected(file)];
    }
  }

  #pick(items) {
    this.#seed = (this.#seed * 48_271) % (2 ** 31 - 1);
    return items[this.#seed % items.length];
  }

  #oneIn(count) {
    return this.#pick(Array.from({ length: count }, (_, index) => index === 0));
  }

  /** Most are names that are or were in use, since little happens to any other. */
  #name(known = [...this.model.names(), ...this.model.oldNames()]) {
    const spelling = this.#spellings.pop() ?? 'a';
    return this.#oneIn(3) ? spelling : (this.#pick(known) ?? spelling);
  }

  #folder(known?: string[]) {
    return this.#name(known)
      .split('/')
      .slice(0, this.#pick([1, 1, 2]))
      .join('/');
  }

  #nameOrFolder(known?: string[]) {
    return this.#oneIn(2) ? this.#name(known) : this.#folder(known);
  }

  #version() {
    return this.#oneIn(4) ? this.#pick([1, 2, 3]) : undefined;
  }

  #maxCount() {
    return this.#pick([1, 2, 100]);
  }

  #user(deletionId?: string) {
    return { by: 'ann', atMs: 0, deletionId };
  }

  /** The entries of release 0.1.0 have none. */
  #origin(deletionId?: string) {
    return this.#oneIn(8) ? undefined : this.#user(deletionId);
  }
}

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

test('versions, the trash and copies behave like the model, across snapshots', async () => {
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
  await fc.assert(property, { seed: 1, numRuns: 80, unbiased: true });
  expect([...outcomes]).toEqual(
    expect.arrayContaining([
      ...['copy several', 'copy name-taken', 'rename several', 'deletedir several', 'publishKeys name-taken'],
      ...['restore a file', 'restore several', 'restore skipping', 'restore in steps', 'restore name-taken'],
      ...['empty in steps', 'resume done', 'resume in steps'],
    ]),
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
