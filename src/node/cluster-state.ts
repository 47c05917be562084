// The state that the Raft log replicates: the roster of members, the namespace and the jobs. A snapshot is a series
// of chunks, each `PART:JSON`.

import { NewerReleaseError, quote } from '../base/index.ts';
import { JobTable, type JobCommand, type JobResult } from '../jobs/master/state.ts';
import type { Identity } from '../membership/member.ts';
import type { EntryPosition, Restoration, StateMachine } from '../raft/types.ts';
import type { SdfsCommand, SdfsResult } from '../sdfs/state/commands.ts';
import { Namespace, filesPurgedBy } from '../sdfs/state/namespace.ts';

export interface RosterEntry extends Identity {
  readonly joinedMs: number;
  readonly isLeaving: boolean;
}

export type RosterCommand =
  /** For a node that is a member already, it records the address. */
  | { type: 'roster.admit'; id: string; address: string; timeMs: number }
  | { type: 'roster.mark-leaving'; id: string; isLeaving: boolean }
  | { type: 'roster.remove'; id: string };

interface RosterSnapshot {
  lastNumber: number;
  entries: readonly RosterEntry[];
}

/** Who belongs to the cluster. Whether a member is alive is for gossip to say. */
export class Roster {
  /**
   * The entries are in order of admission. Each change makes a new array, so callers can notice changes by identity.
   */
  entries: readonly RosterEntry[] = [];
  #lastNumber = 0;

  get(id: string): RosterEntry | undefined {
    return this.entries.find((entry) => entry.id === id);
  }

  apply(command: RosterCommand): void {
    const { id, type } = command;
    switch (type) {
      case 'roster.admit':
        return this.#admit(id, command.address, command.timeMs);
      case 'roster.mark-leaving':
        return this.#update(id, { isLeaving: command.isLeaving });
      case 'roster.remove':
        this.entries = this.entries.filter((entry) => entry.id !== id);
        return;
      default:
        throw new NewerReleaseError(`The log has an entry of type ${quote(type satisfies never)}`);
    }
  }

  snapshot(): string[] {
    return [JSON.stringify({ lastNumber: this.#lastNumber, entries: this.entries } satisfies RosterSnapshot)];
  }

  startRestore(): Restoration {
    let snapshot: RosterSnapshot = { lastNumber: 0, entries: [] };
    return {
      add: (chunk): void => {
        const { lastNumber, entries, ...others } = JSON.parse(chunk) as RosterSnapshot;
        const [unknown] = Object.keys(others);
        if (unknown !== undefined)
          throw new NewerReleaseError(`The snapshot of the roster has a field ${quote(unknown)}`);
        snapshot = { lastNumber, entries };
      },
      finish: (): void => {
        this.#lastNumber = snapshot.lastNumber;
        this.entries = snapshot.entries;
      },
    };
  }

  #admit(id: string, address: string, joinedMs: number): void {
    if (this.get(id)) return this.#update(id, { address });
    this.entries = [...this.entries, { id, number: ++this.#lastNumber, address, joinedMs, isLeaving: false }];
  }

  #update(id: string, change: Partial<RosterEntry>): void {
    this.entries = this.entries.map((entry) => (entry.id === id ? { ...entry, ...change } : entry));
  }
}

export type ClusterCommand = RosterCommand | SdfsCommand | JobCommand;
export type ClusterResult = SdfsResult | JobResult;

function isRosterCommand(command: ClusterCommand): command is RosterCommand {
  return command.type.startsWith('roster.');
}

function isJobCommand(command: ClusterCommand): command is JobCommand {
  return command.type.startsWith('jobs.');
}

function* labelled(parts: Record<string, Iterable<string>>): Iterable<string> {
  for (const [part, chunks] of Object.entries(parts)) for (const chunk of chunks) yield `${part}:${chunk}`;
}

export class ClusterState implements StateMachine<ClusterCommand, ClusterResult> {
  readonly roster = new Roster();
  readonly namespace = new Namespace();
  readonly jobs = new JobTable(this.namespace.jobData);
  /** How many entries have purged files that a job may have read. It counts from this node's start, and is not replicated. */
  purgeCount = 0;
  /** The files that the current entry has deleted for good. */
  readonly #purged: { id: string; name: string }[] = [];

  constructor() {
    this.namespace.observe((event) => {
      for (const file of filesPurgedBy(event)) this.#purged.push(file);
    });
  }

  apply(command: ClusterCommand, position: EntryPosition): ClusterResult {
    const type: unknown = command.type;
    // An entry of another shape would cause a TypeError below, and Raft would skip the entry and go on.
    if (typeof type !== 'string')
      throw new NewerReleaseError(`The log has an entry of type ${quote(String(type))}`);
    if (isJobCommand(command)) return this.jobs.apply(command);
    if (!isRosterCommand(command)) return this.#applyToFiles(command, position);
    this.roster.apply(command);
    if (command.type === 'roster.remove')
      this.namespace.apply({ type: 'sdfs.forget-node', id: command.id }, position);
    return {};
  }

  /** The work that jobs have kept from a file goes in the same entry that purges the file. */
  #applyToFiles(command: SdfsCommand, position: EntryPosition): SdfsResult {
    const result = this.namespace.apply(command, position);
    const files = this.#purged.splice(0);
    const isDone = !('refusal' in result);
    const names = isDone && command.type === 'sdfs.delete' && command.purge ? command.names : [];
    const isFolder = isDone && command.type === 'sdfs.delete-folder' && command.purge;
    if (files.length === 0 && names.length === 0 && !isFolder) return result;
    if (this.jobs.jobs.size > 0) this.purgeCount++;
    this.jobs.forget({
      fileIds: new Set(files.map(({ id }) => id).filter((id) => id !== '')),
      names: new Set(names.concat(files.map(({ name }) => name))),
      folder: isFolder ? command.folder : undefined,
    });
    return result;
  }

  snapshot(): Iterable<string> {
    return labelled({
      roster: this.roster.snapshot(),
      sdfs: this.namespace.snapshot(),
      jobs: this.jobs.snapshot(),
    });
  }

  startRestore(): Restoration {
    const parts = new Map<string, Restoration>([
      ['roster', this.roster.startRestore()],
      ['sdfs', this.namespace.startRestore()],
      ['jobs', this.jobs.startRestore()],
    ]);
    return {
      add: (chunk): void => {
        const part = chunk.slice(0, chunk.indexOf(':'));
        const restoration = parts.get(part);
        if (!restoration) throw new NewerReleaseError(`The snapshot has a part named ${quote(part)}`);
        restoration.add(chunk.slice(part.length + 1));
      },
      finish: () => parts.forEach((restoration) => restoration.finish()),
    };
  }
}
