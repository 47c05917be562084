// What the conductor of a job is told, and what it asks for.

import type { SdfsMember } from '../../sdfs/index.ts';
import type { ExecutorStatus, InputFormat, TaskAssignment, ProbedFile } from '../executor/methods.ts';
import type { JobCommand } from './queue/records.ts';

export type ConductorEvent =
  | { type: 'members'; members: readonly SdfsMember[] }
  /** An executor's answer to the question that was put to it at `askedMs`. */
  | { type: 'status'; node: string; status: ExecutorStatus; askedMs: number }
  | { type: 'unreachable'; node: string }
  | { type: 'started'; id: string }
  /** The executor is there, and will not take the order. */
  | { type: 'refused'; id: string; message: string; isFinal: boolean }
  | { type: 'probed'; formats: (InputFormat | null)[] }
  /** The last `commit` has been applied. */
  | { type: 'committed' }
  | { type: 'tick' };

export type ConductorEffect =
  | { type: 'start'; node: string; order: TaskAssignment }
  | { type: 'kill'; node: string; id: string }
  /** It may be lost: an attempt that its executor goes on listing is released again. */
  | { type: 'release'; node: string; id: string; isUsed: boolean }
  /** Any of the nodes can answer. */
  | { type: 'probe'; nodes: string[]; files: ProbedFile[]; encoding: string | undefined }
  /** One at a time, and exactly once. */
  | { type: 'commit'; command: JobCommand }
  | { type: 'log'; level: 'info' | 'warn'; message: string };

export type Emit = (effect: ConductorEffect) => void;
