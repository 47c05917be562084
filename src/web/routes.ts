// The routes of the dashboard and of monitoring on a node's HTTP port, and which of them need a token.

import { readFileSync } from 'node:fs';
import * as z from 'zod';
import packageJson from '../../package.json' with { type: 'json' };
import { bundledAsset } from '../base/index.ts';
import { identify } from '../client/cluster-methods.ts';
import type { HttpServiceContext } from '../client/connection.ts';
import { HttpError, accessOf, type HttpApp } from '../net/http-app.ts';
import { RpcError } from '../net/method.ts';
import {
  NO_TOKEN_MESSAGE,
  serveDownloads,
  serveFiles,
  serveJobs,
  serveLogSearch,
  viewCluster,
} from './dashboard-routes.ts';
import { serveMetrics } from './metrics.ts';
import { createNodeClient, unlessUnavailable, whyNotReady, type NodeClient } from './node-client.ts';
import type { NodeView } from './views.ts';

const ASSETS = [
  ['/', 'dashboard.html', 'text/html'],
  ['/dashboard.js', 'dashboard.js', 'text/javascript'],
  ['/dashboard.css', 'dashboard.css', 'text/css'],
  ['/dashboard.svg', 'dashboard.svg', 'image/svg+xml'],
] as const;

/** Serves the page's own files, which the build puts beside the bundles. They hold no data, so they need no token. */
function serveAssets(app: HttpApp): void {
  for (const [path, name, type] of ASSETS) {
    const bytes = readFileSync(bundledAsset(name));
    app.get(path, (_request, reply) => reply.type(`${type}; charset=utf-8`).send(bytes));
  }
}

/** Any other error code means that the cluster cannot answer just now, and becomes 503. */
const STATUS_OF_RPC_ERROR = new Map([
  ['bad-name', 400],
  ['bad-pattern', 400],
  ['bad-request', 400],
  ['not-found', 404],
  ['no-such-job', 404],
  ['no-such-task', 404],
]);

function toHttpError(error: unknown): unknown {
  if (error instanceof RpcError)
    return new HttpError(STATUS_OF_RPC_ERROR.get(error.code) ?? 503, error.message);
  if (!(error instanceof z.ZodError)) return error;
  const [issue] = error.issues;
  return new HttpError(400, `The parameter ${issue?.path.join('.')} is wrong. ${issue?.message}.`);
}

function serveProbes(app: HttpApp, node: NodeClient): void {
  app.get('/healthz', async (_request, reply) => {
    const isAlive = await unlessUnavailable(node.callShared(identify, {}));
    return reply.code(isAlive ? 200 : 503).send(isAlive ? 'ok\n' : 'This node does not answer.\n');
  });
  app.get('/readyz', async (_request, reply) => {
    const trouble = await whyNotReady(node);
    return reply.code(trouble ? 503 : 200).send(`${trouble ?? 'ok'}\n`);
  });
}

export function serveWeb(app: HttpApp, host: HttpServiceContext): void {
  const node = createNodeClient(host);
  app.setErrorHandler((error) => {
    throw toHttpError(error);
  });
  serveAssets(app);
  serveProbes(app, node);
  serveDownloads(app, node, host.tokens);
  app.register(async (guarded) => {
    guarded.addHook('onRequest', async (request, reply) => {
      if (accessOf(host.tokens, request.raw)) return;
      reply.header('www-authenticate', 'Bearer realm="maplejuice"');
      throw new HttpError(401, NO_TOKEN_MESSAGE);
    });
    guarded.get('/dashboard/node', async (): Promise<NodeView> => {
      const [{ address }, trouble] = await Promise.all([node.callShared(identify, {}), whyNotReady(node)]);
      return { address, version: packageJson.version, trouble };
    });
    guarded.get('/dashboard/cluster', () => viewCluster(node));
    serveJobs(guarded, node);
    serveFiles(guarded, node);
    serveLogSearch(guarded, node);
    serveMetrics(guarded, node);
  });
}
