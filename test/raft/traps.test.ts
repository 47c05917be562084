// The known ways to get Raft wrong, each as a short script against one replica.

import { describe, expect, test } from 'vitest';
import { NotLeaderError } from '../../src/raft/errors.ts';
import { Probe, append, message, piece, put } from './probe.ts';

const vote = (lastIndex: number, lastTerm: number, isTransfer = false) =>
  ({ type: 'vote', lastIndex, lastTerm, isTransfer }) as const;

describe('committing', () => {
  test("an earlier term's entry commits only behind the new leader's no-op", () => {
    const a = new Probe(undefined, [put(1, 'old')]).elect();
    expect(a.sentOf('append')[0].entries).toEqual([{ kind: 'no-op', term: 2 }]);
    a.hearStored('b', 2);
    expect(a.status.commitIndex).toBe(1);
    a.hearStored('b', 3);
    expect(a.items).toEqual(['old']);
  });

  test('a follower commits no entry that it has not compared with the leader', () => {
    const a = new Probe(undefined, [put(1, 'doomed')]);
    a.hear('b', 2, append([1, 1], [], 2));
    expect(a.items).toEqual([]);
    expect(a.status.isCurrent).toBe(false);
  });

  test('a vote is refused to a log that is behind', () => {
    const a = new Probe(undefined, [put(2, 'x')]);
    expect(a.hear('b', 3, vote(9, 1))).toEqual([]);
    expect(a.hear('c', 3, vote(2, 2))).toMatchObject([{ type: 'vote-granted' }]);
  });
});

describe('the disk comes first', () => {
  test('a vote leaves only once it is stored, and binds after a restart', () => {
    const a = new Probe();
    a.isDiskPaused = true;
    expect(a.hear('b', 2, vote(1, 1))).toEqual([]);
    a.finishWrite();
    expect(a.sent).toMatchObject([{ to: 'b', type: 'vote-granted' }]);
    a.restart();
    a.isDiskPaused = false;
    expect(a.hear('c', 2, vote(1, 1))).toEqual([]);
  });

  test('entries are reported once stored, while heartbeats are answered at once', () => {
    const a = new Probe();
    a.hear('b', 1, append([1, 1]));
    a.isDiskPaused = true;
    expect(a.hear('b', 1, append([1, 1], [put(1, 'x')]))).toEqual([]);
    expect(a.hear('b', 1, append([1, 1]))).toMatchObject([{ type: 'stored', index: 1 }]);
    a.finishWrite();
    expect(a.sent.at(-1)).toMatchObject({ type: 'stored', index: 2 });
  });

  test("a leader's own copy counts once it is stored", () => {
    const a = new Probe().elect();
    a.hearStored('b', 2);
    a.isDiskPaused = true;
    a.step({ type: 'propose', callId: 1, json: '{"item":"x"}' });
    a.hearStored('b', 3);
    expect(a.outcomes).toEqual([]);
    a.finishWrite();
    expect(a.outcomes).toEqual([{ callId: 1, result: 0 }]);
  });

  test('a finished write of entries that were replaced meanwhile does not vouch for the new ones', () => {
    const a = new Probe();
    a.isDiskPaused = true;
    a.step(message('b', 2, append([1, 1], [put(2, 'replaced')])), message('c', 3, append([1, 1])));
    a.hear('c', 3, append([1, 1], [put(3, 'new')]));
    a.finishWrite();
    expect(a.sentOf('stored').at(-1)).toMatchObject({ to: 'c', index: 1 });
    a.finishWrite();
    expect(a.sentOf('stored').at(-1)).toMatchObject({ to: 'c', index: 2 });
  });
});

describe('pre-vote and check-quorum', () => {
  test('neither asking for a pre-vote nor granting one changes a term', () => {
    const a = new Probe();
    a.pass(10_000);
    expect(a.sentOf('pre-vote')).not.toEqual([]);
    expect(a.hear('b', 7, { type: 'pre-vote', lastIndex: 1, lastTerm: 1 })[0]).toMatchObject({
      isGranted: true,
    });
    expect(a.status.term).toBe(1);
  });

  test('a voter that hears its leader helps no rival, except in a handover', () => {
    const a = new Probe();
    a.hear('b', 1, append([1, 1]));
    expect(a.hear('c', 1, { type: 'pre-vote', lastIndex: 1, lastTerm: 1 })).toMatchObject([
      { isGranted: false },
    ]);
    expect(a.hear('c', 2, vote(1, 1))).toEqual([]);
    expect(a.hear('c', 2, vote(1, 1, true))).toMatchObject([{ type: 'vote-granted' }]);
  });

  test('a successor campaigns without a pre-vote', () => {
    const a = new Probe();
    a.hear('b', 1, append([1, 1]));
    expect(a.hear('b', 1, { type: 'timeout-now' })[0]).toMatchObject({
      type: 'vote',
      term: 2,
      isTransfer: true,
    });
  });

  test('a leader that hears no majority steps down, and fails what was waiting', () => {
    const a = new Probe().elect();
    a.step({ type: 'propose', callId: 1, json: '{"item":"x"}' });
    a.pass(3500);
    expect(a.status.role).toBe('follower');
    expect(a.outcomes).toEqual([{ callId: 1, error: expect.any(NotLeaderError) }]);
  });
});

describe('reading', () => {
  test('a read waits for a majority to answer a message sent after it', () => {
    const a = new Probe().elect();
    a.hearStored('b', 2);
    const { serial } = a.sentOf('append').at(-1)!;
    a.step({ type: 'confirm', callId: 1 });
    a.hear('b', 2, { type: 'stored', serial, index: 2 });
    expect(a.outcomes).toEqual([]);
    a.hearStored('b', 2);
    expect(a.outcomes).toEqual([{ callId: 1, result: undefined }]);
  });

  test('a new leader answers no read before it has applied what its predecessor may have committed', () => {
    const a = new Probe(undefined, [put(1, 'acknowledged')]).elect();
    a.step({ type: 'confirm', callId: 1 });
    a.hearStored('b', 2);
    expect(a.outcomes).toEqual([]);
    a.hearStored('b', 3);
    expect(a.outcomes).toHaveLength(1);
  });
});

describe('changing voters', () => {
  /** Lets a second pass, during which these followers keep answering. */
  function keepAnswering(a: Probe, storedIndexes: Record<string, number>) {
    for (let round = 0; round < 5; round++) {
      a.pass(200);
      for (const [id, index] of Object.entries(storedIndexes)) a.hearStored(id, index);
    }
  }

  function leaderOfFive() {
    const a = new Probe();
    a.setPeers(['a', 'b', 'c', 'd', 'e']);
    return a.elect();
  }

  test('the first change waits for a commit in this term, and each one for the last', () => {
    const a = leaderOfFive();
    keepAnswering(a, { b: 1, c: 1, d: 2, e: 2 });
    expect(a.status.voters).toEqual(['a', 'b', 'c']);
    keepAnswering(a, { b: 2, c: 2, d: 2, e: 2 });
    expect(a.status.voters).toEqual(['a', 'b', 'c', 'd']);
    keepAnswering(a, { b: 3, c: 3, d: 3, e: 3 });
    expect(a.status.voters).toEqual(['a', 'b', 'c', 'd', 'e']);
  });

  test('a change counts at once, survives a restart, and is undone by truncation', () => {
    const a = new Probe();
    a.hear('b', 1, append([1, 1], [{ kind: 'voters', term: 1, voters: ['a', 'b', 'c', 'd'] }]));
    a.restart();
    expect(a.status.voters).toHaveLength(4);
    a.hear('c', 2, append([1, 1], [put(2, 'x')]));
    expect(a.status.voters).toHaveLength(3);
  });

  test('a snapshot keeps the voters of its own index, not later ones', () => {
    const a = new Probe(undefined, [], { compactionBytes: 1, retainedBytes: 0 });
    const change = (...voters: string[]) => ({ kind: 'voters', term: 1, voters }) as const;
    a.hear('b', 1, append([1, 1], [change('a', 'b', 'c', 'd'), change('a', 'b', 'd')], 2));
    a.restart();
    expect(a.disk.load().snapshot).toMatchObject({ index: 2 });
    a.hear('c', 2, append([2, 1], [put(2, 'x')]));
    expect(a.status.voters).toEqual(['a', 'b', 'c', 'd']);
  });

  test('a voter whose removal is not committed still campaigns, without counting itself', () => {
    const a = new Probe(['a', 'b', 'c', 'd'], [{ kind: 'voters', term: 1, voters: ['b', 'c', 'd'] }]).elect();
    expect(a.status).toMatchObject({ role: 'candidate', term: 1 });
    a.hear('c', 1, { type: 'pre-vote-reply', isGranted: true, isContender: false });
    expect(a.status.term).toBe(2);
  });

  test('new nodes get no vote while they are behind', () => {
    const a = leaderOfFive();
    keepAnswering(a, { b: 2, c: 2, d: 0, e: 0 });
    expect(a.status.voters).toEqual(['a', 'b', 'c']);
  });

  test('a wiped node does not vote until it is refilled, even if it is taken for its old self', () => {
    const a = new Probe([]);
    expect(a.hear('b', 2, append([5, 2]))).toMatchObject([{ type: 'mismatch', retryIndex: undefined }]);
    a.pass(5000);
    expect(a.hear('c', 3, vote(5, 2))).toEqual([]);
    a.hear('b', 3, piece(5, 2, ['x']));
    expect(a.hear('c', 4, vote(5, 2, true))).toMatchObject([{ type: 'vote-granted' }]);
  });
});

describe('late and repeated messages', () => {
  test('an old append truncates nothing', () => {
    const a = new Probe(undefined, [put(1, 'x'), put(1, 'y')]);
    a.hear('b', 1, append([1, 1], [put(1, 'x')]));
    expect(a.disk.load().entries).toHaveLength(3);
  });

  test('replies and votes from an earlier term count for nothing', () => {
    const a = new Probe();
    a.hear('b', 1, { type: 'timeout-now' });
    a.hear('c', 1, { type: 'vote-granted' });
    expect(a.status.role).toBe('candidate');
    a.hear('c', 2, { type: 'vote-granted' });
    a.hear('b', 1, { type: 'stored', serial: 99, index: 2 });
    expect(a.status).toMatchObject({ role: 'leader', commitIndex: 1 });
  });

  test('an overtaken refusal does not set a follower back', () => {
    const a = new Probe().elect();
    a.pass(400);
    a.hearStored('b', 2);
    expect(a.hear('b', 2, { type: 'mismatch', serial: 1, previousIndex: 2, retryIndex: 1 })).toEqual([]);
  });

  test('an old snapshot rolls nothing back', () => {
    const a = new Probe();
    a.hear('b', 1, append([1, 1], [put(1, 'x'), put(1, 'y')], 3));
    a.hear('b', 1, piece(2, 1, ['x']));
    expect(a.items).toEqual(['x', 'y']);
  });

  test('a request that two leaders logged is applied once', () => {
    const a = new Probe();
    a.hear('b', 2, append([1, 1], [put(1, 'x', 'r'), put(2, 'x', 'r'), put(2, 'x', 'other')], 4));
    expect(a.items).toEqual(['x', 'x']);
  });
});
