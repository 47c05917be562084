// The graph's HTTP API: `POST /api/v1/NAME`, with a JSON body whatever its content type says. This file reads the
// bodies, defines each operation, and then serves them. Ids are read and written as text, because a double cannot
// hold those above 2^53.

import { Readable } from 'node:stream';
import type { FastifyError, FastifyReply } from 'fastify';
import { formatSize, quote, type Log } from '../base/index.ts';
import { HttpError, createHttpApp, type HttpApp } from '../net/http-app.ts';
import { RpcError } from '../net/method.ts';
import type { Outcome } from './changes.ts';
import { distanceBetween, exportEdges, type Graph } from './graph.ts';
import { ID_RULE, parseId } from './ids.ts';
import { MAX_BODY_BYTES, MAX_BULK_BODY_BYTES, MAX_OPEN_REQUESTS } from './limits.ts';

type Body = Record<string, unknown>;

/** Finds every number, and some strings. A body with none needs no reviver, which is several times slower. */
const MAY_HAVE_NUMBER = /[:,[]\s*[-\d]/;

function keepDigits(_key: string, value: unknown, context?: { source: string }): unknown {
  return typeof value === 'number' ? context?.source : value;
}

/** Numbers come back as the text that was sent. An empty body is an empty object. */
export function parseBody(bytes: Buffer | undefined): Body {
  const text = bytes?.toString().trim() || '{}';
  let body: unknown;
  try {
    body = JSON.parse(text, MAY_HAVE_NUMBER.test(text) ? keepDigits : undefined);
  } catch {
    throw new HttpError(400, `The body is not JSON: ${quote(text)}. Send an object such as {"node_id": 1}.`);
  }
  if (typeof body === 'object' && body !== null && !Array.isArray(body)) return body as Body;
  throw new HttpError(400, 'The body must be a JSON object, such as {"node_id": 1}.');
}

function badId(name: string, value: unknown): HttpError {
  if (value === undefined) return new HttpError(400, `${name} is missing from the body.`);
  const given = typeof value === 'string' ? `, not ${quote(value)}` : '';
  return new HttpError(400, `${name} must be ${ID_RULE}${given}.`);
}

function toId(value: unknown): bigint | undefined {
  return typeof value === 'string' ? parseId(value) : undefined;
}

function readId(body: Body, name: string): bigint {
  const id = toId(body[name]);
  if (id === undefined) throw badId(name, body[name]);
  return id;
}

/** Returns two ids for each element of `edges`. */
function readPairs({ edges }: Body): BigUint64Array {
  if (!Array.isArray(edges))
    throw new HttpError(400, 'edges must be a list of pairs, such as [[1, 2], [2, 3]].');
  const pairs = new BigUint64Array(2 * edges.length);
  edges.forEach((edge: unknown, index) => {
    if (!Array.isArray(edge) || edge.length !== 2)
      throw new HttpError(400, `edges[${index}] is not a pair of ids.`);
    for (let end = 0; end < 2; end++) {
      const id = toId(edge[end]);
      if (id === undefined) throw badId(`edges[${index}][${end}]`, edge[end]);
      pairs[2 * index + end] = id;
    }
  });
  return pairs;
}

/** The members of the object in a 200 response, as JSON. Undefined stands for a 204. */
type Fields = string | undefined;

/** `isWanted` turns false when the client has gone. */
type Operation = (graph: Graph, body: Body, isWanted: () => boolean) => Promise<Fields>;

function noNode(id: bigint | string): HttpError {
  return new HttpError(400, `There is no node ${id}.`);
}

function noEdge(): HttpError {
  return new HttpError(400, 'There is no such edge.');
}

function fieldsOf(outcome: Outcome): Fields {
  if (outcome.kind === 'no-node') throw noNode(outcome.id);
  if (outcome.kind === 'no-edge') throw noEdge();
  return outcome.kind === 'exists' ? undefined : '';
}

/** `run` gives the fields that follow the echo of the id, each after its comma. */
function onNode(run: (graph: Graph, id: bigint) => Promise<Fields>): Operation {
  return async (graph, body) => {
    const id = readId(body, 'node_id');
    const fields = await run(graph, id);
    return fields === undefined ? undefined : `"node_id":${id}${fields}`;
  };
}

function onPair(
  run: (graph: Graph, a: bigint, b: bigint, isWanted: () => boolean) => Promise<Fields>,
): Operation {
  return async (graph, body, isWanted) => {
    const a = readId(body, 'node_a_id');
    const b = readId(body, 'node_b_id');
    const fields = await run(graph, a, b, isWanted);
    return fields === undefined ? undefined : `"node_a_id":${a},"node_b_id":${b}${fields}`;
  };
}

export const OPERATIONS: Record<string, Operation> = {
  add_node: onNode(async (graph, id) => fieldsOf(await graph.addNode(id))),

  remove_node: onNode(async (graph, id) => fieldsOf(await graph.removeNode(id))),

  get_node: onNode(async (graph, id) => `,"in_graph":${await graph.hasNode(id)}`),

  get_neighbors: onNode(async (graph, id) => {
    const neighbors = await graph.listNeighbors(id);
    if (neighbors === null) throw noNode(id);
    return `,"neighbors":[${neighbors}]`;
  }),

  add_edge: onPair(async (graph, a, b) => {
    if (a === b) throw new HttpError(400, 'An edge must join two different nodes.');
    return fieldsOf(await graph.changeEdge('add-edge', a, b));
  }),

  remove_edge: onPair(async (graph, a, b) => {
    if (a === b) throw noEdge();
    return fieldsOf(await graph.changeEdge('remove-edge', a, b));
  }),

  get_edge: onPair(async (graph, a, b) => {
    const answer = await graph.hasEdge(a, b);
    if (typeof answer === 'object') throw noNode(answer.missing);
    return `,"in_graph":${answer}`;
  }),

  shortest_path: onPair(async (graph, a, b, isWanted) => {
    const [hasA, hasB] = await Promise.all([graph.hasNode(a), graph.hasNode(b)]);
    if (!hasA || !hasB) throw noNode(hasA ? b : a);
    const distance = await distanceBetween(graph.clients, [a, b], isWanted);
    return distance === undefined ? undefined : `,"distance":${distance}`;
  }),

  checkpoint: async (graph) => {
    await graph.checkpoint();
    return '';
  },

  import: async (graph, body) => `"added":${await graph.addPairs(readPairs(body))}`,
};

const JSON_TYPE = 'application/json; charset=utf-8';
const NAMES = [...Object.keys(OPERATIONS), 'export', 'status'];
const USAGE = `Send POST /api/v1/NAME with a JSON body. The names are ${NAMES.join(', ')}.`;

type Answer = (body: Body, reply: FastifyReply) => Promise<unknown>;

export interface ApiOptions {
  graph: Graph;
  /** The status of this server alone. */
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
    const lines = await exportEdges(graph.clients, { withIsolated: isolated, isSalvage: salvage });
    reply.type('text/plain; charset=utf-8');
    return Readable.from(lines, { objectMode: false });
  });
  app.route({ method: ['GET', 'POST'], url: '/api/v1/status', handler: () => status() });
  return app;
}
