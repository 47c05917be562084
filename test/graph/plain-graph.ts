// The contract of the API, on a plain in-memory graph, and seeded requests to hold a real one against it.

import { findViolation, type Operation } from '../support/linearizability.ts';
import { SimulatedRandom } from '../support/simulation.ts';

export interface Request {
  name: string;
  a: bigint;
  b?: bigint;
}

/** `200 BODY`, `204` or `400`. */
export type Answer = string;

export function bodyOf({ a, b }: Request): string {
  return b === undefined ? `{"node_id":${a}}` : `{"node_a_id":${a},"node_b_id":${b}}`;
}

export const ascending = (a: bigint, b: bigint) => (a < b ? -1 : Number(a > b));

export class PlainGraph {
  readonly nodes = new Map<bigint, Set<bigint>>();

  /** From what `lines(true)` gives. */
  constructor(lines = '') {
    for (const line of lines.split('\n').slice(0, -1))
      this.addPair(...(line.split(' ').map(BigInt) as [bigint, bigint]));
  }

  addPair(a: bigint, b: bigint) {
    for (const id of [a, b]) if (!this.nodes.has(id)) this.nodes.set(id, new Set());
    if (a === b) return;
    this.nodes.get(a)!.add(b);
    this.nodes.get(b)!.add(a);
  }

  lines(withIsolated = false): string {
    const linesOf = (a: bigint) => {
      const neighbors = [...this.nodes.get(a)!].sort(ascending);
      const listed = withIsolated && neighbors.length === 0 ? [a] : neighbors.filter((b) => b > a);
      return listed.map((b) => `${a} ${b}\n`);
    };
    return [...this.nodes.keys()].sort(ascending).flatMap(linesOf).join('');
  }

  answer(request: Request): Answer {
    const { name, a, b = a } = request;
    const ok = (fields = '') => `200 ${bodyOf(request).slice(0, -1)}${fields}}`;
    const [ofA, ofB] = [this.nodes.get(a), this.nodes.get(b)];
    if (name === 'get_node') return ok(`,"in_graph":${ofA !== undefined}`);
    if (name === 'add_node' && ofA) return '204';
    if (name === 'add_node' || name === 'import') {
      const isNew = a !== b && !ofA?.has(b);
      this.addPair(a, b);
      return name === 'import' ? `200 {"added":${Number(isNew)}}` : ok();
    }
    if (!ofA || !ofB) return '400';
    switch (name) {
      case 'remove_node':
        for (const neighbor of ofA) this.nodes.get(neighbor)!.delete(a);
        this.nodes.delete(a);
        return ok();
      case 'get_neighbors':
        return ok(`,"neighbors":[${[...ofA].sort(ascending)}]`);
      case 'add_edge':
        if (a === b || ofA.has(b)) return a === b ? '400' : '204';
        this.addPair(a, b);
        return ok();
      case 'remove_edge':
        return ofA.delete(b) && ofB.delete(a) ? ok() : '400';
      case 'get_edge':
        return ok(`,"in_graph":${ofA.has(b)}`);
      default: {
        const distances = new Map([[a, 0]]);
        for (const [id, distance] of distances)
          for (const next of this.nodes.get(id)!) if (!distances.has(next)) distances.set(next, distance + 1);
        return distances.has(b) ? ok(`,"distance":${distances.get(b)}`) : '204';
      }
    }
  }
}

/** Gives whole numbers below its argument. */
export function seededRandom(seed: number): (limit: number) => number {
  const random = new SimulatedRandom(seed);
  return (limit) => random.below(limit);
}

const WEIGHTS = {
  add_node: 4,
  remove_node: 2,
  get_node: 1,
  get_neighbors: 5,
  add_edge: 7,
  remove_edge: 3,
  get_edge: 2,
};

export const LINEARIZABLE_NAMES = Object.entries(WEIGHTS).flatMap(([name, weight]) =>
  Array<string>(weight).fill(name),
);

export function randomRequest(
  random: (limit: number) => number,
  ids: bigint[],
  names = LINEARIZABLE_NAMES,
): Request {
  const name = names[random(names.length)]!;
  const [a, b] = [ids[random(ids.length)]!, ids[random(ids.length)]!];
  return /node|neighbors/.test(name) ? { name, a } : { name, a, b };
}

export function wireBodyOf(request: Request): string {
  return request.name === 'import' ? `{"edges":[[${request.a},${request.b}]]}` : bodyOf(request);
}

/** Records concurrent requests on a graph that starts empty. */
export class History {
  readonly operations: Operation<string, Answer>[] = [];
  #clock = 0;

  async record(request: Request, send: (request: Request) => Promise<Answer>): Promise<Answer> {
    const input = [request.name, request.a, request.b ?? []].flat().join(' ');
    const calledAt = ++this.#clock;
    const output = await send(request);
    if (output !== '503')
      this.operations.push({ input, calledAt, outcome: { output, returnedAt: ++this.#clock } });
    else if (!request.name.startsWith('get_')) this.operations.push({ input, calledAt });
    return output;
  }

  violation() {
    const steps = new Map<string, { answer: Answer; next: string }>();
    const step = (state: string, input: string, output: Answer | undefined) => {
      if (!steps.has(state + input)) {
        const graph = new PlainGraph(state);
        const [name, a, b] = input.split(' ');
        const answer = graph.answer({
          name: name!,
          a: BigInt(a!),
          b: b === undefined ? undefined : BigInt(b),
        });
        steps.set(state + input, { answer, next: graph.lines(true) });
      }
      const { answer, next } = steps.get(state + input)!;
      return output === undefined || output === answer ? [next] : [];
    };
    return findViolation({ initial: '', step }, this.operations);
  }
}
