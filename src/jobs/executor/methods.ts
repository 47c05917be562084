// What the master asks of each node's agent, which runs attempts. The agent never calls the master: the master
// watches it, so a new master simply starts watching. An agent drops a job's attempts and kept runs by itself,
// once its own copy of the log says that the job is over. Every method is safe to repeat.

import { z } from 'zod';
import { defineMethod } from '../../net/index.ts';
import type { Holder } from '../../sdfs/index.ts';
import type { Counters, Heartbeat, InputFile, Task, TaskFailure, TaskResult } from '../../workers/index.ts';

/**
 * How long an attempt, or a probe, waits for input whose holders are all down. A cluster that restarts has a master
 * before it has all its nodes, and without this a task would use up its attempts in an instant.
 */
export const HOLDER_PATIENCE_MS = 60_000;

const id = z.string().regex(/^\w[\w.-]{0,127}$/);

/** Grows with each election. An agent refuses one that is lower than the highest it has seen, with `deposed`. */
const reign = z.number();

const ticket = z.object({
  /** Never used twice in a cluster, and fit to be a file's name. */
  id,
  job: id,
  task: id,
  /** Counted from 1 within the task. */
  number: z.int().min(1),
  /** The master's own, which the agent only gives back. */
  revision: z.int().min(0),
});

export type Ticket = z.infer<typeof ticket>;

/** Where a task's kept runs are. */
export interface Keeper extends Holder {
  attemptId: string;
}

/** Stored output avoids these nodes if it can, so that one slow node does not set the pace of all the others. */
export interface Storing {
  slowNodeIds: string[];
}

export interface Order {
  ticket: Ticket;
  /** Its paths are locators, and its `shippedFolder` is empty. The agent may lower its `memoryBytes`. */
  task: Task;
  shipment?: { fileId: string; digest: string };
  /** By task id, for every kept locator in the task. */
  keepers: Record<string, Keeper>;
  /** Whether the output stays on this node's disk, or goes into SDFS as objects. */
  output: 'kept' | 'stored';
  storing?: Storing;
  /** No other node's disk has had room for the task. If this one has none either, the trash makes way. */
  isLastResort?: boolean;
  /** Set when the pieces are of users' files. The agent finds the format of each that starts at byte 0. */
  sniff?: { encoding?: string };
}

export interface Succeeded {
  state: 'succeeded';
  /** Its paths are locators. Lines of no bytes need no object, and their locator is never read. */
  result: TaskResult;
  counters: Counters;
  /** Of kept output: equal for equal bytes. */
  checksum?: string;
  /** The open upload that owns the stored output. The agent renews it until the attempt is released. */
  uploadId?: string;
  /** Of a maple task's input. */
  localBytes: number;
  remoteBytes: number;
}

export type AgentOutcome =
  | Succeeded
  /** `log` is the last few thousand characters of the attempt's log. */
  | { state: 'failed'; failure: TaskFailure; log: string }
  /** A kept run could not be fetched. It uses no attempt: the master has the run made again. */
  | { state: 'input-lost'; locator: string; message: string };

export interface AttemptStatus {
  ticket: Ticket;
  /** Since it last read, wrote or logged. Waiting for a thread, fetching and storing count as activity. */
  silentMs: number;
  heartbeat?: Heartbeat;
  hasEnded: boolean;
  /** Left out if an answer up to `since` has carried it. */
  outcome?: AgentOutcome;
}

export interface AgentStatus {
  /** Pass it as the next `since`. One from before the agent restarted counts as none. */
  cursor: string;
  threads: number;
  /** The buffer budget of all threads together. */
  memoryBytes: number;
  /** Every attempt that has been started and not released. */
  attempts: AttemptStatus[];
}

/** Answers at once without `since`, or when there is an outcome after it, and otherwise after `waitMs`. */
export const watchAgent = defineMethod<AgentStatus>()(
  'agent.watch',
  z.object({ reign, since: z.string().optional(), waitMs: z.int().min(0).max(10_000) }),
);

/** Answers at once. Attempts beyond the node's threads wait their turn. */
export const startAttempt = defineMethod<null>()(
  'agent.start',
  z.object({ reign, order: z.custom<Order>((order) => ticket.safeParse((order as Order).ticket).success) }),
);

/** The attempt then ends with an outcome, as any other does. */
export const killAttempt = defineMethod<null>()('agent.kill', z.object({ reign, id }));

/** Kills it if it runs, and no longer lists it. Only if it `isUsed` do its kept runs stay. Its log stays. */
export const releaseAttempt = defineMethod<null>()(
  'agent.release',
  z.object({ reign, id, isUsed: z.boolean() }),
);

export type InputFormat = Omit<InputFile, 'name' | 'path' | 'sizeBytes'>;

const probedFile = z.object({ fileId: z.string(), name: z.string() });
export type ProbedFile = z.infer<typeof probedFile>;

/** `formatOf` each file's first bytes, in order. A file that is refused or unreadable gives null. */
export const probeInputs = defineMethod<(InputFormat | null)[]>()(
  'agent.probe',
  z.object({ files: z.array(probedFile).max(1000), encoding: z.string().optional() }),
);

/** The end of an attempt's log, also while it runs. Null if the node no longer has it. */
export const readAttemptLog = defineMethod<string | null>()('agent.read-log', z.object({ job: id, id }));
