// Every timing and limit of the protocol, with what goes wrong if it is set badly.

import { KIB, MIB } from '../base/index.ts';

export const DEFAULT_SETTINGS = {
  /** The longest wait between two steps, and so the precision of every timeout. */
  tickMs: 50,
  /** The time between heartbeats to a voter. A longer pause between two steps counts as only this much. */
  heartbeatMs: 200,
  /** The time between heartbeats to a node without a vote. If it is shorter, an idle leader of 50 nodes is busy. */
  slowHeartbeatMs: 1000,
  /** A voter campaigns after this much silence. If it is shorter, a leader under load is deposed. */
  electionMs: 1400,
  /** A voter that heard its leader this recently refuses candidates. It must be below electionMs - heartbeatMs. */
  stickinessMs: 1000,
  /** How long a pre-candidate waits for each higher-ranked voter that does not answer. */
  silentHigherRankMs: 300,
  /** How long it waits for each that says it will campaign. If it is shorter, a lower rank wins on a loaded machine. */
  contendingHigherRankMs: 1500,
  /** After this much silence a leader counts a follower as lost, and a node without a vote forgets its leader. */
  lostMs: 3000,
  /** The wait before an unanswered batch or piece is sent again. It doubles each time, up to `maxResendMs`. */
  resendMs: 400,
  maxResendMs: 6400,
  /** The time that the owner gets to derive its peers from a new leader's state, before any voter is changed. */
  settleMs: 500,
  /** How long proposals are refused while a successor takes over. */
  transferPauseMs: 2000,
  /** The limit for a whole transfer of leadership, including the time that the successor takes to catch up. */
  transferMs: 10_000,
  /** How long a new commit index waits for another write, to share its fsync. */
  commitSaveMs: 200,

  maxVoters: 7,
  /** Voters are not reduced below this unless asked. */
  minVoters: 3,

  maxCommandBytes: MIB,
  /** The size of the entries in one message, or applied in one step. Escaping as JSON can double it. */
  batchBytes: 512 * KIB,
  /** The UTF-16 units in a piece of a snapshot. Escaping as JSON can make six bytes of each. */
  pieceLength: 256 * KIB,
  /** Proposals are refused while this much waits to be committed, or for the leader's own disk. */
  maxUncommittedBytes: 64 * MIB,
  /** The log is compacted when it outgrows both this and half of the last snapshot. */
  compactionBytes: 4 * MIB,
  /** This much of the log is kept behind a snapshot, so that a follower that is a little late needs no snapshot. */
  retainedBytes: MIB,
  /** These limit the results that are kept for repeated requests. Every replica must use the same two values. */
  maxRememberedRequests: 20_000,
  maxRememberedLength: 8 * MIB,
};

export type Settings = typeof DEFAULT_SETTINGS;
