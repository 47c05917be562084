// The roles of a partition's leader, and the calls that reach each.

import type { Router } from '../../net/index.ts';
import * as methods from '../methods.ts';
import { Coordinator } from './coordinator.ts';
import { Participant } from './participant.ts';
import { Reader } from './reader.ts';
import { Reign, type Realm } from './reign.ts';

export class Leader {
  readonly coordinator: Coordinator;
  readonly participant: Participant;
  readonly reader: Reader;
  readonly #reign: Reign;
  readonly #sweeper: NodeJS.Timeout;

  constructor(realm: Realm) {
    this.#reign = new Reign(realm);
    this.participant = new Participant(this.#reign);
    this.coordinator = new Coordinator(this.#reign);
    this.reader = new Reader(this.#reign, this.participant);
    this.#sweeper = setInterval(() => {
      this.coordinator.sweep();
      this.participant.sweep();
    }, realm.timings.sweepMs);
  }

  resign(): void {
    clearInterval(this.#sweeper);
    this.#reign.end();
  }
}

/** `leader` throws on a replica that does not lead. */
export function routeToLeader(router: Router, leader: () => Leader): void {
  router.handle(methods.coordinate, (order) => leader().coordinator.coordinate(order));
  router.handle(methods.inquire, (request) => leader().coordinator.inquire(request));
  router.handle(methods.prepare, (request) => leader().participant.prepare(request));
  router.handle(methods.finish, (request) => leader().participant.finish(request));
  router.handle(methods.hasNode, ({ id }) => leader().reader.hasNode(BigInt(id)));
  router.handle(methods.hasEdge, (request) => leader().reader.hasEdge(request));
  router.handle(methods.listNeighbors, ({ id }) => leader().reader.listNeighbors(BigInt(id)));
  router.handle(methods.expand, ({ ids }) => leader().reader.expand(ids));
  router.handle(methods.listEdges, (request) => leader().reader.listEdges(request));
}
