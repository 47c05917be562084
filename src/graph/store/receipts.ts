// The outcomes of requests that may be sent again. Each server numbers its requests and says which are over, so
// an outcome is kept exactly as long as it is needed, whatever the rate.

import type { Outcome, Ticket } from '../changes.ts';

/** A session is one run of one server. Past this many, the one that has been idle longest is forgotten. */
const MAX_SESSIONS = 4096;

interface Session {
  floor: number;
  outcomes: Map<number, Outcome>;
}

export type SavedReceipts = [session: string, floor: number, outcomes: [number, Outcome][]][];

export class Receipts {
  readonly #sessions = new Map<string, Session>();

  constructor(saved: SavedReceipts = []) {
    for (const [name, floor, outcomes] of saved)
      this.#sessions.set(name, { floor, outcomes: new Map(outcomes) });
  }

  save(): SavedReceipts {
    return [...this.#sessions].map(([name, { floor, outcomes }]) => [name, floor, [...outcomes]]);
  }

  outcomeOf({ session: name, number }: Ticket): Outcome | undefined {
    const session = this.#sessions.get(name);
    return session && (number < session.floor ? { kind: 'abandoned' } : session.outcomes.get(number));
  }

  record({ session: name, number, floor }: Ticket, outcome: Outcome): Outcome {
    const session = this.#sessions.get(name) ?? { floor, outcomes: new Map<number, Outcome>() };
    this.#sessions.delete(name);
    this.#sessions.set(name, session);
    if (this.#sessions.size > MAX_SESSIONS) this.#sessions.delete(this.#sessions.keys().next().value!);
    session.floor = Math.max(session.floor, floor);
    // They are nearly in order, and one that is passed over now goes later.
    for (const old of session.outcomes.keys()) {
      if (old >= session.floor) break;
      session.outcomes.delete(old);
    }
    session.outcomes.set(number, outcome);
    return outcome;
  }
}
