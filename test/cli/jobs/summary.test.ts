// What the summary of a job that succeeded says of its tasks: counters, stderr and warnings.

import { expect, test } from 'vitest';
import { RemarkCollector } from '../../../src/jobs/report.ts';
import { lines, outputOf, succeed } from './shell.ts';

const REPORT = `maplejuice run --maple 'cat >&2' in -o out`;

test('a counter takes a number in any decimal form', async () => {
  const amounts = ['1e-05', '.5', '5.', '+2E2', ' -1 ', '3\r'];
  const files = {
    in: `${lines(6, (index) => `reporter:counter:g,${index},${amounts[index]}`)}reporter:counter: g , 5 ,1`,
  };
  const summary = JSON.parse(await outputOf(`${REPORT} --json --newline lf`, files));
  expect(summary.counters).toEqual({ 'g.0': 0.00001, 'g.1': 0.5, 'g.2': 5, 'g.3': 200, 'g.4': -1, 'g.5': 4 });
  expect([summary.warnings, summary.stderr]).toEqual([[], undefined]);
});

test.each([1, 7])('fractions add exactly in %i tasks', async (maples) => {
  const files = {
    in: lines(300, () => 'reporter:counter:g,tenths,0.1\nreporter:counter:g,thirds,0.3333333333333333'),
  };
  const { counters } = JSON.parse(await outputOf(`${REPORT} --json --maples ${maples}`, files));
  expect(counters).toEqual({ 'g.tenths': 30, 'g.thirds': 99.99999999999999 });
});

test.each(['counter:g,n,many', 'counter:g,1', 'counter:g,n,1e999', 'state:busy'])(
  'the malformed line reporter:%s is reported once for the job',
  async (line) => {
    const { stderr } = await succeed(`${REPORT} --maples 3`, { in: lines(9, () => `reporter:${line}`) });
    expect(stderr.split('\n').slice(1, -1)).toEqual([
      expect.stringContaining(`warning: The line "reporter:${line}" was ignored`),
    ]);
  },
);

test('the summary says how many tasks wrote to stderr, and gives the last line as short, plain text', async () => {
  const files = { in: `${'a'.repeat(310)}\n\x1b[31mbad\x07${'x'.repeat(300)}\n\n` };
  const lastLine = `bad\x07${'x'.repeat(196)}...`;
  const { stderr, stdout } = await succeed(
    `${REPORT} --maples 2; ${REPORT} --force --json --maples 2`,
    files,
  );
  expect(stderr).toContain(
    `2 tasks wrote to stderr (--log-dir DIR keeps all of it). The last line, from maple-2: ${lastLine.replace('\x07', '\\x07')}\n`,
  );
  expect(JSON.parse(stdout).stderr).toEqual({ tasks: 2, task: 'maple-2', lastLine });
});

test('a summary holds the first warning of each topic, and ten at most', () => {
  const collector = new RemarkCollector();
  for (let task = 0; task < 26; task++)
    collector.add(`maple-${task}`, { warnings: [{ topic: String(task % 13), message: `from ${task}` }] });
  expect(collector.remarks.warnings).toEqual([
    ...Array.from({ length: 10 }, (_, task) => `from ${task}`),
    '3 more warnings left out.',
  ]);
});
