// Gives the same random commands on versions, the trash and copies to a namespace and to its plain model.

import { expect } from 'vitest';
import { RpcError } from '../../../src/net/method.ts';
import { fileIdOf } from '../../../src/sdfs/state/block-table.ts';
import { DrivenNamespace, NODES, quorumOf } from './driven-namespace.ts';
import { PlainNamespace } from './plain-namespace.ts';

const READER = 'reading job';
const WRITER = 'writing job';

/** A namespace and its model, with one method for each kind of step. A step returns the results of both. */
export class Trial {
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

  undo() {
    const { name = '', changeId = 'unknown' } = this.#pick(this.model.old) ?? {};
    const options = { changeId, force: this.#oneIn(3), maxCount: this.#maxCount(), origin: this.#user() };
    return this.#run({ type: 'sdfs.restore', name: this.#pick(['', name.split('/')[0]]), ...options });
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
    const changeId = deletionId ? undefined : `change ${this.sdfs.index >> 4}`;
    return { by: 'ann', atMs: 0, deletionId, changeId };
  }

  /** The entries of release 0.1.0 have no origin. */
  #origin(deletionId?: string) {
    return this.#oneIn(8) ? undefined : this.#user(deletionId);
  }
}
