// What each request of the API does, and its answer. JSON is written as text here, so that ids stay exact.

import { HttpError } from '../../net/index.ts';
import type { Outcome } from '../changes.ts';
import type { Graph } from '../front/graph.ts';
import { distanceBetween } from '../front/path-search.ts';
import { readId, readPairs, type Body } from './bodies.ts';

/** The members of a 200's object, as JSON. Nothing stands for a 204. */
type Fields = string | undefined;

/** `isWanted` turns false when the client has gone. */
export type Operation = (graph: Graph, body: Body, isWanted: () => boolean) => Promise<Fields>;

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
    const distance = await distanceBetween(graph.links, [a, b], isWanted);
    return distance === undefined ? undefined : `,"distance":${distance}`;
  }),

  checkpoint: async (graph) => {
    await graph.checkpoint();
    return '';
  },

  import: async (graph, body) => `"added":${await graph.addPairs(readPairs(body))}`,
};
