// Samples memory, open files and disk use, and judges whether they stay flat.

import { readFileSync, readdirSync } from 'node:fs';
import { median } from '../../bench/statistics.ts';
import { KIB, MIB } from '../../src/base/index.ts';
import type { Host } from './host.ts';
import type { Site } from './site.ts';
import { fail, say } from './verdict.ts';

/** A shorter round is all warm-up: heaps, caches and the log are still growing to their sizes. */
const LEAST_JUDGED_MINUTES = 20;
const PERIODS = 5;
const ALLOWED_GROWTH = 1.1;

interface Gauge {
  name: string;
  read: () => number;
  /** What it may rise by beyond `ALLOWED_GROWTH`, as it rises and falls in normal work. */
  swing: number;
  samples: { atMs: number; value: number }[];
}

function residentMib({ pid }: Host): number {
  return (Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))[1]) * KIB) / MIB;
}

export class Resources {
  readonly #gauges: Gauge[];
  readonly #startMs = performance.now();

  constructor({ hosts, veterans }: Site) {
    const gauge = (name, swing, read): Gauge => ({ name, swing, read, samples: [] });
    this.#gauges = [
      ...veterans.map((host) => gauge(`memory of ${host.name}, MiB`, 10, () => residentMib(host))),
      ...veterans.map((host) =>
        gauge(`open files of ${host.name}`, 10, () => readdirSync(`/proc/${host.pid}/fd`).length),
      ),
      // Blocks move between hosts, and a log grows by 4 MiB between snapshots.
      gauge('disk use of all, MiB', 4 * hosts.length, () =>
        hosts.reduce((sum, host) => sum + host.usedBytes / MIB, 0),
      ),
    ];
  }

  /** Call it between faults. */
  sample(): void {
    const atMs = performance.now() - this.#startMs;
    for (const { read, samples } of this.#gauges) samples.push({ atMs, value: read() });
  }

  /** Compares the last fifth of the round with the third. */
  judge(minutes: number): void {
    const periodMs = (performance.now() - this.#startMs) / PERIODS;
    const isJudged = minutes >= LEAST_JUDGED_MINUTES;
    say(
      `Medians of each fifth${isJudged ? '' : `, which are judged from ${LEAST_JUDGED_MINUTES} minutes up`}:`,
    );
    for (const { name, swing, samples } of this.#gauges) {
      const periods = Map.groupBy(samples, ({ atMs }) => Math.floor(atMs / periodMs));
      const medians = [...periods.values()].map((period) => median(period.map(({ value }) => value)));
      say(`  ${name.padEnd(24)}${medians.map((value) => value.toFixed(0).padStart(6)).join('')}`);
      if (isJudged && medians.at(-1) > medians[2] * ALLOWED_GROWTH + swing)
        fail(`The ${name} keeps growing.`);
    }
  }
}
