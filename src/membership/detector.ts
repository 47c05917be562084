// Times silences and suspicions, on a clock that stands still while this node does. A node that was
// stopped or starved heard nothing through its own fault, so it accuses nobody for that time.

import { OVERDUE_MS, SILENCE_MS } from './timings.ts';

export interface Findings {
  /** Watched members whose heartbeat is late. */
  overdue: string[];
  /** Watched members that have answered no probe either. */
  silent: string[];
  /** Suspects that still have time to refute. */
  suspect: string[];
  /** Suspects whose time is up. */
  expired: string[];
}

export class Detector {
  #stalledMs = 0;
  #heardAtMs = new Map<string, number>();
  readonly #expiresAtMs = new Map<string, number>();

  /** When there will be something to find: at once if there is a suspect, and perhaps never. */
  get dueAtMs(): number {
    if (this.#expiresAtMs.size > 0) return -Infinity;
    return Math.min(...this.#heardAtMs.values()) + OVERDUE_MS + this.#stalledMs;
  }

  discount(stalledMs: number): void {
    this.#stalledMs += stalledMs;
  }

  /** A member that was not watched before starts with a clean slate. */
  watch(ids: readonly string[], nowMs: number): void {
    this.#heardAtMs = new Map(ids.map((id) => [id, this.#heardAtMs.get(id) ?? nowMs - this.#stalledMs]));
  }

  hear(id: string, nowMs: number): void {
    if (this.#heardAtMs.has(id)) this.#heardAtMs.set(id, nowMs - this.#stalledMs);
  }

  suspect(id: string, untilMs: number): void {
    this.#expiresAtMs.set(id, untilMs - this.#stalledMs);
  }

  dismiss(id: string): void {
    this.#heardAtMs.delete(id);
    this.#expiresAtMs.delete(id);
  }

  findings(nowMs: number): Findings {
    const findings: Findings = { overdue: [], silent: [], suspect: [], expired: [] };
    for (const [id, heardAtMs] of this.#heardAtMs) {
      if (nowMs >= heardAtMs + SILENCE_MS + this.#stalledMs) findings.silent.push(id);
      else if (nowMs >= heardAtMs + OVERDUE_MS + this.#stalledMs) findings.overdue.push(id);
    }
    for (const [id, expiresAtMs] of this.#expiresAtMs) {
      findings[nowMs >= expiresAtMs + this.#stalledMs ? 'expired' : 'suspect'].push(id);
    }
    return findings;
  }
}
