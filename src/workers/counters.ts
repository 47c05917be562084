// Named totals that programs keep. They add exactly, so a total does not depend on how the job was cut into tasks.

import { quote } from '../base/index.ts';
import { MAX_COUNTERS, MAX_COUNTER_NAME_CHARACTERS } from './limits.ts';
import { ExactFold } from './programs/fold.ts';
import { TaskError, type Counters } from './task.ts';

export class CounterTotals {
  /** A total stays a plain number while it is a safe integer, which is the common case and much faster. */
  readonly #totals = new Map<string, number | ExactFold>();

  get size(): number {
    return this.#totals.size;
  }

  /** Adds to one of a task's counters. The limits keep a program with a counter for each record from filling memory. */
  count(name: string, amount: number): void {
    const isPastLimit = this.#totals.size >= MAX_COUNTERS || name.length > MAX_COUNTER_NAME_CHARACTERS;
    if (isPastLimit && !this.#totals.has(name)) {
      throw new TaskError(
        'stop',
        `The counter ${quote(name)} is past the limit of ${MAX_COUNTERS} counters a task, with names of up to ` +
          `${MAX_COUNTER_NAME_CHARACTERS} characters. To count many things, emit them as keys.`,
      );
    }
    this.#add(name, amount);
  }

  clear(): void {
    this.#totals.clear();
  }

  addAll(counters: Counters): void {
    // A total that overflowed to Infinity is null after a trip through JSON.
    for (const [name, total, exact] of counters)
      this.#add(name, exact ?? (Number.isFinite(total) ? total : 0));
  }

  /** Returns the totals with their exact decimals, so that they can be added to other totals without loss. */
  exact(): Counters {
    return [...this.#totals].map(([name, total]) => {
      if (typeof total === 'number') return [name, total];
      const text = total.finish() ?? '0';
      // `finish` empties the fold, so the total is put back.
      total.add(text, 1);
      return [name, Number(text), text];
    });
  }

  /** Returns the totals as plain numbers, sorted by name, for showing to users. */
  rounded(): Counters {
    const totals: Counters = this.exact().map(([name, total]) => [name, total]);
    return totals.sort(([a], [b]) => (a < b ? -1 : 1));
  }

  #add(name: string, amount: number | string): void {
    const total = this.#totals.get(name) ?? 0;
    const isPlain = typeof total === 'number' && typeof amount === 'number' && Number.isSafeInteger(amount);
    if (isPlain && Number.isSafeInteger(total + amount)) {
      this.#totals.set(name, total + amount);
      return;
    }
    const sum = typeof total === 'number' ? new ExactFold('sum') : total;
    if (typeof total === 'number') sum.add(String(total), 1);
    // A number counts as the decimal that it prints as, so 0.1 is one tenth.
    sum.add(String(amount), 1);
    this.#totals.set(name, sum);
  }
}
