// Raft's safety properties, checked on all that reaches a disk or the network.

import assert from 'node:assert/strict';
import type { Message } from '../../../src/raft/messages.ts';
import type { Stored } from '../../../src/raft/protocol.ts';

export function lastIndexOf({ snapshot, entries }: Stored) {
  return (snapshot?.index ?? 0) + entries.length;
}

export class Invariants {
  #facts = new Map<string, unknown>();

  checkDisk({ state, snapshot, entries }: Stored) {
    if (!state.isFilled) return;
    const { nonce } = state.lineage!;
    let { index, term } = snapshot ?? { index: 0, term: 0 };
    if (snapshot) this.#agree(`${nonce}: the term committed at ${index}`, term);
    for (const entry of entries) {
      index++;
      // Equal entries with equal predecessors make equal logs.
      this.#agree(`${nonce}: entry ${index} of term ${entry.term}`, `${term} ${JSON.stringify(entry)}`);
      if (index <= state.commitIndex) this.#agree(`${nonce}: the term committed at ${index}`, entry.term);
      term = entry.term;
    }
  }

  checkMessage(from: string, to: string, { lineage, term, body }: Message, disk: Stored) {
    const when = `${lineage.nonce}: term ${term}`;
    if (body.type === 'append') this.#agree(`${when}: the leader`, from);
    if (body.type === 'vote') this.#agree(`${when}: the vote of ${from}`, from);
    if (body.type === 'vote-granted') this.#agree(`${when}: the vote of ${from}`, to);
    if (lineage.nonce !== disk.state.lineage?.nonce) return;
    assert(disk.state.term >= term, `${from} spoke in a term that is not on its disk`);
    if (body.type === 'stored' && disk.state.term === term) {
      assert(lastIndexOf(disk) >= body.index, `${from} reported entries that are not on its disk`);
    }
  }

  #agree(question: string, answer: unknown) {
    if (!this.#facts.has(question)) this.#facts.set(question, answer);
    assert.equal(answer, this.#facts.get(question), `Two answers for ${question}`);
  }
}
