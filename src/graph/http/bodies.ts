// Reads the ids in a request's JSON, exactly: a double cannot hold those above 2^53.

import { quote } from '../../base/index.ts';
import { HttpError } from '../../net/index.ts';
import { ID_RULE, parseId } from '../ids.ts';

export type Body = Record<string, unknown>;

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

export function readId(body: Body, name: string): bigint {
  const id = toId(body[name]);
  if (id === undefined) throw badId(name, body[name]);
  return id;
}

/** Two ids for each element of `edges`. */
export function readPairs({ edges }: Body): BigUint64Array {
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
