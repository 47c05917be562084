// Who belongs to the cluster, as the log has it. Whether they are alive is membership's to say.

import { NewerReleaseError, quote } from '../base/index.ts';
import type { Restoration } from '../raft/index.ts';
import type { Identity } from '../membership/index.ts';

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
