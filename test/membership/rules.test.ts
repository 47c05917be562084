// Single steps of one machine: member 0 of six.

import { expect, test } from 'vitest';
import { MAX_MEMBERS, MembershipMachine } from '../../src/membership/gossip.ts';

const claim = (number, more = {}) => {
  return { id: `n${number}`, number, address: `host${number}:7400`, incarnation: 0, state: 'alive', ...more };
};

function startMachine() {
  const known = [0, 1, 2, 3, 4, 5].map((number) => claim(number));
  const machine = new MembershipMachine(
    { clusterId: 'c', epoch: 2, self: known[0], known, random: () => 0 },
    0,
  );
  const first = machine.step({ kind: 'timer' }, 0);
  const step = (event) => machine.step(event, 1);
  const receive = (more) => {
    const message = {
      cluster: 'c',
      epoch: 2,
      from: claim(1),
      to: claim(0),
      body: { kind: 'heartbeat' },
      ...more,
    };
    return step({ kind: 'message', message });
  };
  const hear = (...claims) => receive({ body: { kind: 'news', claims } });
  const view = (number) => machine.members().find(({ id }) => id === `n${number}`);
  return { machine, first, step, receive, hear, view };
}

const sent = (effects, kind) =>
  effects.filter((effect) => effect.kind === 'send' && effect.message.body.kind === kind);
const badNews = { kind: 'news', claims: [claim(2, { state: 'left' }), claim(9)] };

test('heartbeats go to the next three on the ring', () => {
  expect(sent(startMachine().first, 'heartbeat').map(({ message }) => message.to.number)).toEqual([1, 2, 3]);
});

test('an idle machine sleeps until its next heartbeat', () => {
  expect(startMachine().machine.wakeAtMs).toBe(500);
});

test('hearsay of a failure, however often repeated, only makes suspect', () => {
  const { hear, view } = startMachine();
  hear(claim(2, { state: 'failed' }));
  hear(claim(2, { state: 'failed' }));
  expect(view(2).state).toBe('suspect');
});

test('only a higher incarnation clears a suspicion', () => {
  const { hear, view } = startMachine();
  hear(claim(2, { state: 'suspect', incarnation: 3 }));
  hear(claim(2, { incarnation: 3 }));
  expect(view(2).state).toBe('suspect');
  hear(claim(2, { incarnation: 4 }));
  hear(claim(2, { state: 'left', incarnation: 3 }));
  expect(view(2)).toEqual(claim(2, { incarnation: 4 }));
});

test.each([{ state: 'suspect' }, { state: 'failed' }, { state: 'left' }, { address: 'old:7400' }])(
  'a node listed with %o refutes that in its answer',
  (wrong) => {
    const [ack] = sent(startMachine().receive({ to: claim(0, { incarnation: 6, ...wrong }) }), 'ack');
    expect(ack.message.from).toEqual(claim(0, { incarnation: 7 }));
  },
);

test('an outdated sender is shown its listing, where it now is, and its news is not believed', () => {
  const { hear, receive, view } = startMachine();
  hear(claim(3, { incarnation: 5 }));
  const effects = receive({ from: claim(3, { address: 'new:7400' }), body: badNews });
  expect(effects).toMatchObject([{ address: 'new:7400', message: { to: claim(3, { incarnation: 5 }) } }]);
  expect(view(2).state).toBe('alive');
});

test.each([
  ['other-cluster', { cluster: 'other' }],
  ['other-receiver', { to: claim(8, { state: 'failed' }) }],
  ['older-epoch', { epoch: 1, from: claim(7) }],
  ['same-id', { from: claim(0, { incarnation: 9, address: 'copy:7400' }) }],
])('a message refused as %s changes nothing', (reason, more) => {
  const { machine, receive } = startMachine();
  const before = machine.members();
  expect(receive({ from: claim(1, { incarnation: 1 }), body: badNews, ...more })[0]).toMatchObject({
    reason,
  });
  expect(machine.members()).toEqual(before);
  expect(sent(receive({ body: { kind: 'ack' }, ...more }), 'ack')).toEqual([]);
});

test.each([1, 7])('member %i of an older epoch, listed or not, is told and not believed', (number) => {
  const { receive, view } = startMachine();
  const effects = receive({ epoch: 1, from: claim(number), body: badNews });
  expect(sent(effects, 'ack')).toMatchObject([{ address: `host${number}:7400`, message: { epoch: 2 } }]);
  expect(view(2).state).toBe('alive');
});

test('a newer epoch is reported until it is adopted', () => {
  const { receive, step } = startMachine();
  expect(receive({ epoch: 3 })).toEqual([{ kind: 'newer-epoch', epoch: 3, address: 'host1:7400' }]);
  step({ kind: 'epoch', epoch: 3 });
  expect(receive({ epoch: 3 })).toEqual([]);
});

test('gossip brings back neither a forgotten member nor an unknown dead one', () => {
  const { hear, step, view } = startMachine();
  step({ kind: 'forget', id: 'n2' });
  hear(claim(2, { incarnation: 9 }), claim(8, { state: 'failed' }));
  expect([view(2), view(8)]).toEqual([undefined, undefined]);
});

test('a member admitted again is not ended by old news that it left', () => {
  const { hear, step, view } = startMachine();
  step({ kind: 'forget', id: 'n2' });
  step({ kind: 'introduce', member: claim(2, { number: 6 }) });
  hear(claim(2, { state: 'left' }));
  expect(view(2)).toMatchObject({ number: 6, state: 'alive' });
});

test('introducing a known member changes nothing, but another address is tried', () => {
  const { hear, step, view } = startMachine();
  hear(claim(2, { state: 'left' }));
  expect(step({ kind: 'introduce', member: claim(2) })).toEqual([]);
  const effects = step({ kind: 'introduce', member: claim(2, { address: 'new:7400' }) });
  expect(sent(effects, 'probe')).toMatchObject([{ address: 'new:7400' }]);
  expect(view(2)).toEqual(claim(2, { state: 'left' }));
});

test('the list is sent only for a digest that differs', () => {
  const { first, hear, receive } = startMachine();
  const { body } = sent(first, 'digest')[0].message;
  expect(receive({ body })).toEqual([]);
  hear(claim(2, { incarnation: 1 }), claim(3, { incarnation: 1 }));
  expect(sent(receive({ body }), 'list')[0].message.body.claims).toHaveLength(6);
});

test('after a farewell a machine refutes nothing and sets no timer', () => {
  const { machine, receive, step } = startMachine();
  expect(sent(step({ kind: 'depart', state: 'left' }), 'heartbeat')).toHaveLength(5);
  expect(receive({ to: claim(0, { state: 'left' }), body: { kind: 'probe' } })).toEqual([]);
  expect(machine.wakeAtMs).toBe(Infinity);
});

test('gossip cannot grow the list past its limit', () => {
  const { machine, hear } = startMachine();
  hear(...Array.from({ length: MAX_MEMBERS + 10 }, (_, number) => claim(number)));
  expect(machine.members()).toHaveLength(MAX_MEMBERS);
});
