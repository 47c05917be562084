// Every timing of the protocol, each with what goes wrong if it is set badly.

/** Three members can die side by side, and each still has a live watcher. */
export const NEIGHBOURS = 3;

/** Shorter costs idle CPU. Longer leaves less of the silence below for probes. */
export const HEARTBEAT_MS = 500;

/** A watcher starts to probe. Too near `HEARTBEAT_MS`, and mere jitter sets off probes. */
export const OVERDUE_MS = 700;

/** A watcher suspects. Too near `OVERDUE_MS`, and a few lost datagrams alarm the whole cluster. */
export const SILENCE_MS = 1200;

/** The pace of probes and gossip. An idle node has no rounds. */
export const ROUND_MS = 100;

/** Members asked, each round, to probe an overdue one. With none, one bad link means endless suspicion. */
export const RELAYS = 2;

/** Members that hear the news each round. Fewer spreads it more slowly. */
export const FANOUT = 3;

/** Members greeted at a start. The rest hear by gossip. */
export const GREETINGS = 8;

/** Up to this size the timings are fixed. Above it they stretch. */
const BASE_MEMBERS = 50;

/** A suspect's time to refute. The refutation travels by gossip, so the time grows as gossip's does. */
export function suspicionTimeoutMs(members: number): number {
  return 1300 * Math.max(1, Math.log(members) / Math.log(BASE_MEMBERS));
}

/** The share of members that probe a suspect in a round. If all did, a slow member would drown. */
export function probingShare(members: number): number {
  return Math.min(1, 10 / members);
}

/** The rounds in which a member repeats one piece of news. Too few, and some members miss it. */
export function gossipRounds(members: number): number {
  return Math.ceil(Math.log2(members + 1));
}

/** Between comparisons of member lists. A list grows with the cluster, so this keeps their cost flat. */
export function exchangeIntervalMs(members: number): number {
  return 1000 * Math.ceil(members / BASE_MEMBERS);
}

/** Two nodes with one id would otherwise take it from each other, and fill every log, without pause. */
export const RECLAIM_PAUSE_MS = 10_000;
