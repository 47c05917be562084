// Measures how late the main thread's timers fire. Node's own histogram has no sliding window.

import type { LoopDelay } from '../client/index.ts';

const INTERVAL_MS = 100;
const WINDOW_MS = 60_000;

/** Returns the way to read it. */
export function measureLoopDelay(signal: AbortSignal): () => LoopDelay {
  const samples: { atMs: number; delayMs: number }[] = [];
  let totalMs = 0;
  let lastMs = performance.now();
  const timer = setInterval(() => {
    const atMs = performance.now();
    const delayMs = Math.max(0, atMs - lastMs - INTERVAL_MS);
    lastMs = atMs;
    totalMs += delayMs;
    samples.push({ atMs, delayMs });
    while ((samples[0]?.atMs ?? atMs) < atMs - WINDOW_MS) samples.shift();
  }, INTERVAL_MS).unref();
  signal.addEventListener('abort', () => clearInterval(timer));
  return (): LoopDelay => {
    const sorted = Float64Array.from(samples, ({ delayMs }) => delayMs).sort();
    return { p99Ms: sorted[Math.floor(sorted.length * 0.99)] ?? 0, maxMs: sorted.at(-1) ?? 0, totalMs };
  };
}
