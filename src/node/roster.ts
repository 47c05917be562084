// Who belongs to the cluster, as the log has it. Whether they are alive is membership's to say.

import type { Restoration } from '../consensus/index.ts';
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
    const { id } = command;
    if (command.type === 'roster.remove') this.entries = this.entries.filter((entry) => entry.id !== id);
    else if (command.type === 'roster.mark-leaving') this.#update(id, { isLeaving: command.isLeaving });
    else if (this.get(id)) this.#update(id, { address: command.address });
    else {
      const { address, timeMs: joinedMs } = command;
      this.entries = [
        ...this.entries,
        { id, number: ++this.#lastNumber, address, joinedMs, isLeaving: false },
      ];
    }
  }

  snapshot(): string[] {
    return [JSON.stringify({ lastNumber: this.#lastNumber, entries: this.entries } satisfies RosterSnapshot)];
  }

  startRestore(): Restoration {
    let snapshot: RosterSnapshot = { lastNumber: 0, entries: [] };
    return {
      add: (chunk) => void (snapshot = JSON.parse(chunk) as RosterSnapshot),
      finish: () => void ({ lastNumber: this.#lastNumber, entries: this.entries } = snapshot),
    };
  }

  #update(id: string, change: Partial<RosterEntry>): void {
    this.entries = this.entries.map((entry) => (entry.id === id ? { ...entry, ...change } : entry));
  }
}
