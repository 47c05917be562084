// What the routes share in dealing with a request.

import type { FastifyReply } from 'fastify';

export const NO_TOKEN =
  "This needs the cluster's token. `maplejuice token` prints it; send it as `Authorization: Bearer TOKEN`.";

/** Aborts when the answer is sent, or the browser no longer waits for it. */
export function whileWanted(reply: FastifyReply): AbortSignal {
  const controller = new AbortController();
  reply.raw.once('close', () => controller.abort());
  return controller.signal;
}
