// What goes into the pure state machine and what comes out: all that a driver, real or simulated, must know.

import type { Log } from '../base/index.ts';
import type { BodyOf, Entry, Lineage, Message, Snapshot } from './messages.ts';
import type { RaftPeer } from './types.ts';

export interface HardState {
  /** It is missing until the replica founds a group or hears from one. */
  lineage?: Lineage;
  term: number;
  votedFor?: string;
  /** It is false while the log is empty or from another epoch. The replica then has no vote. */
  isFilled: boolean;
  /** The stored value may lag. It lets a restarted node serve stale reads while there is no leader. */
  commitIndex: number;
}

export interface Stored {
  state: HardState;
  snapshot?: Snapshot;
  /** The entries that follow the snapshot. */
  entries: Entry[];
}

export const NOTHING_STORED: Stored = { state: { term: 0, isFilled: false, commitIndex: 0 }, entries: [] };

export type Change =
  /** Replaces every entry from `firstIndex` on. */
  | { type: 'entries'; firstIndex: number; entries: Entry[] }
  /** Piece 0 first discards whatever is stored under that id. */
  | { type: 'piece'; snapshotId: number; number: number; text: string }
  /** Discards the entries that it covers, and the pieces of all other snapshots. */
  | { type: 'snapshot'; snapshot: Snapshot };

/** One transaction. The next is not issued before the `written` event says that this one is fsynced. */
export interface Write {
  state: HardState;
  changes: Change[];
}

/** The caller chooses a `callId`, and gets one outcome for it. */
export type Request =
  | { type: 'propose'; callId: number; json: string; requestId?: string; copies?: number }
  | { type: 'confirm'; callId: number }
  | { type: 'compact'; callId: number }
  | { type: 'transfer'; callId: number; to?: string }
  /** Founds a group if `epoch` is missing, and recovers one otherwise. `nonce` must be unique. */
  | { type: 'begin'; callId: number; epoch?: number; nonce: string; commands: string[] };

export type Event =
  | Request
  | { type: 'message'; from: string; message: Message }
  | { type: 'peers'; peers: RaftPeer[] }
  | { type: 'written' };

export type CallResult = { result: unknown } | { error: Error };
export type Outcome = CallResult & { callId: number };

export interface Envelope {
  to: string;
  message: Message;
}

/** A message to be sent once its text is read from the store, or dropped if the piece is gone. */
export interface PieceEnvelope {
  to: string;
  message: Omit<Message, 'body'> & { body: Omit<BodyOf<'piece'>, 'text'> };
}

export interface Effects {
  messages: Envelope[];
  pieces: PieceEnvelope[];
  write?: Write;
  outcomes: Outcome[];
  logLines: { level: keyof Log; text: string }[];
  /** Step again after this long at the latest, with no events if there are none. */
  wakeAfterMs: number;
}

export function withText({ message }: PieceEnvelope, text: string): Message {
  return { ...message, body: { ...message.body, text } };
}
