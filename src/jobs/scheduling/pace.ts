// How long a phase's tasks usually take, and so which attempts are stragglers.

/** A younger attempt may only be starting its thread or its program. */
const MIN_STRAGGLER_MS = 500;
const SAMPLES = 31;

/** A backup starts from nothing and competes for cores, so it must stand to win by this factor. */
const MARGIN = 1.5;
/** Past this many times the usual, an attempt's progress is no longer believed. */
const STUCK_FACTOR = 3;

function median(values: number[]): number {
  return values.sort((a, b) => a - b)[values.length >> 1] ?? Infinity;
}

export class Pace {
  readonly #recent: { durationMs: number; sizeBytes: number }[] = [];
  #usual: { durationMs: number; msPerByte: number } | undefined;

  get isKnown(): boolean {
    return this.#recent.length > 0;
  }

  add(durationMs: number, sizeBytes: number): void {
    if (this.#recent.push({ durationMs, sizeBytes }) > SAMPLES) this.#recent.shift();
    this.#usual = undefined;
  }

  /** Nothing is, until some task has finished. */
  isStraggler(elapsedMs: number, bytesDone: number, sizeBytes: number): boolean {
    const usualMs = this.#usualMs(sizeBytes);
    if (elapsedMs < Math.max(usualMs, MIN_STRAGGLER_MS)) return false;
    // A pipe swallows a small input at once, so having read it all says nothing of what is left to do.
    if (bytesDone <= 0 || bytesDone >= sizeBytes) return elapsedMs > MARGIN * usualMs;
    const leftMs = (elapsedMs * (sizeBytes - bytesDone)) / bytesDone;
    return leftMs > MARGIN * usualMs || elapsedMs > STUCK_FACTOR * usualMs;
  }

  #usualMs(sizeBytes: number): number {
    this.#usual ??= {
      durationMs: median(this.#recent.map(({ durationMs }) => durationMs)),
      msPerByte: median(this.#recent.map((sample) => sample.durationMs / (sample.sizeBytes + 1))),
    };
    return Math.max(this.#usual.durationMs, this.#usual.msPerByte * (sizeBytes + 1));
  }
}
