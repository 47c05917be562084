// The methods that ask a node about itself and its cluster. Use `callNode`, because most concern that node alone.

import * as z from 'zod';
import type { Workload } from '../jobs/executor/executor.ts';
import type { JobHeading } from '../jobs/methods.ts';
import type { MemberState } from '../membership/member.ts';
import { defineMethod } from '../net/method.ts';
import type { Release } from '../net/protocol.ts';
import type { LogPosition } from '../raft/types.ts';
import type { Health } from '../sdfs/methods.ts';

const nothing = z.object({});

/**
 * A node that would found a cluster needs to know this of the others. `new` and both kinds of founder have no
 * cluster's data. A `founder` is first on its own `--join` list, and an `unlisted-founder` is not on it. A `starting`
 * node does not know yet.
 */
export type MembershipStatus = 'starting' | 'member' | 'left' | 'new' | 'founder' | 'unlisted-founder';

export interface NodeDescription {
  /** The name shown to people: the node's address and, for a member, when it joined. */
  id: string;
  /** The id in the node's data folder, which stays the same whatever its address. */
  nodeId: string;
  address: string;
  /** Where its HTTP port listens. The host may be 0.0.0.0. */
  httpAddress: string;
  dataFolder: string;
  release: Release;
  standing: MembershipStatus;
  /** This is null while the node is not a member. */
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

/**
 * The answer comes when all is handed over, so call it with no time-out. The node goes on leaving if the caller quits.
 */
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

/** Lists the members in order of admission, as the asked node sees them. It needs no master. */
export const members = defineMethod<ListedMember[]>()('cluster.members', nothing);

export interface Contacts {
  clusterId: string;
  epoch: number;
  /** The id of the node that was asked. */
  nodeId: string;
  members: { address: string; isAlive: boolean; joinedMs: number }[];
}

/** Tells a client what it needs to switch to another member. It needs no master. */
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
  /** The master's address. */
  master: string | null;
  members: ListedMember[];
  /** How many nodes, whichever they are, can fail at once with writes going on. */
  survivableFailures: number;
  /** The nodes on the asked node's `--join` list that are in another cluster. */
  otherClusters: OutsideNode[];
}

/** Reports the cluster as the asked node sees it, and needs no master. Space and replicas come from `storeStatus`. */
export const status = defineMethod<ClusterStatus>()('cluster.status', nothing);

export interface Survivor extends LogPosition {
  nodeId: string;
  address: string;
  epoch: number;
}

export interface RecoveryPlan {
  /** The first survivor has the most current Raft log, which would be adopted. */
  survivors: Survivor[];
  lostAddresses: string[];
}

/** This changes nothing. It is refused while the cluster has a master, or enough voters to elect one. */
export const planRecovery = defineMethod<RecoveryPlan>()('cluster.plan-recovery', nothing);

export const recover = defineMethod<Outcome & { epoch: number }>()('cluster.recover', nothing);

// The methods below serve the dashboard and the metrics. A member answers them from memory, and asks no other node.

export interface LoopDelay {
  /** The 99th percentile and the maximum cover the last minute. */
  p99Ms: number;
  maxMs: number;
  totalMs: number;
}

export interface Vitals extends Workload {
  version: string;
  threads: number;
  cores: number;
  /** The machine's load average over one minute. */
  loadAverage: number;
  memory: { totalBytes: number; freeBytes: number };
  /** The delay of the main thread's event loop. A long delay holds up heartbeats. */
  loopDelay: LoopDelay;
}

export const readVitals = defineMethod<Vitals>()('cluster.vitals', nothing);

export interface ClusterEvent {
  timeMs: number;
  level: 'info' | 'warn' | 'error';
  message: string;
  /** The id of the job that is the subject of the message. */
  job?: string;
}

/** The cluster as this member sees it, from its copy of the Raft log and its own gossip. */
export interface ClusterOverview {
  term: number;
  isMaster: boolean;
  /** How many masters this member has seen take over. */
  masterChanges: number;
  /** The Raft entries that this member knows to be committed, and has yet to apply. */
  unappliedEntries: number;
  /** Whether this member has caught up with the Raft log since it started. */
  isCurrent: boolean;
  health: Health;
  /** The size of all users' kept work. */
  keptBytes: number;
  /** Oldest first. */
  jobs: JobHeading[];
  /** Events that concern members, masters and replicas, oldest first. */
  events: ClusterEvent[];
}

export const readOverview = defineMethod<ClusterOverview>()('cluster.overview', nothing);
