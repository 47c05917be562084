// A month of seeded web logs: a gzipped file a day, and the same lines as one plain file. Both also come with three bad
// records added, so a job that sets those aside must give the result of the clean logs.

import { appendFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import { makeOnce, type CaseContext } from './trial.ts';

const SEED = 7;
const DAYS = 30;
const RECORDS = 10_000_000;
const PATHS = 100_000;
const MAX_RESPONSE_BYTES = 100_000;
const SECONDS_PER_DAY = 86_400;

export const BAD_RECORD = 'cut short GET /it';

/** For each day that has a bad record, the share of its records that come before that one. */
const BAD_PLACES = new Map([
  [7, 0.3],
  [18, 0.6],
  [DAYS, 0.9],
]);

export const BAD_RECORD_COUNT = BAD_PLACES.size;

export interface DailyLogs {
  folder: string;
  recordCount: number;
  days: string[];
  nextDay: string;
  /** `days`, with the bad records. */
  badDays: string[];
  plainFile: string;
  badPlainFile: string;
}

function recordsOf(day: number, count: number, random: SeededRandom): string[] {
  return Array.from({ length: count }, (_, index) => {
    const time = 1_700_000_000 + Math.floor((day + index / count) * SECONDS_PER_DAY);
    // A path's share of the requests is inverse to its rank.
    const path = `/items/${Math.floor(PATHS ** random.fraction())}`;
    return `${time} GET ${path} 200 ${random.below(MAX_RESPONSE_BYTES)}\n`;
  });
}

function writeLogs(logs: DailyLogs): void {
  mkdirSync(logs.folder);
  const random = new SeededRandom(SEED);
  const write = (path: string, text: string): void => writeFileSync(path, gzipSync(text, { level: 1 }));
  for (const [index, path] of [...logs.days, logs.nextDay].entries()) {
    const records = recordsOf(index + 1, logs.recordCount / DAYS, random);
    const text = records.join('');
    write(path, text);
    if (path === logs.nextDay) return;
    const place = BAD_PLACES.get(index + 1);
    if (place !== undefined) records.splice(Math.floor(place * records.length), 0, `${BAD_RECORD}\n`);
    const badText = place === undefined ? text : records.join('');
    if (place !== undefined) write(logs.badDays[index]!, badText);
    appendFileSync(logs.plainFile, text);
    appendFileSync(logs.badPlainFile, badText);
  }
}

export async function dailyLogsOf(context: CaseContext): Promise<DailyLogs> {
  const recordCount = DAYS * context.scaled(RECORDS / DAYS);
  const folder = join(context.settings.outDir, `logs-${recordCount}`);
  const pathOf = (day: number, mark = ''): string => join(folder, `day-${day}${mark}.log.gz`);
  const numbers = Array.from({ length: DAYS }, (_, index) => index + 1);
  const logs: DailyLogs = {
    folder,
    recordCount,
    days: numbers.map((day) => pathOf(day)),
    nextDay: pathOf(DAYS + 1),
    badDays: numbers.map((day) => pathOf(day, BAD_PLACES.has(day) ? '-bad' : '')),
    plainFile: join(folder, 'month.log'),
    badPlainFile: join(folder, 'month-bad.log'),
  };
  await makeOnce(folder, () => writeLogs(logs));
  return logs;
}
