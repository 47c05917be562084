// What the conductor of a job is told, and what it asks for.

import type { SdfsMember } from '../../sdfs/index.ts';
import type { AgentStatus, InputFormat, Order, ProbedFile } from '../executor/methods.ts';
import type { JobCommand } from './queue/records.ts';

export type ConductorEvent =
  | { type: 'members'; members: readonly SdfsMember[] }
  /** An agent's answer to the question that was put to it at `askedMs`. */
  | { type: 'status'; node: string; status: AgentStatus; askedMs: number }
  | { type: 'unreachable'; node: string }
  | { type: 'started'; id: string }
  /** The agent is there, and will not take the order. */
  | { type: 'refused'; id: string; message: string; isFinal: boolean }
  | { type: 'probed'; formats: (InputFormat | null)[] }
  /** The last `commit` has been applied. */
  | { type: 'committed' }
  | { type: 'tick' };

export type ConductorEffect =
  | { type: 'start'; node: string; order: Order }
  | { type: 'kill'; node: string; id: string }
  /** It may be lost: an attempt that its agent goes on listing is released again. */
  | { type: 'release'; node: string; id: string; isUsed: boolean }
  /** Any of the nodes can answer. */
  | { type: 'probe'; nodes: string[]; files: ProbedFile[]; encoding: string | undefined }
  /** One at a time, and exactly once. */
  | { type: 'commit'; command: JobCommand }
  | { type: 'log'; level: 'info' | 'warn'; message: string };

export type Emit = (effect: ConductorEffect) => void;
