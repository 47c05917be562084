// Numbers, times and names, as the pages write them. Sizes and durations read as they do at the command line.

import { formatDuration, formatPeriod, formatSize, shellWord } from '../../base/index.ts';

const GROUPED = new Intl.NumberFormat('en');

export const size = formatSize;

export function duration(durationMs: number): string {
  return durationMs < 1000 ? `${Math.max(0, Math.round(durationMs))} ms` : formatDuration(durationMs);
}

export function timeLeft(remainingMs: number): string {
  return remainingMs < 1000 ? 'no time' : formatPeriod(remainingMs);
}

/** For a command in a shell. A slash in front leaves the name the same, and keeps it from being an option. */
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

/** In the browser's time zone, and without the date if it is today's. Swedish writes it as ISO 8601 does. */
export function dateTime(timeMs: number): string {
  return new Date(timeMs).toLocaleString('sv').replace(`${new Date().toLocaleDateString('sv')} `, '');
}

export function compareNaturally(one: string, other: string): number {
  return one.localeCompare(other, 'en', { numeric: true });
}
