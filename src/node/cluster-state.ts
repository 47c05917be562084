// All that the master's log holds: the roster, the namespace and the jobs. A snapshot is chunks of `PART:JSON`.

import { NewerReleaseError, quote } from '../base/index.ts';
import type { EntryPosition, Restoration, StateMachine } from '../raft/index.ts';
import { JobTable, type JobCommand, type JobResult } from '../jobs/index.ts';
import { Namespace, type SdfsCommand, type SdfsResult } from '../sdfs/index.ts';
import { Roster, type RosterCommand } from './roster.ts';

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
