// The client port: `POST /api/v1/NAME`, with a JSON body whatever its content type says.

import { Readable } from 'node:stream';
import type { FastifyError, FastifyReply } from 'fastify';
import { formatSize, type Log } from '../../base/index.ts';
import { HttpError, RpcError, createHttpApp, type HttpApp } from '../../net/index.ts';
import { exportEdges } from '../front/edge-export.ts';
import type { Graph } from '../front/graph.ts';
import { MAX_BODY_BYTES, MAX_BULK_BODY_BYTES, MAX_OPEN_REQUESTS } from '../limits.ts';
import { parseBody, type Body } from './bodies.ts';
import { OPERATIONS } from './operations.ts';

const JSON_TYPE = 'application/json; charset=utf-8';
const NAMES = [...Object.keys(OPERATIONS), 'export', 'status'];
const USAGE = `Send POST /api/v1/NAME with a JSON body. The names are ${NAMES.join(', ')}.`;

type Answer = (body: Body, reply: FastifyReply) => Promise<unknown>;

export interface ApiOptions {
  graph: Graph;
  /** Of this server alone. */
  status(): object;
  hostNames: string[];
  log: Log;
}

function toHttpError(error: unknown): unknown {
  if (!(error instanceof RpcError)) return error;
  return new HttpError(error.code === 'disk-full' ? 507 : 503, error.message);
}

export async function createApi({ graph, status, hostNames, log }: ApiOptions): Promise<HttpApp> {
  const app = await createHttpApp({
    bodyLimitBytes: MAX_BULK_BODY_BYTES,
    hostNames,
    notFoundHint: USAGE,
    log,
  });
  // Even a content type that is malformed must not matter.
  app.addHook('onRequest', ({ headers }, _reply, done) => {
    headers['content-type'] = 'application/octet-stream';
    done();
  });
  app.addContentTypeParser('application/octet-stream', { parseAs: 'buffer' }, (_request, bytes, done) =>
    done(null, bytes),
  );

  let openCount = 0;
  const post = (name: string, answer: Answer): void => {
    const limitBytes = name === 'import' ? MAX_BULK_BODY_BYTES : MAX_BODY_BYTES;
    const tooLarge = (): HttpError =>
      new HttpError(413, `A request for ${name} may be ${formatSize(limitBytes)} at most.`);
    // The port's own limit is the largest of all, so its message would name the wrong one.
    const errorHandler = (error: FastifyError): never => {
      throw error.statusCode === 413 ? tooLarge() : error;
    };
    app.post(`/api/v1/${name}`, { errorHandler }, async (request, reply) => {
      const bytes = request.body as Buffer | undefined;
      if (bytes && bytes.length > limitBytes) throw tooLarge();
      if (openCount >= MAX_OPEN_REQUESTS)
        throw new HttpError(503, `This server has ${openCount} requests under way. Try again in a moment.`);
      openCount++;
      try {
        return await answer(parseBody(bytes), reply);
      } catch (error) {
        throw toHttpError(error);
      } finally {
        openCount--;
      }
    });
  };

  for (const [name, operation] of Object.entries(OPERATIONS)) {
    post(name, async (body, reply) => {
      const fields = await operation(graph, body, () => !reply.raw.destroyed);
      if (fields === undefined) reply.code(204);
      else reply.type(JSON_TYPE);
      return fields === undefined ? null : `{${fields}}`;
    });
  }
  // A failure after the first line breaks the connection, so that no client takes a part for the whole.
  post('export', async ({ isolated = false, salvage = false }, reply) => {
    if (typeof isolated !== 'boolean') throw new HttpError(400, 'isolated must be true or false.');
    if (typeof salvage !== 'boolean') throw new HttpError(400, 'salvage must be true or false.');
    const lines = await exportEdges(graph.links, { withIsolated: isolated, isSalvage: salvage });
    reply.type('text/plain; charset=utf-8');
    return Readable.from(lines, { objectMode: false });
  });
  app.route({ method: ['GET', 'POST'], url: '/api/v1/status', handler: () => status() });
  return app;
}
