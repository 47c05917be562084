// One simulated node: the production Raft core and database, with a disk that takes time, under a small state machine.

import { Applier } from '../../../src/raft/applier.ts';
import { Consensus } from '../../../src/raft/consensus.ts';
import { LogDatabase } from '../../../src/raft/database.ts';
import {
  withText,
  type CallResult,
  type Event,
  type Request,
  type Write,
} from '../../../src/raft/protocol.ts';
import type { Settings } from '../../../src/raft/settings.ts';
import type { RaftPeer } from '../../../src/raft/types.ts';
import type { World } from './world.ts';

export interface Member {
  id: string;
  rank: number;
  mayVote: boolean;
  mayLead: boolean;
}

export type Command = { item: string } | { members: Member[] };

/** The state machine is a list of items, and the members, as a real node keeps them in its Raft log. */
export class Ledger {
  items: string[] = [];
  members: Member[] = [];
  epochs: number[] = [];

  /** An item's result is its position. */
  apply(command: Command, { epoch }: { epoch: number }) {
    if (this.epochs.at(-1) !== epoch) this.epochs.push(epoch);
    if ('item' in command) return this.items.push(command.item) - 1;
    this.members = command.members;
    return undefined;
  }

  snapshot() {
    return [JSON.stringify([this.members, this.epochs]), ...this.items];
  }

  startRestore() {
    const chunks: string[] = [];
    return {
      add: (chunk: string) => void chunks.push(chunk),
      finish: () => {
        [this.members, this.epochs] = JSON.parse(chunks[0]);
        this.items = chunks.slice(1);
      },
    };
  }
}

/** Starts the Raft core from a database, as the driver does. */
export function boot(selfId: string, disk: LogDatabase, settings: Settings, random: () => number) {
  const ledger = new Ledger();
  const stored = disk.load();
  const applier = new Applier(ledger, settings);
  if (stored.snapshot) {
    const { id, pieceCount } = stored.snapshot;
    const restoration = applier.startRestore();
    for (let number = 0; number < pieceCount; number++) restoration.add(disk.readPiece(id, number)!);
    restoration.finish(stored.snapshot);
  }
  const consensus = new Consensus({ selfId, stored, applier, settings, random, nameOf: (id) => id });
  while (consensus.applyCommitted());
  return { consensus, ledger };
}

type WithoutCallId<R> = R extends Request ? Omit<R, 'callId'> : never;

export class SimulatedNode {
  readonly id: string;
  readonly lines: string[] = [];
  /** Nodes on different sides cannot reach each other. */
  side = 0;
  isUp = false;
  peers: RaftPeer[] = [];
  readonly #world: World;
  readonly #disk = new LogDatabase(':memory:');
  /** What a restart would find. */
  stored = this.#disk.load();
  #process!: ReturnType<typeof boot>;
  #inbox: Event[] = [];
  #callbacks = new Map<number, (callResult: CallResult) => void>();
  #lastCallId = 0;
  #unsynced: Write | undefined;
  #stalledUntilMs = 0;
  #wakeAtMs = Infinity;
  #toldMembers: Member[] | undefined;
  #unreachableSinceMs = new Map<string, number>();

  constructor(world: World, id: string) {
    this.#world = world;
    this.id = id;
    this.start();
  }

  get ledger() {
    return this.#process.ledger;
  }

  get status() {
    return this.#process.consensus.status();
  }

  start() {
    if (this.isUp) return;
    this.isUp = true;
    this.#process = boot(this.id, this.#disk, this.#world.settings, () => this.#world.random.fraction());
    this.peers = [];
    this.#wakeAtMs = Infinity;
    this.#wake(0);
  }

  /** A write that was under way may or may not have reached the disk. */
  crash() {
    if (this.#unsynced && this.#world.random.chance(0.3)) this.#writeToDisk(this.#unsynced);
    this.#unsynced = undefined;
    this.isUp = false;
    this.#inbox = [];
    this.#callbacks.clear();
  }

  stall(durationMs: number) {
    this.#stalledUntilMs = this.#world.clock.nowMs + durationMs;
  }

  request(request: WithoutCallId<Request>, callback: (callResult: CallResult) => void = () => {}) {
    const callId = ++this.#lastCallId;
    this.#callbacks.set(callId, callback);
    this.deliver({ ...request, callId });
  }

  deliver(event: Event) {
    if (!this.isUp) return;
    this.#inbox.push(event);
    this.#wake(0);
  }

  #wake(afterMs: number) {
    const atMs = this.#world.clock.nowMs + afterMs;
    if (atMs >= this.#wakeAtMs) return;
    this.#wakeAtMs = atMs;
    this.#world.clock.after(afterMs, () => {
      if (!this.isUp || this.#wakeAtMs !== atMs) return;
      this.#wakeAtMs = Infinity;
      if (atMs < this.#stalledUntilMs) this.#wake(this.#stalledUntilMs - atMs);
      else this.#step();
    });
  }

  #step() {
    const world = this.#world;
    const effects = this.#process.consensus.step(this.#inbox.splice(0), world.clock.nowMs);
    this.lines.push(...effects.logLines.map(({ text }) => text));
    if (effects.write) this.#write(effects.write);
    for (const { to, message } of effects.messages) world.send(this, to, message);
    for (const piece of effects.pieces) {
      const text = this.#disk.readPiece(piece.message.body.snapshot.id, piece.message.body.number);
      if (text !== undefined) world.send(this, piece.to, withText(piece, text));
    }
    for (const outcome of effects.outcomes) {
      this.#callbacks.get(outcome.callId)!(outcome);
      this.#callbacks.delete(outcome.callId);
    }
    this.#updatePeers();
    this.#wake(effects.wakeAfterMs);
  }

  #write(write: Write) {
    this.#unsynced = write;
    this.#world.clock.after(this.#world.random.between(...this.#world.fsyncMs), () => {
      if (this.#unsynced !== write) return;
      this.#unsynced = undefined;
      this.#writeToDisk(write);
      this.deliver({ type: 'written' });
    });
  }

  #writeToDisk(write: Write) {
    this.#disk.write(write);
    this.stored = write.changes.length > 0 ? this.#disk.load() : { ...this.stored, state: write.state };
    this.#world.invariants.checkDisk(this.stored);
  }

  /** The list comes from the applied log, and deaths from a failure detector that lags. */
  #updatePeers() {
    const { nowMs } = this.#world.clock;
    const since = this.#unreachableSinceMs;
    const { members } = this.ledger;
    const liveness = members.map((member) => {
      if (this.#world.canReach(this, member.id)) since.delete(member.id);
      else if (!since.has(member.id)) since.set(member.id, nowMs);
      return nowMs - (since.get(member.id) ?? Infinity) < this.#world.detectionMs;
    });
    const isSame =
      members === this.#toldMembers && liveness.every((isLive, at) => isLive === this.peers[at].isLive);
    if (isSame) return;
    this.#toldMembers = members;
    this.peers = members.map((member, at) => ({ ...member, isLive: liveness[at] }));
    this.deliver({ type: 'peers', peers: this.peers });
  }
}
