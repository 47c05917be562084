// Rows that come from compiled code, and rows that `emit` writes from their cells, held against the plain ways.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { Emitter } from '../../../src/workers/modules/emitter.ts';
import { Batch } from '../../../src/workers/rows/batch.ts';
import { JsonWriter } from '../../../src/workers/rows/json-writer.ts';
import { NULL, NUMBER, OTHER_JSON, TEXT } from '../../../src/workers/rows/source.ts';
import { numberOf, parseJson } from '../../../src/workers/rows/values.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { attemptIn } from '../in-process.ts';

const FIELDS = ['repeating', 'any "text"', 'number', 'other'];
const BATCH_ROWS = 250;

const text = (unit) =>
  fc.string({ unit: fc.constantFrom(...unit), maxLength: 18 }).map((each) => [TEXT, each]);
const numberCell = fc
  .oneof(
    fc.stringMatching(/^-?(0|[1-9]\d{0,9})(\.\d{1,9})?$/),
    fc.constantFrom('0', '-0', '0.0', '1e3', '1E-7', '0.000001', '0.0000009', '12.50', '100', '1e-999'),
  )
  .map((each) => [NUMBER, each]);
const otherCell = fc.constantFrom(
  [NULL, ''],
  [TEXT, ''],
  [OTHER_JSON, 'true'],
  [OTHER_JSON, '[1.0]'],
  [OTHER_JSON, '"\\uD83D"'],
);
const rowCells = fc.tuple(text('a\0é'), text('ab"\\\n\x7f\x1f東😀'), numberCell, otherCell);
const SAMPLES = await fc.sample(rowCells, { seed: 7, numRuns: 10_000 });
/** The first column repeats at first, and then has more values than are kept. */
const ROWS = SAMPLES.map(([first, ...rest], row) => [
  row < BATCH_ROWS ? [TEXT, `v${row % 3}`] : first,
  ...rest,
]);

function* batches() {
  const writer = new JsonWriter();
  const fields = [...FIELDS];
  for (let first = 0; first < ROWS.length; first += BATCH_ROWS) {
    const cells = ROWS.slice(first, first + BATCH_ROWS).flat();
    const parts = cells.map(([, spelling]) => Buffer.from(spelling));
    let at = 0;
    const bounds = Uint32Array.from(parts.flatMap(({ length }) => [at, (at += length)]));
    const kinds = Uint8Array.from(cells, ([kind]) => kind);
    yield new Batch({ length: BATCH_ROWS, fields, bytes: Buffer.concat(parts), bounds, kinds }, writer);
  }
}

function valueOf([kind, spelling]) {
  if (kind === TEXT) return spelling;
  if (kind === NULL) return null;
  return kind === NUMBER ? numberOf(spelling) : parseJson(spelling);
}

test('every row is a plain object with the values of its cells', () => {
  const rows = [...batches()].flatMap((batch) => Array.from(batch, (_, row) => batch.row(row)));
  expect(rows).toStrictEqual(
    ROWS.map((cells) => Object.fromEntries(cells.map((cell, column) => [FIELDS[column], valueOf(cell)]))),
  );
});

const CHANGES = [
  (row) => (row.repeating += '!'),
  (row) => (row.number = String(row.number)),
  (row) => (row.added = 1),
  (row) => delete row.other,
  (row) => Array.isArray(row.other) && row.other.push(2),
  (row) => Object.defineProperty(row, 'toJSON', { value: () => 'replaced' }),
  (row) => Object.setPrototypeOf(row, { toJSON: () => 'inherited' }),
  (row) => {
    const { repeating } = row;
    delete row.repeating;
    row.repeating = repeating;
  },
];

function emitted(usesCells) {
  const written = [];
  const sink = { addLines: (lines) => void written.push(Buffer.from(lines)) };
  const emitter = new Emitter({ separator: '\t', newline: 'any' }, sink, attemptIn(temporaryFolder()), true);
  let copiedCount = 0;
  for (const batch of batches()) {
    emitter.batch = usesCells ? batch : undefined;
    for (let index = 0, earlier; index < batch.length; index++) {
      const row = batch.row(index);
      CHANGES[index % 23]?.(row);
      if (usesCells && batch.findUnchanged(row) >= 0) copiedCount++;
      emitter.emit(row);
      emitter.emit('key', index % 2 ? earlier : row);
      earlier = row;
    }
  }
  emitter.close();
  return { lines: Buffer.concat(written).toString().split('\n'), copiedCount };
}

test('a row is emitted alike from its cells and from its object, whatever was done to it', () => {
  const { lines, copiedCount } = emitted(true);
  expect(lines).toEqual(emitted(false).lines);
  expect(copiedCount).toBeGreaterThan(ROWS.length / 10);
});
