// Clients' work on old versions, the trash and copies, and the check of what they saw. Each folder has two names and
// a history of its own, which also holds what the master dropped from it.

import { randomUUID } from 'node:crypto';
import { causeOf } from '../../src/base/index.ts';
import { isRpcError } from '../../src/net/method.ts';
import * as sdfs from '../../src/sdfs/methods.ts';
import type { Retention } from '../../src/sdfs/methods.ts';
import { numberOf, type OldVersion } from '../../src/sdfs/state/trash.ts';
import type { Cluster } from '../../src/sdfs/transfer/transfer.ts';
import { findViolation, type Model, type Operation } from '../support/linearizability.ts';
import { connectTo } from './clients.ts';
import { readFile, writeFile } from './file-load.ts';
import { SHORT_KEEP_MS, type TrashListener } from './trash-checks.ts';
import { random, world } from './world.ts';

// The model says what a folder of two names and their old versions must do, one operation at a time.

type Side = 0 | 1;

/** `rename` and `cp` go from `side` to the other. `drop` and `set` are what the log did to the trash. */
type Input =
  | { kind: 'put'; side: Side; value: string }
  | { kind: 'get' | 'cp' | 'restore'; side: Side; version?: number }
  | { kind: 'versions' | 'delete' | 'purge' | 'rename' | 'empty'; side: Side }
  | { kind: 'deletedir' | 'restoredir' }
  | { kind: 'drop'; versions: [Side, number][] }
  | { kind: 'set'; retention: Retention };

interface Version {
  number: number;
  value: string;
  /** It is set on an old version that was deleted. A later deletion has a higher one. */
  deletion?: number;
}

interface Name {
  current?: Version;
  /** Oldest first. */
  old: Version[];
}

interface FolderState {
  retention: Retention;
  names: Name[];
}

const DONE = 'done';
const MISSING = 'not-found';
const TAKEN = 'name-taken';

function lastDeletionOf(names: Name[]) {
  return Math.max(0, ...names.flatMap(({ old }) => old.map(({ deletion = 0 }) => deletion)));
}

function find({ current, old }: Name, version?: number) {
  return version === undefined ? current : [current, ...old].find((each) => each?.number === version);
}

function remove({ keepMs, maxVersions }: Retention, name: Name, deletion?: number) {
  if (name.current && keepMs > 0) name.old = [...name.old, { ...name.current, deletion }].slice(-maxVersions);
  name.current = undefined;
}

function place(retention: Retention, name: Name, value: string, number = 1) {
  remove(retention, name);
  name.current = { number: Math.max(number, (name.old.at(-1)?.number ?? 0) + 1), value };
}

function restoreFile(retention: Retention, name: Name, version?: number) {
  const chosen = version === undefined ? name.old.at(-1) : find(name, version);
  if (!chosen) return MISSING;
  if (chosen === name.current) return `${chosen.number}`;
  const movesBack = !name.current && chosen === name.old.at(-1);
  if (movesBack || (name.current && name.old.length >= retention.maxVersions))
    name.old = name.old.filter((each) => each !== chosen);
  place(retention, name, chosen.value, movesBack ? chosen.number : 1);
  return `${chosen.number}`;
}

function restoreFolder({ retention, names }: FolderState) {
  const free = names.filter(({ current }) => !current);
  const deletion = lastDeletionOf(free);
  if (deletion !== lastDeletionOf(names)) return TAKEN;
  if (deletion === 0) return MISSING;
  for (const name of free) {
    const chosen = name.old.find((each) => each.deletion === deletion);
    name.old = name.old.filter((each) => each !== chosen);
    if (chosen) place(retention, name, chosen.value, chosen.number);
  }
  return DONE;
}

/** It changes the folder, and gives what the client is told. */
function perform(folder: FolderState, input: Input): string {
  const { retention, names } = folder;
  const [name, other] = 'side' in input && input.side === 1 ? names.toReversed() : names;
  const { current } = name;
  const all = [...name.old, ...(current ? [current] : [])];
  switch (input.kind) {
    case 'put':
      place(retention, name, input.value);
      return DONE;
    case 'get':
      return find(name, input.version)?.value ?? MISSING;
    case 'versions':
      return all.map(({ number, value }) => `${number}:${value.length}`).join() || MISSING;
    case 'delete':
      remove(retention, name, lastDeletionOf(names) + 1);
      return current ? DONE : MISSING;
    case 'deletedir': {
      if (!current && !other.current) return MISSING;
      const deletion = lastDeletionOf(names) + 1;
      for (const each of names) remove(retention, each, deletion);
      return DONE;
    }
    case 'purge':
      Object.assign(name, { current: undefined, old: [] });
      return all.length > 0 ? DONE : MISSING;
    case 'empty':
      return `${name.old.splice(0).length}`;
    case 'rename':
      if (current) place(retention, other, current.value, current.number);
      name.current = undefined;
      return current ? DONE : MISSING;
    case 'cp': {
      const value = find(name, input.version)?.value;
      if (value !== undefined && value !== other.current?.value) place(retention, other, value);
      return value === undefined ? MISSING : DONE;
    }
    case 'restore':
      return restoreFile(retention, name, input.version);
    case 'restoredir':
      return restoreFolder(folder);
    case 'drop':
      for (const [side, version] of input.versions)
        names[side].old = names[side].old.filter(({ number }) => number !== version);
      return DONE;
    case 'set':
      folder.retention = input.retention;
      return DONE;
  }
}

function folderModel(retention: Retention): Model<FolderState, Input, string> {
  return {
    initial: { retention, names: [{ old: [] }, { old: [] }] },
    step(before, input, output) {
      const names = before.names.map(({ current, old }) => ({ current, old: [...old] }));
      const folder = { ...before, names };
      const expected = perform(folder, input);
      return (output ?? expected) === expected ? [folder] : [];
    },
  };
}

/** Each order of the open operations leaves other versions, so the search for one must be kept small. */
const MOST_OPEN = 4;
const KEEPS_MS = [0, 300, 1500, 1500, SHORT_KEEP_MS, SHORT_KEEP_MS, 60_000, 60_000, sdfs.MAX_KEEP_MS];
const SIDES: Side[] = [0, 1];

const PATHS = {
  get: 'version read',
  cp: 'cp',
  restore: 'file restored',
  restoredir: 'folder restored',
  purge: 'purge',
  empty: 'trash emptied',
} as const;

const isGoneSinceLookup = (error: Error) => /while it was read/.test(error.message);

function requestFor(folder: string, input: Input) {
  const { side = 0, version } = input as { side?: Side; version?: number };
  const [name, to] = [`${folder}/${side}`, `${folder}/${1 - side}`];
  return {
    delete: [sdfs.deleteFiles, { names: [name] }],
    purge: [sdfs.deleteFiles, { names: [name], purge: true }],
    deletedir: [sdfs.deleteFolder, { folder }],
    empty: [sdfs.emptyTrash, { name }],
    rename: [sdfs.rename, { from: name, to, force: true }],
    cp: [sdfs.copyFiles, { from: name, to, version, force: true }],
    restore: [sdfs.restore, { name, version }],
    restoredir: [sdfs.restore, { name: folder }],
  }[input.kind];
}

function outputOfRefusal(error: Error) {
  if (isRpcError(error, MISSING, TAKEN) && !isGoneSinceLookup(error)) return error.code;
  throw error;
}

class Folder {
  readonly name: string;
  /** Counts the operations whose outcome is not known yet, or never will be. */
  openCount = 0;
  readonly #model = folderModel(world.trashChecks.retention);
  readonly #history: Operation<Input, string>[] = [];

  constructor(name: string) {
    this.name = name;
  }

  /** Records a change that the Raft log makes at this very moment. */
  note(input: Input) {
    const { nowMs } = world.clock;
    this.#history.push({ input, calledAt: nowMs, outcome: { output: DONE, returnedAt: nowMs } });
  }

  async perform(cluster: Cluster, input: Input) {
    const operation: Operation<Input, string> = { input, calledAt: world.clock.nowMs };
    const title = `${this.name} ${JSON.stringify(input)}`;
    const begin = () => void (this.#history.includes(operation) || this.#history.push(operation));
    this.openCount++;
    try {
      const output = await this.#send(cluster, input, begin).catch(outputOfRefusal);
      begin();
      operation.outcome = { output, returnedAt: world.clock.nowMs };
      world.trace(`${title}: ${output}, since ${operation.calledAt.toFixed(1)}`);
      if (input.kind in PATHS && output !== MISSING && output !== TAKEN) world.reach(PATHS[input.kind]);
      return output;
    } finally {
      if (operation.outcome || !this.#history.includes(operation)) this.openCount--;
      else world.reach('outcome unknown', title);
    }
  }

  async readAll(cluster: Cluster, side: Side) {
    const listed = await this.perform(cluster, { kind: 'versions', side });
    const read = (version: number) => this.perform(cluster, { kind: 'get', side, version });
    const versions = listed === MISSING ? [] : listed.split(',').map((each) => parseInt(each));
    // A version that expires in the middle of one read is not found by the next.
    for (const version of versions)
      await read(version).catch((error) =>
        isGoneSinceLookup(error) ? read(version) : Promise.reject(error),
      );
  }

  check() {
    const violation = findViolation(this.#model, this.#history);
    if (violation)
      world.fail(
        'linearizable',
        `No order of the operations on ${this.name}/ explains ${JSON.stringify(violation)}.`,
      );
  }

  /** From `begin` on, the operation counts as one that may have happened. */
  async #send(cluster: Cluster, input: Input, begin: () => void): Promise<string> {
    const name = `${this.name}/${'side' in input ? input.side : 0}`;
    if (input.kind === 'get') return readFile(cluster, name, false, input.version);
    if (input.kind === 'versions') {
      const versions = await cluster.call(sdfs.listVersions, { name });
      return versions
        .map(({ version, sizeBytes }) => `${version}:${sizeBytes}`)
        .reverse()
        .join();
    }
    if (input.kind === 'put') {
      const parts = random.chance(0.3) ? [input.value.slice(0, 2), input.value.slice(2)] : [input.value];
      return writeFile(cluster, name, parts, begin).then(() => DONE);
    }
    const [method, fields] = requestFor(this.name, input);
    const request = { requestId: randomUUID(), ...fields };
    const ask = (through: Cluster) =>
      through
        .call(method, request)
        .then(
          ({ version, fileCount }) => `${input.kind === 'empty' ? fileCount : (version ?? DONE)}`,
          outputOfRefusal,
        );
    begin();
    const output = await ask(cluster);
    if (random.chance(0.85)) return output;
    const repeated = await ask(connectTo(random.pick(world.machines)));
    world.reach('request repeated', request.requestId);
    if (world.isWithinPromise && repeated !== output)
      world.fail(
        'requests apply once',
        `A ${input.kind} in ${this.name}/ gave ${output}, and then ${repeated}.`,
      );
    return output;
  }
}

export class VersionLoad implements TrashListener {
  readonly #folders = new Map<string, Folder>();
  /** The folder that clients compete for. */
  #busy: Folder | undefined;
  #valueCount = 0;
  #hasSetRetention = false;
  readonly #keepsDefault = random.chance(0.3);

  constructor() {
    world.trashChecks.listener = this;
  }

  async act(cluster: Cluster) {
    if (!this.#keepsDefault && (!this.#hasSetRetention || random.chance(0.1)))
      await this.#setRetention(cluster);
    if (random.chance(0.1)) return this.#leaveCopy(cluster);
    if (!this.#busy || this.#busy.openCount >= MOST_OPEN) {
      this.#busy = this.#addFolder();
      await this.#busy.perform(cluster, this.#put(0));
    }
    const folder = this.#busy;
    for (
      let count = random.between(1, 3);
      count > 0 && folder.openCount < MOST_OPEN && world.isInjectingFaults;
      count--
    )
      await folder.perform(cluster, this.#choose());
  }

  /** Reads every version that is left. */
  async check(cluster: Cluster) {
    const folders = [...this.#folders.values()];
    try {
      await Promise.all(folders.flatMap((folder) => SIDES.map((side) => folder.readAll(cluster, side))));
    } catch (error) {
      world.fail('old versions stay', causeOf(error));
    }
    for (const folder of folders) folder.check();
  }

  dropped(all: OldVersion[]) {
    for (const [name, versions] of Map.groupBy(all, ({ file }) => file.name.split('/')[0])) {
      this.#folders.get(name)?.note({
        kind: 'drop',
        versions: versions.map(({ file }) => [Number(file.name.at(-1)) as Side, numberOf(file)]),
      });
    }
  }

  set(retention: sdfs.Retention) {
    for (const folder of this.#folders.values()) folder.note({ kind: 'set', retention });
  }

  #addFolder() {
    const folder = new Folder(`versions-${this.#folders.size}`);
    this.#folders.set(folder.name, folder);
    return folder;
  }

  /** Each value has a length of its own, by which a listing tells it. */
  #put(side: Side): Input {
    return { kind: 'put', side, value: `w${++this.#valueCount};${'.'.repeat(this.#valueCount)}` };
  }

  #choose(): Input {
    const side = random.pick<Side>([0, 0, 1]);
    const version = random.pick([undefined, undefined, 1, 2, random.between(1, 5)]);
    const kind = random.pick([
      ...['put', 'put', 'put', 'put', 'cp', 'cp', 'cp', 'restore', 'restore', 'restore', 'delete', 'delete'],
      ...['get', 'get', 'get', 'versions', 'versions', 'rename', 'deletedir', 'restoredir', 'restoredir'],
      random.pick(['purge', 'empty']),
    ]);
    if (kind === 'put') return this.#put(side);
    return { kind, side, ...(['get', 'cp', 'restore'].includes(kind) && { version }) } as Input;
  }

  async #setRetention(cluster: Cluster) {
    this.#hasSetRetention = true;
    const retention = { keepMs: random.pick(KEEPS_MS), maxVersions: random.pick([1, 2, 5, undefined]) };
    await cluster.call(sdfs.setRetention, { requestId: randomUUID(), retention });
    world.reach('retention set', JSON.stringify(retention));
  }

  /** Nothing writes to this folder again, so a loss of the copy shows at the end. */
  async #leaveCopy(cluster: Cluster) {
    const folder = this.#addFolder();
    await folder.perform(cluster, this.#put(0));
    await folder.perform(cluster, { kind: 'cp', side: 0 });
    await folder.perform(cluster, { kind: random.pick(['purge', 'purge', 'delete']), side: 0 });
    world.reach('copy outlived its original', folder.name);
  }
}
