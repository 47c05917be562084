import { expect, test } from 'vitest';
import { jobTable } from '../../../src/cli/jobs/listing.ts';
import type { JobHeading } from '../../../src/jobs/methods.ts';

function rowsOf(...names: string[]): string[] {
  const jobs = names.map((name): JobHeading => ({
    id: 'job-0001',
    command: 'run',
    description: 'run wordcount in',
    commandLine: `maplejuice run wordcount in --name '${name}'`,
    name,
    user: 'ann',
    host: 'vm1',
    state: 'queued',
    submittedMs: 0,
    matches: [],
    skips: {},
  }));
  return jobTable(jobs).slice(1);
}

test('the list of jobs spells out characters that would change the direction of a row', () => {
  const [row] = rowsOf('a\u202eb\u2067c');
  expect(row).toContain("a\\u202eb\\u2067c  ann@vm1  maplejuice run wordcount in --name 'a\\u202eb\\u2067c'");
});

test.each([
  ['夜間', 4],
  ['ジョブ', 6],
  ['집계', 4],
  ['🍁', 2],
  ['cafe\u0301', 4],
  ['مرحبا', 5],
])('the label %s is padded as %i columns of a terminal', (name, width) => {
  const [row] = rowsOf(name, 'ten-letter');
  expect(row).toContain(`${name}${' '.repeat(10 - width)}  ann@vm1`);
});
