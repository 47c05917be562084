// Numbers, times and names, as the pages write them. Sizes and durations read as they do at the command line.

import { formatDuration, formatPeriod, formatSize, shellWord } from '../../base/format.ts';

const GROUPED = new Intl.NumberFormat('en');

export const size = formatSize;

export function duration(durationMs: number): string {
  return durationMs < 1000 ? `${Math.max(0, Math.round(durationMs))} ms` : formatDuration(durationMs);
}

export function timeLeft(remainingMs: number): string {
  return remainingMs < 1000 ? 'no time' : formatPeriod(remainingMs);
}

/**
 * Quotes an SDFS name for a shell. A leading slash does not change the name, and keeps it from looking like an option.
 */
export function shellName(name: string): string {
  return shellWord(name.startsWith('-') ? `/${name}` : name);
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

/**
 * Writes a time in the browser's zone, without the date if that is today. The Swedish locale gives ISO 8601's order.
 */
export function dateTime(timeMs: number): string {
  return new Date(timeMs).toLocaleString('sv').replace(`${new Date().toLocaleDateString('sv')} `, '');
}

export function compareNaturally(one: string, other: string): number {
  return one.localeCompare(other, 'en', { numeric: true });
}
