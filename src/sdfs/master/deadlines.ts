// Things that run out a fixed time after they were last renewed.

export class Deadlines {
  readonly #durationMs: number;
  /** The soonest comes first, since a renewal moves its id to the end. */
  readonly #endsMs = new Map<string, number>();

  constructor(durationMs: number) {
    this.#durationMs = durationMs;
  }

  renew(id: string, nowMs: number): void {
    this.#endsMs.delete(id);
    this.#endsMs.set(id, nowMs + this.#durationMs);
  }

  has(id: string): boolean {
    return this.#endsMs.has(id);
  }

  forget(id: string): void {
    this.#endsMs.delete(id);
  }

  /** They stay until they are forgotten. */
  expired(nowMs: number, maxCount: number): string[] {
    const ids: string[] = [];
    for (const [id, endMs] of this.#endsMs) {
      if (endMs > nowMs || ids.length === maxCount) break;
      ids.push(id);
    }
    return ids;
  }
}
