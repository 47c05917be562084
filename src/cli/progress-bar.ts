// A progress bar with throughput and time left, redrawn on a terminal.

import { createLogUpdate } from 'log-update';
import { formatDuration, formatSize } from '../base/index.ts';
import { colour } from './terminal.ts';

const REDRAW_INTERVAL_MS = 200;
const BAR_CELLS = 16;

export interface Progress {
  label: string;
  doneBytes: number;
  /** It is undefined for a pipe. */
  totalBytes: number | undefined;
  startedMs: number;
  /** The part of `doneBytes` that took no time, and so counts towards neither the speed nor the time left. */
  reusedBytes?: number | undefined;
  /** Such as `3/8 tasks`. */
  count?: string;
  /** A second line. The caller has passed it through `printable`. */
  status?: string;
}

export function describeBar(progress: Progress): string {
  const { label, doneBytes, totalBytes, reusedBytes = 0, startedMs, count, status } = progress;
  const elapsedMs = performance.now() - startedMs;
  const fraction = totalBytes ? doneBytes / totalBytes : 0;
  const bytesPerMs = (doneBytes - reusedBytes) / elapsedMs;
  const leftBytes = (totalBytes ?? 0) - doneBytes;
  const filled = Math.floor(fraction * BAR_CELLS);
  const bar = colour.green('█'.repeat(filled)) + colour.dim('░'.repeat(BAR_CELLS - filled));
  const parts = [
    colour.bold(label),
    totalBytes ? `${bar}  ${Math.floor(fraction * 100)}%` : formatSize(doneBytes),
    count,
    bytesPerMs > 0 && `${formatSize(bytesPerMs * 1000)}/s`,
    bytesPerMs > 0 && leftBytes > 0 && `${formatDuration(leftBytes / bytesPerMs)} left`,
  ];
  return parts.filter(Boolean).join('  ') + (status ? `\n${colour.dim(status)}` : '');
}

export class ProgressBar {
  // The cursor stays visible, so that no way of dying can leave it hidden.
  readonly #draw = createLogUpdate(process.stderr, { showCursor: true });
  readonly #timer: NodeJS.Timeout;

  /** Nothing is drawn while `current` gives nothing. */
  constructor(current: () => Progress | undefined) {
    this.#timer = setInterval(() => {
      const progress = current();
      if (progress) this.#draw(describeBar(progress));
    }, REDRAW_INTERVAL_MS);
  }

  /** Makes room for a message. The bar comes back below it. */
  clear(): void {
    this.#draw.clear();
  }

  close(): void {
    clearInterval(this.#timer);
    this.clear();
  }
}
