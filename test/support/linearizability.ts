// Decides whether a history of concurrent operations could have happened one at a time, each at some moment
// between its call and its return. It walks the history once, and keeps every distinct way to explain it so far.

export interface Operation<Input, Output> {
  input: Input;
  calledAt: number;
  /** Absent if the caller never learned the outcome: the operation may act at any later time, or never. */
  outcome?: { output: Output; returnedAt: number };
}

/** States and inputs are compared as JSON. */
export interface Model<State, Input, Output> {
  initial: State;
  /**
   * The states that can follow, or none if the operation cannot give this output here.
   * The output is undefined for an operation of unknown outcome.
   */
  step(state: State, input: Input, output: Output | undefined): State[];
}

export interface Violation<State, Input, Output> {
  /** The first operation to return that no order explains. */
  operation: Operation<Input, Output>;
  /** What the state could have been by then. */
  states: State[];
}

/** A state, and the operations that were used to reach it, by their place in the history. */
interface Explanation<State> {
  state: State;
  /** The used operations that have not returned yet, in ascending order. */
  early: number[];
  unknown: number[];
}

const MAX_EXPLANATIONS = 200_000;

/**
 * A set that drops an explanation if another is the same but has used a subset of its unknown operations, because that
 * other can do all that it can.
 */
class Explanations<State> {
  readonly all: Explanation<State>[] = [];
  readonly #alike = new Map<string, number[][]>();

  add(explanation: Explanation<State>): void {
    const key = JSON.stringify([explanation.state, explanation.early]);
    const alike = this.#alike.get(key) ?? [];
    if (alike.some((used) => used.every((index) => explanation.unknown.includes(index)))) return;
    this.#alike.set(key, [...alike, explanation.unknown]);
    if (this.all.push(explanation) > MAX_EXPLANATIONS) {
      throw new Error('The history has too many operations under way at once to be checked.');
    }
  }
}

class Search<State, Input, Output> {
  explanations: Explanation<State>[];
  readonly #model: Model<State, Input, Output>;
  readonly #history: readonly Operation<Input, Output>[];
  readonly #running = new Set<number>();
  /** Unknown operations with the same input are interchangeable, so only the first unused one is tried. */
  readonly #unknownByInput = new Map<string, number[]>();

  constructor(model: Model<State, Input, Output>, history: readonly Operation<Input, Output>[]) {
    this.#model = model;
    this.#history = history;
    this.explanations = [{ state: model.initial, early: [], unknown: [] }];
  }

  call(index: number): void {
    const { input, outcome } = this.#history[index]!;
    if (outcome) {
      this.#running.add(index);
      return;
    }
    const key = JSON.stringify(input);
    this.#unknownByInput.set(key, [...(this.#unknownByInput.get(key) ?? []), index]);
  }

  /** Returns false, and changes nothing, if no explanation can include the operation. */
  finish(index: number): boolean {
    const reached = new Explanations<State>();
    const finished: Explanation<State>[] = [];
    for (const explanation of this.explanations) reached.add(explanation);
    for (const explanation of reached.all) {
      const { early } = explanation;
      if (early.includes(index)) finished.push({ ...explanation, early: early.filter((i) => i !== index) });
      else for (const next of this.#successors(explanation)) reached.add(next);
    }
    if (finished.length === 0) return false;
    const kept = new Explanations<State>();
    for (const explanation of finished.sort((a, b) => a.unknown.length - b.unknown.length))
      kept.add(explanation);
    this.explanations = kept.all;
    this.#running.delete(index);
    return true;
  }

  *#successors({ state, early, unknown }: Explanation<State>): Generator<Explanation<State>> {
    const after = (index: number): State[] => {
      const { input, outcome } = this.#history[index]!;
      return this.#model.step(state, input, outcome?.output);
    };
    for (const index of this.#running) {
      if (early.includes(index)) continue;
      for (const next of after(index))
        yield { state: next, early: [...early, index].sort((a, b) => a - b), unknown };
    }
    for (const alike of this.#unknownByInput.values()) {
      const index = alike.find((candidate) => !unknown.includes(candidate));
      if (index === undefined) continue;
      for (const next of after(index)) yield { state: next, early, unknown: [...unknown, index] };
    }
  }
}

/** Undefined if the history is linearizable. Operations whose times touch count as concurrent. */
export function findViolation<State, Input, Output>(
  model: Model<State, Input, Output>,
  history: readonly Operation<Input, Output>[],
): Violation<State, Input, Output> | undefined {
  const events = history.flatMap(({ calledAt, outcome }, index) => [
    { index, time: calledAt, isReturn: false },
    ...(outcome ? [{ index, time: outcome.returnedAt, isReturn: true }] : []),
  ]);
  events.sort((a, b) => a.time - b.time || Number(a.isReturn) - Number(b.isReturn));
  const search = new Search(model, history);
  for (const { index, isReturn } of events) {
    if (!isReturn) search.call(index);
    else if (!search.finish(index)) {
      const states = new Map(search.explanations.map(({ state }) => [JSON.stringify(state), state]));
      return { operation: history[index]!, states: [...states.values()] };
    }
  }
  return undefined;
}
