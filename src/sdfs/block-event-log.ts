// Writes what happens to blocks to the node log. Events of one kind that follow each other closely share a line, so
// that every block is counted and a large repair still takes only a line or two a second.

import { formatCount, formatSize, quote, type Log } from '../base/index.ts';
import type { Usage } from './blocks/methods.ts';
import type { Block } from './state/block-table.ts';

const LINE_EVERY_MS = 5000;
const MAX_NAMES = 3;

interface Tally extends Usage {
  names: Set<string>;
}

export function describeUsage({ blockCount, sizeBytes }: Usage): string {
  return `${formatCount(blockCount, 'block')} (${formatSize(sizeBytes)})`;
}

export function usageOf(blocks: readonly { sizeBytes: number }[]): Usage {
  return { blockCount: blocks.length, sizeBytes: blocks.reduce((sum, block) => sum + block.sizeBytes, 0) };
}

export class BlockEventLog {
  readonly #log: Log;
  readonly #level: keyof Log;
  /** The headings that were written lately, each with the events that are waiting for its next line. */
  readonly #pending = new Map<string, { tally: Tally; timer: NodeJS.Timeout }>();

  constructor(log: Log, level: keyof Log) {
    this.#log = log;
    this.#level = level;
  }

  addBlocks(heading: string, blocks: readonly Block[]): void {
    const names = blocks.map(({ file }) => file.name).filter((name) => name !== '');
    this.add(heading, usageOf(blocks), names);
  }

  add(heading: string, usage: Usage, names: readonly string[] = []): void {
    const pending = this.#pending.get(heading);
    const tally = pending?.tally ?? emptyTally();
    tally.blockCount += usage.blockCount;
    tally.sizeBytes += usage.sizeBytes;
    for (const name of names) if (tally.names.size <= MAX_NAMES) tally.names.add(name);
    if (!pending) this.#writeAndWait(heading, tally);
  }

  close(): void {
    for (const [heading, { tally, timer }] of this.#pending) {
      clearTimeout(timer);
      this.#write(heading, tally);
    }
    this.#pending.clear();
  }

  #writeAndWait(heading: string, written: Tally): void {
    if (written.blockCount === 0) {
      this.#pending.delete(heading);
      return;
    }
    this.#write(heading, written);
    const tally = emptyTally();
    const timer = setTimeout(() => this.#writeAndWait(heading, tally), LINE_EVERY_MS).unref();
    this.#pending.set(heading, { tally, timer });
  }

  #write(heading: string, tally: Tally): void {
    if (tally.blockCount === 0) return;
    const names = [...tally.names].slice(0, MAX_NAMES).map(quote).join(', ');
    const files = `${names && ` of ${names}`}${tally.names.size > MAX_NAMES ? ' and more' : ''}`;
    this.#log[this.#level](`${heading}: ${describeUsage(tally)}${files}.`);
  }
}

function emptyTally(): Tally {
  return { blockCount: 0, sizeBytes: 0, names: new Set() };
}
