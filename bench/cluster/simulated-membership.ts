// The membership figures that come from simulation. They depend on the seeds alone, not on the machine.

import { encode } from '../../src/membership/messages.ts';
import { SimulatedGossip } from './simulated-gossip.ts';

const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;
/** Long enough for the greetings of a start to pass. */
const WARM_UP_MS = 2000;
const IDLE_MS = 4000;
const AFTERMATH_MS = 6000;

export interface FalseFailures {
  loss: number;
  simulatedHours: number;
  /** Times that a running member was failed. Several nodes that fail it together count once. */
  falseFailures: number;
  falseFailuresPerHour: number;
  /** Times that a running member was suspected, counted in the same way. */
  falseSuspicionsPerHour: number;
  /** Whether every run came back to all members alive everywhere, with the loss going on. */
  hasHealed: boolean;
}

export interface GossipScale {
  nodes: number;
  /** From the first node that suspects a killed member until the last one does. The mean over the seeds. */
  spreadMs: number;
  /** From the kill until the last survivor has failed the member. The mean over the seeds. */
  detectionMs: number;
  /** What one node sends while nothing happens. Bytes are those of messages, before sealing. */
  heartbeatsPerSecond: number;
  datagramsPerSecond: number;
  bytesPerSecond: number;
}

function seedsUpTo(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index + 1);
}

function countOf(state: string, { changes }: SimulatedGossip): number {
  const claims = changes.map(({ claim }) => claim).filter((claim) => claim.state === state);
  return new Set(claims.map(({ id, incarnation }) => `${id} ${incarnation}`)).size;
}

export function measureFalseFailures({
  losses = [0.03, 0.1, 0.3],
  nodes = 10,
  seeds = 20,
  minutes = 10,
} = {}): FalseFailures[] {
  const simulatedHours = (seeds * minutes * MINUTE_MS) / HOUR_MS;
  return losses.map((loss) => {
    let falseFailures = 0;
    let falseSuspicions = 0;
    let hasHealed = true;
    for (const seed of seedsUpTo(seeds)) {
      const cluster = new SimulatedGossip(nodes, seed, loss);
      cluster.run(minutes * MINUTE_MS);
      falseFailures += countOf('failed', cluster);
      falseSuspicions += countOf('suspect', cluster);
      hasHealed &&= cluster.runUntil(() => cluster.isSettled(), MINUTE_MS) < Infinity;
    }
    return {
      loss,
      simulatedHours,
      falseFailures,
      falseFailuresPerHour: falseFailures / simulatedHours,
      falseSuspicionsPerHour: falseSuspicions / simulatedHours,
      hasHealed,
    };
  });
}

function measureIdleTraffic(cluster: SimulatedGossip): {
  heartbeats: number;
  datagrams: number;
  bytes: number;
} {
  const traffic = { heartbeats: 0, datagrams: 0, bytes: 0 };
  cluster.onEffect = (effect): void => {
    if (effect.kind !== 'send') return;
    if (effect.message.body.kind === 'heartbeat') traffic.heartbeats++;
    traffic.datagrams++;
    traffic.bytes += encode(effect.message).length;
  };
  cluster.run(IDLE_MS);
  cluster.onEffect = (): void => {};
  return traffic;
}

function measureOneDeath(nodes: number, seed: number): GossipScale {
  const cluster = new SimulatedGossip(nodes, seed);
  cluster.run(WARM_UP_MS);
  const { heartbeats, datagrams, bytes } = measureIdleTraffic(cluster);
  const victim = cluster.identities[seed % nodes]!;
  const killedAtMs = cluster.clock.nowMs;
  cluster.kill(victim);
  cluster.run(AFTERMATH_MS);
  const timesOf = (state: string): number[] => {
    const seen = cluster.changes.filter(({ claim }) => claim.id === victim.id && claim.state === state);
    if (seen.length !== nodes - 1) throw new Error(`With seed ${seed}, ${seen.length} nodes saw "${state}".`);
    return seen.map(({ atMs }) => atMs);
  };
  const nodeSeconds = (nodes * IDLE_MS) / 1000;
  return {
    nodes,
    spreadMs: timesOf('suspect').at(-1)! - timesOf('suspect')[0]!,
    detectionMs: timesOf('failed').at(-1)! - killedAtMs,
    heartbeatsPerSecond: heartbeats / nodeSeconds,
    datagramsPerSecond: datagrams / nodeSeconds,
    bytesPerSecond: bytes / nodeSeconds,
  };
}

export function measureGossipScale({ sizes = [10, 100, 1000], seeds = 5 } = {}): GossipScale[] {
  return sizes.map((nodes) => {
    const runs = seedsUpTo(seeds).map((seed) => measureOneDeath(nodes, seed));
    const mean = (key: keyof GossipScale): number => runs.reduce((sum, run) => sum + run[key], 0) / seeds;
    return {
      nodes,
      spreadMs: mean('spreadMs'),
      detectionMs: mean('detectionMs'),
      heartbeatsPerSecond: mean('heartbeatsPerSecond'),
      datagramsPerSecond: mean('datagramsPerSecond'),
      bytesPerSecond: mean('bytesPerSecond'),
    };
  });
}
