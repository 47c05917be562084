import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { MAX_ID, packIds, unpackIds } from '../../src/graph/ids.ts';
import { RequestOutcomes } from '../../src/graph/partition-state.ts';
import { Subgraph } from '../../src/graph/subgraph.ts';
import { PlainGraph, ascending, seededRandom } from './plain-graph.ts';

const SHARE = { partition: 1, partitionCount: 2 };

function contentOf(graph: Subgraph): string[] {
  return [...graph.nodes().sort()].map((id) => `${id}: ${graph.neighborsOf(id).sort().join()}`);
}

function shareOf({ nodes }: PlainGraph): string[] {
  const own = [...nodes.keys()].filter((id) => id % 2n === 0n).sort(ascending);
  return own.map((id) => `${id}: ${[...nodes.get(id)!].sort(ascending)}`);
}

test('packed ids come back as they were', async () => {
  await fc.assert(
    fc.property(fc.array(fc.bigInt(0n, MAX_ID)), (ids) => {
      expect([...unpackIds(packIds(BigUint64Array.from([1n, ...ids]).subarray(1)))]).toEqual(ids);
    }),
    { seed: 1 },
  );
});

test.each([12, 200, 3000])(
  'a share of %i nodes follows a plain graph, and its snapshots stay as they were',
  (idCount) => {
    const random = seededRandom(idCount);
    // Some differ in their high half alone, and the first few are hubs.
    const ids = Array.from(
      { length: idCount },
      (_, index) => BigInt(index % 50) + (BigInt(Math.floor(index / 50)) << 58n),
    );
    const graph = new Subgraph(SHARE);
    const plain = new PlainGraph();
    const snapshots: { chunks: Iterable<BigUint64Array>; expected: string[] }[] = [];
    for (let round = 0; round < 6; round++) {
      for (let count = 0; count < 6000; count++) {
        const [a, b] = [ids[random(random(2) ? 4 : idCount)]!, ids[random(idCount)]!];
        const isGrowing = random(20) > 0 === (round % 3 !== 2);
        if (isGrowing && (graph.owns(a) || graph.owns(b))) {
          const isNew = a !== b && !plain.nodes.get(a)?.has(b);
          if (graph.addPairs(BigUint64Array.of(a, b)) !== Number(isNew)) expect.fail(`adding ${a} ${b}`);
          plain.addPair(a, b);
        } else if (!isGrowing && random(8) === 0) {
          graph.removeNode(b);
          plain.answer({ name: 'remove_node', a: b });
        } else if (!isGrowing) {
          graph.removeEdge(a, b);
          plain.answer({ name: 'remove_edge', a, b });
        }
      }
      const expected = shareOf(plain);
      expect(contentOf(graph)).toEqual(expected);
      expect(graph.nodeCount).toBe(expected.length);
      expect(graph.edgeCount).toBe(plain.lines().match(/^\d*[02468] /gm)?.length ?? 0);
      snapshots.push({ chunks: graph.snapshot(), expected });
    }
    for (const { chunks, expected } of snapshots) {
      const restored = new Subgraph(SHARE);
      for (const pairs of chunks) restored.addPairs(pairs);
      expect(contentOf(restored)).toEqual(expected);
    }
  },
);

test('a node with 200,000 neighbours goes through a snapshot, and leaves its room to others', () => {
  const graph = new Subgraph(SHARE);
  const fill = (hub: bigint) => {
    for (let leaf = 1n; leaf <= 200_000n; leaf++) graph.addEdge(hub, hub + leaf);
  };
  fill(0n);
  const restored = new Subgraph(SHARE);
  for (const pairs of graph.snapshot()) restored.addPairs(pairs);
  expect([restored.nodeCount, restored.edgeCount]).toEqual([100_001, 200_000]);
  const { sizeBytes } = graph;
  for (let id = 0n; id <= 200_000n; id += 2n) graph.removeNode(id);
  expect([graph.nodeCount, graph.edgeCount, graph.hasEdge(0n, 1n)]).toEqual([0, 0, false]);
  fill(2n ** 60n);
  expect(graph.sizeBytes).toBeLessThan(1.2 * sizeBytes);
});

test('an outcome is kept until its server says that the request is over', () => {
  const outcomes = new RequestOutcomes();
  const requestId = (number: number, floor: number) => ({ session: 's', number, floor });
  for (let number = 1; number <= 1000; number++) outcomes.record(requestId(number, 1), { kind: 'exists' });
  expect(outcomes.outcomeOf(requestId(1, 1))).toEqual({ kind: 'exists' });
  outcomes.record(requestId(1002, 1001), { kind: 'done' });
  expect(outcomes.save()).toEqual([['s', 1001, [[1002, { kind: 'done' }]]]]);
  expect([1, 1001].map((number) => outcomes.outcomeOf(requestId(number, 1)))).toEqual([
    { kind: 'abandoned' },
    undefined,
  ]);
});
