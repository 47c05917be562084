// Every timing and limit of the protocol, with what goes wrong if it is set badly.

import { KIB, MIB } from '../base/index.ts';

export const DEFAULT_SETTINGS = {
  /** How often time is looked at. */
  tickMs: 50,
  /** Between heartbeats to a voter. No longer pause between two steps counts as time, either. */
  heartbeatMs: 200,
  /** Between heartbeats to a node without a vote. Shorter, and an idle leader of 50 nodes is busy. */
  slowHeartbeatMs: 1000,
  /** Silence after which a voter stands. Shorter, and a loaded leader is deposed. */
  electionMs: 1400,
  /** A voter that heard its leader this recently helps no rival. Must be below electionMs - heartbeatMs. */
  stickinessMs: 1000,
  /** How long a would-be candidate waits for each higher-ranked voter that does not answer. */
  silentHigherRankMs: 300,
  /** And for each that says it will stand. Shorter, and a lower rank wins on a loaded machine. */
  contendingHigherRankMs: 1500,
  /** Silence after which a leader counts a follower as lost, and a node without a vote its leader. */
  lostMs: 3000,
  /** Before the first repeat of an unanswered batch or piece. The wait doubles up to `maxResendMs`. */
  resendMs: 400,
  maxResendMs: 6400,
  /** Time for the owner to derive its peers from a new leader's state, before voters are changed. */
  settleMs: 500,
  /** How long proposals are refused while a successor takes over. */
  transferPauseMs: 2000,
  /** For a whole handover, including the successor's catching up. */
  transferMs: 10_000,
  /** How long a new commit index waits for another write, to share its fsync. */
  commitSaveMs: 200,

  maxVoters: 7,
  /** Voters are not reduced below this unless asked. */
  minVoters: 3,

  maxCommandBytes: MIB,
  /** Entries in one message, or applied in one step. Escaping as JSON can double it. */
  batchBytes: 512 * KIB,
  /** UTF-16 units in a piece of a snapshot. Escaping as JSON can make six bytes of each. */
  pieceLength: 256 * KIB,
  /** Proposals are refused while this much waits to be committed, or for the leader's own disk. */
  maxUncommittedBytes: 64 * MIB,
  /** The log is compacted when it outgrows both this and half of the last snapshot. */
  compactionBytes: 4 * MIB,
  /** Kept behind a snapshot, so that a follower that is a little late needs none. */
  retainedBytes: MIB,
  /** Results kept for repeated requests. Every replica must use the same two values. */
  maxRememberedRequests: 20_000,
  maxRememberedLength: 8 * MIB,
};

export type Settings = typeof DEFAULT_SETTINGS;
