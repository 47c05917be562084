// What names, old versions and copies must do, in lists that are scanned for every answer. A method gives what the
// entry's result must say. A file's content is the ids of its blocks.

export const byBytes = (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b));
export const isIn = (name, folder) => folder === '' || name.startsWith(`${folder}/`);

const MISSING = { refusal: 'not-found' };
const TAKEN = { refusal: 'name-taken' };

export class PlainNamespace {
  files = new Map();
  /** Oldest first. */
  old = [];
  pinned = new Set();
  /** The files that have neither a name nor a place in the trash, and have not been reclaimed. */
  nameless = new Set();
  retention = { keepMs: 7 * 86_400_000, maxVersions: 5 };
  lastSerial = 0;

  names() {
    return [...this.files.keys()].sort(byBytes);
  }

  oldNames() {
    return [...new Set(this.old.map(({ name }) => name))].sort(byBytes);
  }

  oldOf(name) {
    return this.old.filter((version) => version.name === name);
  }

  /** Every file that has a claim on its blocks. */
  owners() {
    return [...this.files.values(), ...this.old.map(({ file }) => file), ...this.nameless];
  }

  clashes(name, others = this.names()) {
    return others.some((other) => isIn(other, name) || isIn(name, other));
  }

  put(name, file, origin) {
    if (this.clashes(name)) return TAKEN;
    this.#place([[name, { number: 1, ...file }]], origin);
    return {};
  }

  append(name, tail) {
    const file = this.files.get(name);
    if (!file) return this.put(name, tail);
    if (file.sources) return TAKEN;
    file.blocks = [...file.blocks, ...tail.blocks];
    return {};
  }

  addKeys(name, tail) {
    const file = this.files.get(name);
    if (!file) return this.put(name, tail);
    if (!file.sources) return TAKEN;
    file.blocks = [...file.blocks, ...tail.blocks];
    file.sources = [...file.sources, ...tail.sources];
    return {};
  }

  delete({ names, ignoreMissing, purge, origin }) {
    const old = purge ? names.flatMap((name) => this.oldOf(name)) : [];
    const isKnown = (name) => this.files.has(name) || old.some((version) => version.name === name);
    if (!ignoreMissing && !names.every(isKnown)) return MISSING;
    const found = this.names().filter((name) => names.includes(name));
    this.drop(old);
    this.remove(found, purge ? undefined : origin);
    return { fileCount: found.length };
  }

  deleteFolder({ folder, maxCount, purge, origin }) {
    const found = this.names()
      .filter((name) => isIn(name, folder))
      .slice(0, maxCount);
    if (found.length === 0 && !(purge && this.old.some(({ name }) => isIn(name, folder)))) return MISSING;
    this.remove(found, purge ? undefined : origin);
    return { fileCount: found.length };
  }

  rename({ from, to, force, origin }) {
    const names = this.names().filter((name) => name === from || isIn(name, from));
    if (names.length === 0) return MISSING;
    if (from === to) return { fileCount: names.length };
    if (isIn(to, from) || this.clashes(to)) return TAKEN;
    if (this.files.has(to) && !(force && this.files.has(from))) return TAKEN;
    const moved = names.map((name) => [to + name.slice(from.length), this.files.get(name)]);
    for (const name of names) this.files.delete(name);
    this.#place(moved, origin);
    return { fileCount: names.length };
  }

  copy({ from, to, version, force, origin }) {
    const inside = version === undefined ? this.names().filter((name) => isIn(name, from)) : [];
    const isFolder = inside.length > 0;
    if (from === to || (isFolder && isIn(to, from))) return TAKEN;
    const pairs = isFolder
      ? inside.map((name) => [to + name.slice(from.length), this.files.get(name)])
      : [[to, this.#find(from, version)]];
    if (!pairs[0][1]) return MISSING;
    if (!force && this.names().some((name) => name === to || isIn(name, to))) return TAKEN;
    if (pairs.some(([name]) => this.clashes(name))) return TAKEN;
    const contentOf = (file) => JSON.stringify([file?.blocks, file?.sources]);
    const changed = pairs.filter(([name, file]) => contentOf(this.files.get(name)) !== contentOf(file));
    this.#place(
      changed.map(([name, file]) => [name, { ...file, number: 1, id: undefined }]),
      origin,
    );
    return { fileCount: pairs.length };
  }

  restore(command) {
    const { name, version, force, deletionId, changeId } = command;
    if ((deletionId ?? changeId) !== undefined) return this.#restoreFolder(command);
    if (version !== undefined) {
      const file = this.#find(name, version);
      if (file && file === this.files.get(name)) return { fileCount: 0, version };
      const chosen = this.old.find((each) => each.file === file);
      return chosen ? this.#restoreFile(chosen, command) : MISSING;
    }
    const deleted = this.old.filter((each) => isIn(each.name, name) && each.deletionId !== undefined);
    const deletion = deleted.findLast((each) => this.#mayReturn(each.name, force));
    const newest = this.oldOf(name).at(-1);
    const isFolder = this.names().some((each) => isIn(each, name));
    if (newest && (!deletion || (newest.serial > deletion.serial && !isFolder)))
      return this.#restoreFile(newest, command);
    if (deleted.length === 0) return MISSING;
    if (deletion?.deletionId !== deleted.at(-1).deletionId) return TAKEN;
    return this.#restoreFolder({ ...command, deletionId: deletion.deletionId });
  }

  emptyTrash({ name, isFolderOnly, lastSerial = Infinity, start = '', maxCount }) {
    const dueOf = (each) => this.oldOf(each).filter(({ serial }) => serial <= lastSerial);
    const due = isFolderOnly || start !== '' ? [] : dueOf(name);
    const names = this.oldNames().filter((each) => isIn(each, name) && byBytes(each, start) >= 0);
    while (names.length > 0 && due.length < maxCount) due.push(...dueOf(names.shift()));
    this.drop(due);
    return { fileCount: due.length, next: names[0] };
  }

  drop(versions) {
    this.old = this.old.filter((version) => !versions.includes(version));
    for (const { file } of versions) this.nameless.add(file);
  }

  remove(names, origin) {
    const isKept = origin && this.retention.keepMs > 0;
    if (isKept && names.length > 0) this.lastSerial++;
    for (const name of names) {
      const file = this.files.get(name);
      this.files.delete(name);
      if (isKept) {
        const { deletionId, changeId = deletionId } = origin;
        this.old.push({ name, file, serial: this.lastSerial, deletionId, changeId });
        this.drop(this.oldOf(name).slice(0, -this.retention.maxVersions));
      } else this.nameless.add(file);
    }
  }

  #find(name, version) {
    const current = this.files.get(name);
    if (version === undefined) return current;
    return [current, ...this.oldOf(name).map(({ file }) => file)].find((file) => file?.number === version);
  }

  #place(pairs, origin) {
    this.remove(
      pairs.map(([name]) => name).filter((name) => this.files.has(name)),
      origin,
    );
    for (const [name, file] of pairs) {
      file.number = Math.max(file.number, ...this.oldOf(name).map((version) => version.file.number + 1));
      this.files.set(name, file);
    }
  }

  #mayReturn(name, force) {
    return (force || !this.files.has(name)) && !this.clashes(name);
  }

  #restoreFile(chosen, { name, origin }) {
    if (this.clashes(name)) return TAKEN;
    const [versions, version] = [this.oldOf(name), chosen.file.number];
    const movesBack = !this.files.has(name) && chosen === versions.at(-1);
    if (movesBack) this.old = this.old.filter((each) => each !== chosen);
    else if (this.files.has(name) && versions.length >= this.retention.maxVersions) this.drop([chosen]);
    this.#place([[name, movesBack ? chosen.file : { ...chosen.file, number: 1, id: undefined }]], origin);
    return { fileCount: 1, version };
  }

  #restoreFolder({ name: folder, deletionId, changeId, start = '', maxCount, force, origin }) {
    const isWanted = (each) => (changeId ? each.changeId === changeId : each.deletionId === deletionId);
    const all = this.oldNames()
      .filter((name) => isIn(name, folder) && byBytes(name, start) >= 0)
      .flatMap((name) => this.oldOf(name).findLast(isWanted) ?? []);
    if (all.length === 0 && start === '') return MISSING;
    const step = all.slice(0, maxCount);
    const possible = step.filter((each) =>
      each.deletionId === undefined
        ? (force || each === this.oldOf(each.name).at(-1)) && !this.clashes(each.name)
        : this.#mayReturn(each.name, force),
    );
    const chosen = possible.filter(({ name }) => !possible.some((other) => isIn(name, other.name)));
    this.old = this.old.filter((each) => !chosen.includes(each));
    this.#place(
      chosen.map(({ name, file }) => [name, file]),
      origin,
    );
    return { fileCount: chosen.length, skippedCount: step.length - chosen.length, next: all[maxCount]?.name };
  }
}
