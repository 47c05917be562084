// All that the master's log holds: the roster and the namespace. A snapshot is chunks of `PART:JSON`.

import type { EntryPosition, Restoration, StateMachine } from '../consensus/index.ts';
import { Namespace, type SdfsCommand, type SdfsResult } from '../sdfs/index.ts';
import { Roster, type RosterCommand } from './roster.ts';

export type ClusterCommand = RosterCommand | SdfsCommand;
export type ClusterResult = SdfsResult;

function isRosterCommand(command: ClusterCommand): command is RosterCommand {
  return command.type.startsWith('roster.');
}

function* labelled(parts: Record<string, Iterable<string>>): Iterable<string> {
  for (const [part, chunks] of Object.entries(parts)) for (const chunk of chunks) yield `${part}:${chunk}`;
}

export class ClusterState implements StateMachine<ClusterCommand, ClusterResult> {
  readonly roster = new Roster();
  readonly namespace = new Namespace();

  apply(command: ClusterCommand, position: EntryPosition): ClusterResult {
    if (!isRosterCommand(command)) return this.namespace.apply(command, position);
    this.roster.apply(command);
    if (command.type === 'roster.remove')
      this.namespace.apply({ type: 'sdfs.forget-node', id: command.id }, position);
    return {};
  }

  snapshot(): Iterable<string> {
    return labelled({ roster: this.roster.snapshot(), sdfs: this.namespace.snapshot() });
  }

  startRestore(): Restoration {
    const parts = new Map<string, Restoration>([
      ['roster', this.roster.startRestore()],
      ['sdfs', this.namespace.startRestore()],
    ]);
    return {
      add: (chunk): void => {
        const part = chunk.slice(0, chunk.indexOf(':'));
        const restoration = parts.get(part);
        if (!restoration) throw new Error(`The snapshot holds "${part}", which takes a newer MapleJuice`);
        restoration.add(chunk.slice(part.length + 1));
      },
      finish: () => parts.forEach((restoration) => restoration.finish()),
    };
  }

  restore(chunks: Iterable<string>): void {
    const restoration = this.startRestore();
    for (const chunk of chunks) restoration.add(chunk);
    restoration.finish();
  }
}
