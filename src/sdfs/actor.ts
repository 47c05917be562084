// Who a change is made for, as the trash and the node log show it. It is the client's own word.

import { hostname, userInfo } from 'node:os';
import { MAX_ACTOR_LENGTH } from './methods.ts';
import type { Cluster } from './transfer/index.ts';

/** A container may run under a user id that has no name. */
function userName(): string {
  try {
    return userInfo().username;
  } catch {
    return `uid ${process.getuid?.()}`;
  }
}

/** A server that acts for others says who they are with `actingAs`. */
export function actorOf(cluster: Cluster & { actor?: string }): string {
  return (cluster.actor ?? `${userName()}@${hostname()}`).slice(0, MAX_ACTOR_LENGTH);
}

export function actingAs(actor: string, cluster: Cluster): Cluster & { actor: string } {
  return {
    actor,
    rpc: cluster.rpc,
    call: (method, request, options) => cluster.call(method, request, options),
  };
}
