// The other replicas of this partition: who each is, whether it answers, and the log's messages to it.

import type { Log } from '../../base/index.ts';
import type { Message, RaftPeer } from '../../raft/index.ts';
import { isRpcError } from '../../net/index.ts';
import { deliver, greet, type Greeting } from '../methods.ts';
import type { Channel } from '../peers/channel.ts';
import { replicaNumberOf } from './data-folder.ts';

type Line = Pick<Channel, 'call' | 'notify'>;

interface Sibling {
  number: number;
  channel: Line;
  /** The latest since this server started. */
  greeting?: Greeting;
  /** Unknown until it has been asked. */
  isLive?: boolean;
  isAsked: boolean;
}

export class Siblings {
  readonly #siblings: Sibling[];
  readonly #log: Log;

  /** The channels are by replica number, and carry nothing else, so that no large answer delays a heartbeat. */
  constructor(channels: Map<number, Line>, log: Log) {
    this.#siblings = [...channels].map(([number, channel]) => ({ number, channel, isAsked: false }));
    this.#log = log;
  }

  /** A replica that is away may hold the partition's data, so a new log begins only when all say that they have none. */
  get areAllNew(): boolean {
    return this.#siblings.every(({ isLive, greeting }) => isLive && greeting?.hasLog === false);
  }

  /** A replica that has come back with an empty folder has a new id, and its old one is left out. */
  peers(own: Greeting, voters: string[]): RaftPeer[] {
    const peerOf = (id: string, isLive: boolean, mayLead: boolean): RaftPeer => ({
      id,
      rank: -replicaNumberOf(id),
      isLive,
      mayVote: true,
      mayLead,
    });
    const others = this.#siblings.flatMap(({ number, greeting, isLive = true }) => {
      const ids = greeting ? [greeting.id] : voters.filter((id) => replicaNumberOf(id) === number);
      return ids.map((id) => peerOf(id, isLive, greeting?.hasRoom ?? true));
    });
    return [peerOf(own.id, true, own.hasRoom), ...others];
  }

  send(from: string, to: string, message: Message): void {
    const sibling = this.#siblings.find(({ number }) => number === replicaNumberOf(to));
    sibling?.channel.notify(deliver, { from, to, message });
  }

  poll(): void {
    for (const sibling of this.#siblings) if (!sibling.isAsked) void this.#ask(sibling);
  }

  async #ask(sibling: Sibling): Promise<void> {
    sibling.isAsked = true;
    try {
      sibling.greeting = await sibling.channel.call(greet, {});
      if (!sibling.isLive) this.#log.info(`Replica ${sibling.number} answers.`);
      sibling.isLive = true;
    } catch (error) {
      const cause = error instanceof Error ? error.message : String(error);
      const level = isRpcError(error, 'unreachable') && sibling.isLive === undefined ? 'info' : 'warn';
      if (sibling.isLive !== false) this.#log[level](`Replica ${sibling.number} is away. ${cause}`);
      sibling.isLive = false;
    }
    sibling.isAsked = false;
  }
}
