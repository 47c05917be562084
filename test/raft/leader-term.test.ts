import { expect, test } from 'vitest';
import { Leadership, termNumberOf, type LeaderTerm } from '../../src/raft/leader-term.ts';

function startLeadership() {
  const node = { term: undefined as number | undefined, events: [] as string[] };
  const leadership = new Leadership({
    log: console,
    leadingTerm: () => node.term,
    begin(term: LeaderTerm) {
      node.events.push(`begin ${term.number}`);
      return { term, end: () => void node.events.push(`end ${term.number}`) };
    },
    notLeader: () => new Error('not the leader'),
  });
  return { node, leadership };
}

test('each term has one leader, which ends before the next begins', () => {
  const { node, leadership } = startLeadership();
  for (const term of [undefined, 1, 1, 2, undefined, 2]) {
    node.term = term;
    leadership.update();
  }
  expect(node.events).toEqual(['begin 1', 'end 1', 'begin 2', 'end 2', 'begin 2']);
});

test('a caller learns of a lost term before any update, and the term aborts with the same error', () => {
  const { node, leadership } = startLeadership();
  node.term = 1;
  const { term } = leadership.require();
  node.term = undefined;
  expect(() => leadership.require()).toThrow('not the leader');
  expect(term.signal.reason.message).toBe('not the leader');
  expect(term.background.signal.aborted).toBe(true);
});

test('another leader begins after resigning, but none after stopping', () => {
  const { node, leadership } = startLeadership();
  node.term = 1;
  leadership.update();
  leadership.resign();
  leadership.update();
  leadership.stop();
  expect(leadership.update()).toBeUndefined();
  expect(node.events).toEqual(['begin 1', 'end 1', 'begin 1', 'end 1']);
});

test('the first term of an epoch outranks every term of the epoch before', () => {
  expect(termNumberOf({ epoch: 2, term: 1 })).toBeGreaterThan(termNumberOf({ epoch: 1, term: 2 ** 32 - 1 }));
});
