// The latest things that a member has seen happen to the members, the mastership and the replicas.

import { formatCount } from '../base/index.ts';
import type { ClusterEvent } from '../client/index.ts';
import type { Health } from '../sdfs/index.ts';
import type { ClusterMember } from './member-view.ts';
import type { Seat } from './seat.ts';

const MAX_EVENTS = 100;
const HEALTH_INTERVAL_MS = 1000;

type News = [level: ClusterEvent['level'], message: string];

const ENTERED: Record<ClusterMember['state'], News> = {
  alive: ['info', 'is alive again'],
  suspect: ['warn', 'has fallen silent'],
  failed: ['error', 'has failed'],
  left: ['info', 'has left'],
};

function newsOf({ missing, underReplicated }: Health): News {
  if (missing > 0) return ['error', `No live node holds ${formatCount(missing, 'block')}.`];
  if (underReplicated > 0) return ['warn', `Too few nodes hold ${formatCount(underReplicated, 'block')}.`];
  return ['info', 'Every block has its replicas again.'];
}

export class Chronicle {
  readonly events: ClusterEvent[] = [];
  masterChanges = 0;
  readonly #seat: Seat;
  #members: readonly ClusterMember[] = [];
  #masterId: string | undefined;
  #healthLevel: ClusterEvent['level'] = 'info';
  #membersAtHealthCheck: readonly ClusterMember[] = [];

  constructor(seat: Seat, health: () => Health) {
    this.#seat = seat;
    seat.onChange(() => {
      this.#followMembers();
      this.#followMaster();
    });
    seat.every(HEALTH_INTERVAL_MS, () => this.#followHealth(health));
  }

  #add([level, message]: News, timeMs = Date.now()): void {
    if (this.events.push({ timeMs, level, message }) > MAX_EVENTS) this.events.shift();
  }

  #followMembers(): void {
    const members = this.#seat.view.members();
    if (members === this.#members) return;
    const before = new Map(this.#members.map((member) => [member.id, member]));
    this.#members = members;
    for (const { id, address, state, joinedMs } of members) {
      const former = before.get(id);
      before.delete(id);
      if (!former) this.#add(['info', `${address} has joined.`], joinedMs);
      const [level, change] = ENTERED[state];
      if (state !== (former?.state ?? 'alive')) this.#add([level, `${address} ${change}.`]);
    }
    for (const { address } of before.values()) this.#add(['info', `${address} is a member no more.`]);
  }

  #followMaster(): void {
    const { master } = this.#seat;
    if (master?.id === this.#masterId) return;
    this.#masterId = master?.id;
    if (master) this.masterChanges++;
    this.#add(master ? ['info', `${master.address} is the master.`] : ['warn', 'The cluster has no master.']);
  }

  /** Counting takes a walk over the blocks' groups, so it is done only when the answer may have changed. */
  #followHealth(health: () => Health): void {
    if (this.#healthLevel === 'info' && this.#members === this.#membersAtHealthCheck) return;
    this.#membersAtHealthCheck = this.#members;
    const news = newsOf(health());
    if (news[0] !== this.#healthLevel) this.#add(news);
    [this.#healthLevel] = news;
  }
}
