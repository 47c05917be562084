// What a job has learnt about its nodes. It outlasts a phase.

const FAILURES_IN_A_ROW = 3;
/** After this long a failing or full node gets one more chance. */
const AVOID_MS = 60_000;

export class Reputation {
  readonly #streaks = new Map<string, { count: number; lastMs: number }>();
  readonly #fullSinceMs = new Map<string, number>();
  readonly #slow: Set<string>;

  /** Failures may be one program's, but slowness is the node's own, so jobs can share `slow`. */
  constructor(slow = new Set<string>()) {
    this.#slow = slow;
  }

  succeeded(node: string): void {
    this.#streaks.delete(node);
    this.#slow.delete(node);
  }

  failed(node: string, nowMs: number): void {
    this.#streaks.set(node, { count: (this.#streaks.get(node)?.count ?? 0) + 1, lastMs: nowMs });
  }

  wasFull(node: string, nowMs: number): void {
    this.#fullSinceMs.set(node, nowMs);
  }

  /** What was dropped to make it had replicas on other nodes too. */
  roomWasMade(): void {
    this.#fullSinceMs.clear();
  }

  /** A much later attempt on another node finished first. */
  wasOvertaken(node: string): void {
    this.#slow.add(node);
  }

  keepsFailing(node: string, nowMs: number): boolean {
    const streak = this.#streaks.get(node);
    return streak !== undefined && streak.count >= FAILURES_IN_A_ROW && nowMs - streak.lastMs < AVOID_MS;
  }

  isFull(node: string, nowMs: number): boolean {
    return nowMs - (this.#fullSinceMs.get(node) ?? -Infinity) < AVOID_MS;
  }

  slowNodes(): string[] {
    return [...this.#slow];
  }

  isSlow(node: string): boolean {
    return this.#slow.has(node);
  }
}
