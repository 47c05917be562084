// The built-in `join`, on the real plan and tasks in this thread, against a join of two nested loops.

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { keyOfNumber } from '../../../exe_src/join/maple.ts';
import { openInputs } from '../../../src/jobs/inputs.ts';
import { planRun } from '../../../src/jobs/plan.ts';
import { ProgramFinder, resolveStages } from '../../../src/jobs/stages.ts';
import { localFileSystem } from '../../../src/storage/local.ts';
import { parseLocation, tagged } from '../../../src/storage/location.ts';
import { listSources } from '../../../src/storage/storage.ts';
import { executeTask } from '../../../src/workers/tasks/execute.ts';
import { attemptIn, inFolder } from '../../workers/in-process.ts';

type Row = Record<string, unknown>;
type File = { format: 'csv' | 'jsonl'; rows: Row[] };

const signal = new AbortController().signal;

function textOf({ format, rows }: File) {
  if (format === 'jsonl') return rows.map((row) => `${JSON.stringify(row)}\n`).join('');
  const lineOf = (cells) => `${cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(',')}\n`;
  return [Object.keys(rows[0]), ...rows.map(Object.values)].map(lineOf).join('');
}

function runJoin(sides: File[][], options, memoryBytes = 2 ** 24): Promise<string> {
  return inFolder(async (folder) => {
    const locations = sides.flatMap((files, side) =>
      files.map((file, index) => {
        const path = join(folder, `${side}-${index}.${file.format}`);
        writeFileSync(path, textOf(file));
        return tagged(parseLocation(path), side === 0 ? 'left' : 'right');
      }),
    );
    const finder = new ProgramFinder({}, undefined, undefined, options.env);
    const stages = await resolveStages({ app: 'join' }, options, finder);
    const sources = await listSources(localFileSystem, locations, { signal });
    const inputs = await openInputs(sources, undefined, folder, signal, stages);
    const plan = planRun({
      stages,
      inputs,
      shippedFolder: join(import.meta.dirname, '../../../bench/jobs'),
      slots: 1,
      memoryBytes,
    });
    let results = [];
    for (let next; !(next = plan.next(results)).done;) {
      results = [];
      for (const { id, task } of next.value.tasks) {
        const outcome = await executeTask(task, attemptIn(join(folder, id)));
        if (outcome.state === 'failed') throw new Error(outcome.failure.message);
        results.push(outcome.result);
      }
    }
    return results.map(({ lines }) => (lines ? readFileSync(lines.path, 'utf8') : '')).join('');
  });
}

function plainJoin(sides: File[][], keys: string[], how: string): string[] {
  const [lefts, rights] = sides.map((files) => files.flatMap(({ rows }) => rows));
  const [leftNames, rightNames] = [lefts, rights].map((rows) => [...new Set(rows.flatMap(Object.keys))]);
  const half = (row: Row, names: string[], others: string[], tag: string) =>
    names.map((name) => [others.includes(name) ? `${tag}.${name}` : name, row[name] ?? null]);
  const valueOf = (cell) =>
    /^-?[1-9]\d*\.\d+$/.test(cell) ? String(Number(cell)) : String(cell).replace(/^true$/i, 'true');
  const areEqual = (a, b) => (typeof a === typeof b ? a === b : valueOf(a) === valueOf(b));
  const isMatch = (left: Row, right: Row) =>
    keys.every((key) => (left[key] ?? '') !== '' && areEqual(left[key], right[key] ?? ''));
  return lefts.flatMap((left) => {
    const matches = rights.filter((right) => isMatch(left, right));
    return (matches.length === 0 && how === 'left' ? [{}] : matches).map((right) =>
      JSON.stringify(
        Object.fromEntries([
          ...half(left, leftNames, rightNames, 'left'),
          ...half(right, rightNames, leftNames, 'right'),
        ]),
      ),
    );
  });
}

const text = fc.string({
  unit: fc.constantFrom(...'ab ,"\\\n\t\x01\x02\x1fé😀'),
  maxLength: 40,
  size: 'medium',
});
const keyText = fc.constantFrom(
  '',
  '7',
  '007',
  '7 ',
  'a',
  'a\x01a',
  'a\t',
  '"',
  'é'.repeat(20),
  '-1.5',
  '-1.50',
  '7.0',
  'true',
  'True',
);
const cells = {
  csv: { key: keyText, other: text },
  jsonl: {
    key: fc.oneof(keyText, fc.constantFrom(7, -1.5, null, true)),
    other: fc.oneof(text, fc.integer(), fc.constantFrom(null, false, [1, { a: '\x01' }])),
  },
};
const names = fc.shuffledSubarray(['k', 'j', 'a', 'b', 'näme "x"', '[y'], { minLength: 0 });

const file: fc.Arbitrary<File> = fc
  .tuple(fc.constantFrom('csv', 'jsonl'), names)
  .chain(([format, chosen]) => {
    const fields = [...new Set([...chosen, 'k', 'j', 'id'])];
    const cellOf = (name) =>
      name === 'id' ? fc.constant('1') : cells[format][/^[kj]$/.test(name) ? 'key' : 'other'];
    const model = Object.fromEntries(fields.map((name) => [name, cellOf(name)]));
    const whole = fc.record(model);
    const partial = format === 'csv' ? whole : fc.record(model, { requiredKeys: [] });
    const rows = fc.tuple(
      fc.array(partial, { maxLength: 6 }),
      fc.array(whole, { minLength: 1, maxLength: 30, size: 'max' }),
    );
    return rows.map((lists) => ({ format, rows: lists.flat() }));
  });

test('it gives the rows of two nested loops, in the same bytes however the work is divided', async () => {
  const side = fc.array(file, { minLength: 1, maxLength: 3 });
  const count = fc.integer({ min: 1, max: 6 });
  const keys = fc.constantFrom(['k'], ['k', 'j']);
  await fc.assert(
    fc.asyncProperty(
      side,
      side,
      keys,
      fc.constantFrom('inner', 'left'),
      count,
      count,
      async (left, right, on, how, maples, juices) => {
        const env = { ON: on.map((key) => `${key}=${key}`).join(), HOW: how };
        const output = await runJoin([left, right], { env, maples: 1, juices: 1 });
        expect(output.split('\n').slice(0, -1).sort()).toEqual(plainJoin([left, right], on, how).sort());
        expect(await runJoin([left, right], { env, maples, juices }, 2 ** 15)).toBe(output);
      },
    ),
    { seed: 1, numRuns: 20 },
  );
});

test.each(['inner', 'left'])('HOW=%s gives the same for keys whose left rows go to disk', async (how) => {
  const rowsOf = (keys: string[], count: number) =>
    Array.from({ length: count }, (_, index) => ({ k: keys[index % keys.length], n: `${index}`.repeat(20) }));
  const sides: File[][] = [
    [{ format: 'csv', rows: rowsOf(['a', 'b', 'c', ''], 2000) }],
    [{ format: 'jsonl', rows: rowsOf(['a', 'c', 'd'], 9) }],
  ];
  const env = { ON: 'k=k', HOW: how };
  const output = await runJoin(sides, { env }, 2 ** 15);
  expect(output.split('\n').slice(0, -1).sort()).toEqual(plainJoin(sides, ['k'], how).sort());
  expect(await runJoin(sides, { env })).toBe(output);
});

test('files with more orders of columns than have short layouts are joined by name', async () => {
  const files = Array.from({ length: 40 }, (_, n): File => ({
    format: 'csv',
    rows: [{ [`f${n}`]: 'x', k: '1' }],
  }));
  const sides = [files, files.slice(0, 2)];
  const output = await runJoin(sides, { env: { ON: 'k=k' }, maples: 1 });
  expect(output.split('\n').slice(0, -1).sort()).toEqual(plainJoin(sides, ['k'], 'inner').sort());
});

test.each([
  ['7.0', '7'],
  ['70e-1', '7'],
  ['1.5E+3', '1500'],
  ['-0.0', '0'],
  ['-0.050', '-0.05'],
  ['9007199254740993.00', '9007199254740993'],
  ['10e999999999', '1e1000000000'],
])('the number %s has the key %s', (number, key) => {
  expect(keyOfNumber(number)).toBe(key);
});
