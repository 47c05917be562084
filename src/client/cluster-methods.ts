// What any node can be asked about itself and its cluster. Ask with `callNode`: most concern that node alone.

import * as z from 'zod';
import type { JobHeading, Workload } from '../jobs/index.ts';
import type { MemberState } from '../membership/index.ts';
import { defineMethod, type Release } from '../net/index.ts';
import type { LogPosition } from '../raft/index.ts';
import type { Health } from '../sdfs/index.ts';

const nothing = z.object({});

/**
 * What a node that would found a cluster needs to know of another. `new` and the two founders have no cluster's data.
 * A `founder` is first on its own list, and an `unlisted-founder` is not on it. `starting` does not know yet.
 */
export type Standing = 'starting' | 'member' | 'left' | 'new' | 'founder' | 'unlisted-founder';

export interface NodeDescription {
  /** For people: its address and, for a member, when it joined. */
  id: string;
  /** What its data folder calls it, whatever its address. */
  nodeId: string;
  address: string;
  /** Where its HTTP port listens. The host may be 0.0.0.0. */
  httpAddress: string;
  dataFolder: string;
  release: Release;
  standing: Standing;
  /** Null while it is no member. */
  cluster: { id: string; number: number; joined: string } | null;
}

export const identify = defineMethod<NodeDescription>()('cluster.identify', nothing);

export interface Outcome {
  /** False when things already were as asked. */
  changed: boolean;
  /** A sentence on how things are now. */
  message: string;
}

export const found = defineMethod<Outcome>()('cluster.found', nothing);

/** Without an address, the node tries those of its configuration. */
export const join = defineMethod<Outcome>()(
  'cluster.join',
  z.object({ address: z.string().max(300).optional() }),
);

/** It answers when all is handed over, so call it with no time-out. The node goes on if the caller does not. */
export const leave = defineMethod<Outcome>()('cluster.leave', nothing);

export const becomeMaster = defineMethod<Outcome>()('cluster.become-master', nothing);

export const becomeWorker = defineMethod<Outcome>()('cluster.become-worker', nothing);

export interface ListedMember {
  id: string;
  nodeId: string;
  address: string;
  state: MemberState;
  master: boolean;
  voter: boolean;
  leaving: boolean;
}

/** In order of admission, as the asked node sees them. It needs no master. */
export const members = defineMethod<ListedMember[]>()('cluster.members', nothing);

export interface Contacts {
  clusterId: string;
  epoch: number;
  /** Of the node that was asked. */
  nodeId: string;
  members: { address: string; isAlive: boolean; joinedMs: number }[];
}

/** What a client needs to go on at another member. It needs no master. */
export const contacts = defineMethod<Contacts>()('cluster.contacts', nothing);

export interface OutsideNode {
  address: string;
  clusterId: string;
}

export function describeOtherClusters(outsiders: OutsideNode[]): string {
  const places = outsiders.map(({ address, clusterId }) => `${address} is in cluster ${clusterId}`);
  return `Two clusters share one list: ${places.join(', ')}, and this node is not.`;
}

export const HOW_TO_MERGE =
  'To merge two clusters, choose the one to give up, and copy its files out with `getdir / saved/`. Stop all its nodes, ' +
  'move their data folders away, and start them with a member of the other in `--join`. Then run `putdir saved/ saved/`.';

export interface ClusterStatus {
  clusterId: string;
  epoch: number;
  /** Its address. */
  master: string | null;
  members: ListedMember[];
  /** How many nodes, whichever they are, can fail at once with writes going on. */
  survivableFailures: number;
  /** The nodes on the asked one's list that are in another cluster. */
  otherClusters: OutsideNode[];
}

/** As the asked node sees it. It needs no master. Space and replicas come from `storeStatus`. */
export const status = defineMethod<ClusterStatus>()('cluster.status', nothing);

export interface Survivor extends LogPosition {
  nodeId: string;
  address: string;
  epoch: number;
}

export interface RecoveryPlan {
  /** The first has the most current log, which would be adopted. */
  survivors: Survivor[];
  lostAddresses: string[];
}

/** Changes nothing. It is refused while the cluster has a master, or enough voters to elect one. */
export const planRecovery = defineMethod<RecoveryPlan>()('cluster.plan-recovery', nothing);

export const recover = defineMethod<Outcome & { epoch: number }>()('cluster.recover', nothing);

// What a member can be asked for the dashboard and for metrics. It answers from memory, and asks no other node.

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
