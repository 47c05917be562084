// Who belongs to the cluster, as the log has it. Whether they are alive is membership's to say.

import { NewerReleaseError, quote } from '../base/index.ts';
import { JobTable, type JobCommand, type JobResult } from '../jobs/index.ts';
import type { Identity } from '../membership/index.ts';
import type { EntryPosition, Restoration, StateMachine } from '../raft/index.ts';
import { Namespace, type SdfsCommand, type SdfsResult } from '../sdfs/index.ts';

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

export class Roster {
  /** In order of admission. It is replaced at each change, so an old one can be compared and kept. */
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
      finish: () => void ({ lastNumber: this.#lastNumber, entries: this.entries } = snapshot),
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

// All that the master's log holds: the roster, the namespace and the jobs. A snapshot is chunks of `PART:JSON`.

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

  apply(command: ClusterCommand, position: EntryPosition): ClusterResult {
    const type: unknown = command.type;
    // An entry of another shape would cause a TypeError below, and the replica would pass it and go on.
    if (typeof type !== 'string')
      throw new NewerReleaseError(`The log has an entry of type ${quote(String(type))}`);
    if (isJobCommand(command)) return this.jobs.apply(command);
    if (!isRosterCommand(command)) return this.namespace.apply(command, position);
    this.roster.apply(command);
    if (command.type === 'roster.remove')
      this.namespace.apply({ type: 'sdfs.forget-node', id: command.id }, position);
    return {};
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
