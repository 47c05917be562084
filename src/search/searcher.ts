// Answers a query in two steps. It ranks the documents by the postings of the query's words, which come from the
// index shards, and then fetches the documents of one page from the document shards.

import {
  FieldReader,
  blockOfDocument,
  blockOfWord,
  decodePostings,
  type StoredDocument,
} from '../../exe_src/index.ts';
import { MIB } from '../base/index.ts';
import type { RpcClient } from '../net/rpc-client.ts';
import { PAGE_RESULTS, readDocuments, readPostings } from './protocol.ts';
import { forEachYielding, type Answer, type Query } from './query.ts';
import { askShard, type ReplicaTable } from './replicas.ts';

/** A call fails after this much silence. The limit matters only when no other replica can answer. */
const SILENCE_MS = 5000;
/** Words are fetched in groups whose postings stay under this size, even if every word is in every document. */
const MAX_REPLY_BYTES = 16 * MIB;

export interface QueryContext {
  replicaTable: ReplicaTable;
  rpc: RpcClient;
  hedgeAfterMs: number;
}

function fetchPostings(
  { replicaTable, rpc, hedgeAfterMs }: QueryContext,
  shard: number,
  words: string[],
): Promise<Buffer> {
  return askShard(replicaTable, { role: 'index', shard }, hedgeAfterMs, async (replica) => {
    const reply = await rpc.open(replica, readPostings, { words }, { timeoutMs: SILENCE_MS });
    const chunks: Buffer[] = [];
    for await (const chunk of reply) chunks.push(chunk as Buffer);
    return Buffer.concat(chunks);
  });
}

async function rank(context: QueryContext, words: string[]): Promise<Ranking> {
  const { index } = context.replicaTable;
  const ranking = new Ranking(index.idLimit);
  const addWords = async (shard: number, some: string[]): Promise<void> => {
    const reader = new FieldReader(await fetchPostings(context, shard, some));
    await forEachYielding(some, () => {
      const postings = reader.bytes();
      if (postings.length > 0) ranking.add(postings);
    });
  };
  const wordsAtOnce = Math.ceil(MAX_REPLY_BYTES / (1 + index.idLimit / 8));
  for (let at = 0; at < words.length; at += wordsAtOnce) {
    const byShard = Map.groupBy(words.slice(at, at + wordsAtOnce), (word) => blockOfWord(word, index).shard);
    await Promise.all([...byShard].map(([shard, some]) => addWords(shard, some)));
  }
  return ranking;
}

async function fetchDocuments(
  { replicaTable, rpc, hedgeAfterMs }: QueryContext,
  wanted: number[],
): Promise<Map<number, StoredDocument>> {
  const documents = new Map<number, StoredDocument>();
  const addDocuments = async ([shard, ids]: [number, number[]]): Promise<void> => {
    const found = await askShard(replicaTable, { role: 'document', shard }, hedgeAfterMs, (replica) =>
      rpc.call(replica, readDocuments, { ids }, { timeoutMs: SILENCE_MS }),
    );
    found.forEach((document, at) => documents.set(ids[at]!, document));
  };
  const byShard = Map.groupBy(wanted, (id) => blockOfDocument(id, replicaTable.index.shards).shard);
  await Promise.all([...byShard].map(addDocuments));
  return documents;
}

export async function answerQuery(context: QueryContext, { words, page }: Query): Promise<Answer> {
  const first = (page - 1) * PAGE_RESULTS;
  const { total, hits } = (await rank(context, words)).slice(first, first + PAGE_RESULTS);
  const documents = await fetchDocuments(
    context,
    hits.map(({ id }) => id),
  );
  const results = hits.map(({ id, score }, at) => ({
    position: first + at,
    relevance: score / words.length,
    ...documents.get(id)!,
  }));
  return { total, page, pages: Math.ceil(total / PAGE_RESULTS), results };
}

const CELL_BITS = 32;

interface Hit {
  id: number;
  /** How many of the query's words the document holds. */
  score: number;
}

function countBits(cells: Int32Array): number {
  let total = 0;
  for (let at = 0; at < cells.length; at++) {
    let bits = cells[at]!;
    if (bits === 0) continue;
    bits -= (bits >>> 1) & 0x55555555;
    bits = (bits & 0x33333333) + ((bits >>> 2) & 0x33333333);
    total += Math.imul((bits + (bits >>> 4)) & 0x0f0f0f0f, 0x01010101) >>> 24;
  }
  return total;
}

/** The members of `group` that are in the plane or, if `flip` is -1, that are not. */
function intersect(group: Int32Array, plane: Int32Array, flip: 0 | -1): Int32Array {
  const common = new Int32Array(group.length);
  for (let at = 0; at < group.length; at++) common[at] = group[at]! & (plane[at]! ^ flip);
  return common;
}

/** Appends to `hits` the group's members whose ranks in it are from `from` up to, but not including, `to`. */
function listMembers(group: Int32Array, from: number, to: number, score: number, hits: Hit[]): void {
  for (let at = 0, rank = 0; at < group.length && rank < to; at++) {
    for (let bits = group[at]!; bits !== 0 && rank < to; bits &= bits - 1)
      if (rank++ >= from) hits.push({ id: at * CELL_BITS + 31 - Math.clz32(bits & -bits), score });
  }
}

/**
 * Ranks documents by how many of a query's words they hold, 32 documents at a time.
 *
 * The counts are stored sideways: plane k is a bitmap of the documents whose count has bit k set. Adding a word
 * is a binary addition of its bitmap. A page is found by splitting the matches on each plane, the highest first,
 * and skipping whole groups by their sizes. So a late page costs no more than the first.
 */
export class Ranking {
  readonly #planes: Int32Array[] = [];
  readonly #matches: Int32Array;
  readonly #carry: Int32Array;
  #wordCount = 0;

  constructor(idLimit: number) {
    this.#matches = new Int32Array(Math.ceil(idLimit / CELL_BITS));
    this.#carry = new Int32Array(this.#matches.length);
  }

  add(postings: Buffer): void {
    const [planes, matches, carry] = [this.#planes, this.#matches, this.#carry.fill(0)];
    decodePostings(postings, new Uint8Array(carry.buffer));
    this.#wordCount++;
    if (this.#wordCount >= 2 ** planes.length) planes.push(new Int32Array(carry.length));
    for (let at = 0; at < carry.length; at++) {
      let bits = carry[at]!;
      matches[at]! |= bits;
      for (let level = 0; bits !== 0; level++) {
        const plane = planes[level]!;
        const before = plane[at]!;
        plane[at] = before ^ bits;
        bits &= before;
      }
    }
  }

  /** The hits of ranks `from` up to `to`: by falling score, and then by rising id. */
  slice(from: number, to: number): { total: number; hits: Hit[] } {
    const hits: Hit[] = [];
    // The documents of `group` agree in every plane above `level`, and have the ranks from `start` up to `end`.
    const visit = (group: Int32Array, level: number, score: number, start: number, end: number): void => {
      const plane = this.#planes[level];
      if (plane === undefined) return listMembers(group, from - start, to - start, score, hits);
      const higher = intersect(group, plane, 0);
      const middle = start + countBits(higher);
      if (Math.max(start, from) < middle) visit(higher, level - 1, score + 2 ** level, start, middle);
      if (middle < Math.min(end, to)) visit(intersect(group, plane, -1), level - 1, score, middle, end);
    };
    const total = countBits(this.#matches);
    if (from < total) visit(this.#matches, this.#planes.length - 1, 0, 0, total);
    return { total, hits };
  }
}
