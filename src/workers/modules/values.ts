// The `values` that a module's juice iterates over.

import type { Attempt } from '../attempt.ts';
import type { Groups } from '../runs/groups.ts';

export class Values implements IterableIterator<string> {
  readonly #groups: Groups;
  readonly #separatorLength: number;
  readonly #attempt: Attempt;
  #state: 'open' | 'read' | 'closed' = 'open';

  constructor(groups: Groups, separatorLength: number, attempt: Attempt) {
    this.#groups = groups;
    this.#separatorLength = separatorLength;
    this.#attempt = attempt;
  }

  /** Once juice has returned, reading on would take another key's values. */
  static close(values: Values): void {
    values.#state = 'closed';
  }

  next(): IteratorResult<string, undefined> {
    if (this.#state === 'closed')
      throw new Error('values was read after juice returned. Await that work, or copy them with [...values]');
    this.#attempt.pulse();
    const tail = this.#groups.nextTail();
    if (tail !== undefined) return { done: false, value: tail.slice(this.#separatorLength) };
    this.#state = 'read';
    return { done: true, value: undefined };
  }

  // Taking the stream for an array would otherwise give a wrong result in silence.
  [Symbol.iterator](): this {
    if (this.#state === 'read')
      throw new Error('values can be read only once. Copy them with [...values] to go over them again');
    return this;
  }

  get length(): never {
    throw new Error(
      'values is a stream and has no length. Count them in a loop, or copy them with [...values]',
    );
  }
}

// Gives it the methods of built-in iterators: map, reduce, toArray and the rest.
Object.setPrototypeOf(Values.prototype, Object.getPrototypeOf(Object.getPrototypeOf([].values())) as object);
