// Numbers and times, as the pages write them. Sizes and durations read as they do at the command line.

import { formatDuration, formatSize } from '../../base/index.ts';

const GROUPED = new Intl.NumberFormat('en');

export const size = formatSize;

export function duration(durationMs: number): string {
  return durationMs < 1000 ? `${Math.max(0, Math.round(durationMs))} ms` : formatDuration(durationMs);
}

export function number(value: number): string {
  return GROUPED.format(value);
}

export function count(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? '' : 's'}`;
}

export function times(ratio: number): string {
  return `${ratio < 10 ? ratio.toFixed(1) : number(Math.round(ratio))}×`;
}

/** In the browser's time zone, and without the date if it is today's. Swedish writes it as ISO 8601 does. */
export function moment(timeMs: number): string {
  return new Date(timeMs).toLocaleString('sv').replace(`${new Date().toLocaleDateString('sv')} `, '');
}

export function compareNaturally(one: string, other: string): number {
  return one.localeCompare(other, 'en', { numeric: true });
}
