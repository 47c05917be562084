// Puts the services on the node's HTTP port. They reach the cluster as clients of their own node.

import type { RequestListener } from 'node:http';
import { KIB, type Log } from '../base/index.ts';
import type { HttpServiceContext } from '../client/connection.ts';
import { serveWebHdfs } from '../interop/webhdfs/routes.ts';
import { isLoopback } from '../net/address.ts';
import { createHttpApp, httpTokens, type HttpApp } from '../net/http-app.ts';
import { RpcClient } from '../net/rpc-client.ts';
import { clusterThrough } from '../sdfs/transfer/transfer.ts';
import { serveWeb } from '../web/routes.ts';
import type { HttpSettings } from './http-thread.ts';

/**
 * A parsed body is held in memory before any token is checked. Only a download's form has one, as uploads are
 * streamed.
 */
const MAX_PARSED_BODY_BYTES = 8 * KIB;

/** Each gets a scope of its own, for its hooks, body parsers and error handler. */
const SERVICES: ((scope: HttpApp, host: HttpServiceContext) => void | Promise<void>)[] = [
  serveWeb,
  serveWebHdfs,
];

export async function routeRequests(settings: HttpSettings, log: Log): Promise<RequestListener> {
  const keys = { tls: Buffer.from(settings.tlsKey) };
  const address = settings.localAddress;
  const cluster = clusterThrough(new RpcClient(keys), { address });
  const host: HttpServiceContext = { cluster, address, tokens: httpTokens(keys), log };
  // Beyond loopback any host name is accepted, because this node cannot know all the names that others use for it.
  // DNS rebinding gains nothing there, as no browser adds a token by itself.
  const hostNames = isLoopback(settings.host) ? [] : 'any';
  const app = await createHttpApp({ hostNames, bodyLimitBytes: MAX_PARSED_BODY_BYTES, log });
  for (const serve of SERVICES) app.register(async (scope) => serve(scope, host));
  await app.ready();
  return (request, response) => app.routing(request, response);
}
