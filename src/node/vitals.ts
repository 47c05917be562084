// A member's answers for the dashboard and for metrics.

import { loadavg } from 'node:os';
import packageJson from '../../package.json' with { type: 'json' };
import { freeMemoryBytes, usableCores, usableMemoryBytes } from '../base/index.ts';
import { readOutlook, readVitals } from '../client/index.ts';
import { headingOf, type RunningExecutor } from '../jobs/index.ts';
import type { RunningSdfs } from '../sdfs/index.ts';
import { Chronicle } from './chronicle.ts';
import { measureLoopDelay } from './loop-delay.ts';
import type { Seat } from './seat.ts';

export function serveVitals(seat: Seat, sdfs: RunningSdfs, executor: RunningExecutor): void {
  const loopDelay = measureLoopDelay(seat.signal);
  const chronicle = new Chronicle(seat, () => sdfs.health());
  seat.router.handle(readVitals, () => ({
    ...executor.workload(),
    version: packageJson.version,
    threads: seat.node.config.threads,
    cores: usableCores(),
    loadAverage: loadavg()[0] ?? 0,
    memory: { totalBytes: usableMemoryBytes(), freeBytes: freeMemoryBytes() },
    loopDelay: loopDelay(),
  }));
  seat.router.handle(readOutlook, () => {
    const { term, commitIndex, appliedIndex, isCurrent } = seat.status;
    return {
      term,
      isMaster: seat.isMaster,
      masterChanges: chronicle.masterChanges,
      unappliedEntries: Math.max(0, commitIndex - appliedIndex),
      isCurrent,
      health: sdfs.health(),
      jobs: [...seat.state.jobs.jobs.values()].map(({ record }) => headingOf(record)),
      events: chronicle.events,
    };
  });
}
