// What a member can be asked for the dashboard and for metrics. It answers from memory, and asks no other node.

import * as z from 'zod';
import type { JobHeading, Workload } from '../jobs/index.ts';
import { defineMethod } from '../net/index.ts';
import type { Health } from '../sdfs/index.ts';

const nothing = z.object({});

export interface LoopDelay {
  /** These two are over the last minute. */
  p99Ms: number;
  maxMs: number;
  totalMs: number;
}

export interface Vitals extends Workload {
  version: string;
  threads: number;
  cores: number;
  /** The machine's, over one minute. */
  loadAverage: number;
  memory: { totalBytes: number; freeBytes: number };
  /** Of the main thread. A long one holds up heartbeats. */
  loopDelay: LoopDelay;
}

export const readVitals = defineMethod<Vitals>()('cluster.vitals', nothing);

export interface ClusterEvent {
  timeMs: number;
  level: 'info' | 'warn' | 'error';
  message: string;
  /** The id of the job that the message goes on from. */
  job?: string;
}

/** The cluster, by this member's copy of the log and its own gossip. */
export interface Outlook {
  term: number;
  isMaster: boolean;
  /** How many masters it has seen take over. */
  masterChanges: number;
  /** Entries of the log that it knows to be committed, and has yet to apply. */
  unappliedEntries: number;
  /** Whether it has caught up with the log since it started. */
  isCurrent: boolean;
  health: Health;
  /** Oldest first. */
  jobs: JobHeading[];
  /** Of members, masters and replicas. Oldest first. */
  events: ClusterEvent[];
}

export const readOutlook = defineMethod<Outlook>()('cluster.outlook', nothing);
