// Answers a query in two steps: the postings of its words from the index shards, and then the documents of one page.

import { FieldReader, placeOfDocument, placeOfWord, type StoredDocument } from '../../../exe_src/index.ts';
import { MIB } from '../../base/index.ts';
import type { RpcClient } from '../../net/index.ts';
import { PAGE_RESULTS, readDocuments, readPostings } from '../protocol.ts';
import { forEachInTurns } from '../turns.ts';
import { askShard } from './hedging.ts';
import type { Answer, Query } from './query.ts';
import { Ranking } from './ranking.ts';
import type { Roster } from './roster.ts';

/** A replica that is silent this long has failed. It matters only when no other can answer. */
const SILENCE_MS = 5000;
/** The most that one request may bring back, were every word in every document. */
const MAX_REPLY_BYTES = 16 * MIB;

export interface Shards {
  roster: Roster;
  rpc: RpcClient;
  hedgeAfterMs: number;
}

function fetchPostings(
  { roster, rpc, hedgeAfterMs }: Shards,
  shard: number,
  words: string[],
): Promise<Buffer> {
  return askShard(roster, { role: 'index', shard }, hedgeAfterMs, async (replica) => {
    const reply = await rpc.open(replica, readPostings, { words }, { timeoutMs: SILENCE_MS });
    const chunks: Buffer[] = [];
    for await (const chunk of reply) chunks.push(chunk as Buffer);
    return Buffer.concat(chunks);
  });
}

async function rank(shards: Shards, words: string[]): Promise<Ranking> {
  const { index } = shards.roster;
  const ranking = new Ranking(index.idLimit);
  const addWords = async (shard: number, some: string[]): Promise<void> => {
    const reader = new FieldReader(await fetchPostings(shards, shard, some));
    await forEachInTurns(some, () => {
      const postings = reader.bytes();
      if (postings.length > 0) ranking.add(postings);
    });
  };
  const wordsAtOnce = Math.ceil(MAX_REPLY_BYTES / (1 + index.idLimit / 8));
  for (let at = 0; at < words.length; at += wordsAtOnce) {
    const byShard = Map.groupBy(words.slice(at, at + wordsAtOnce), (word) => placeOfWord(word, index).shard);
    await Promise.all([...byShard].map(([shard, some]) => addWords(shard, some)));
  }
  return ranking;
}

async function fetchDocuments(
  { roster, rpc, hedgeAfterMs }: Shards,
  wanted: number[],
): Promise<Map<number, StoredDocument>> {
  const documents = new Map<number, StoredDocument>();
  const addDocuments = async ([shard, ids]: [number, number[]]): Promise<void> => {
    const found = await askShard(roster, { role: 'document', shard }, hedgeAfterMs, (replica) =>
      rpc.call(replica, readDocuments, { ids }, { timeoutMs: SILENCE_MS }),
    );
    found.forEach((document, at) => documents.set(ids[at]!, document));
  };
  const byShard = Map.groupBy(wanted, (id) => placeOfDocument(id, roster.index.shards).shard);
  await Promise.all([...byShard].map(addDocuments));
  return documents;
}

export async function answerQuery(shards: Shards, { words, page }: Query): Promise<Answer> {
  const first = (page - 1) * PAGE_RESULTS;
  const { total, hits } = (await rank(shards, words)).slice(first, first + PAGE_RESULTS);
  const documents = await fetchDocuments(
    shards,
    hits.map(({ id }) => id),
  );
  const results = hits.map(({ id, score }, at) => ({
    position: first + at,
    relevance: score / words.length,
    ...documents.get(id)!,
  }));
  return { total, page, pages: Math.ceil(total / PAGE_RESULTS), results };
}
