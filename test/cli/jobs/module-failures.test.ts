// Whatever a module does wrong fails its job with the reason.

import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { bytes, errorOf, outputOf, rerunOf, usageErrorOf } from './shell.ts';

const RUN = 'maplejuice run m.mjs in --attempts 1';

function mapleThat(body: string) {
  return { 'm.mjs': `export async function maple(line, emit) {\n${body}\n}`, in: 'a\nb\n' };
}

test('a throw names the place in the module and the line of the input, and can be rerun', async () => {
  const folder = temporaryFolder({
    ...mapleThat(`if (line === 'dd') throw new RangeError('no d');`),
    in: 'head\r\naa\r\nbb\r\ncc\r\ndd\r\n',
  });
  const report = await errorOf(`${RUN} --maples 2 --header`, folder);
  expect(report).toMatch(/m.mjs failed: RangeError: no d \(at m.mjs:2:\d+\)\./);
  expect(report).toContain('input:  in, bytes 11 to 22, line 5\n  line:   "dd"\n');
  expect(await outputOf(`${rerunOf(report)} --print-input`, folder)).toBe('cc\ndd\n');
});

test.each([
  ['process.exit(0)', 'called process.exit(0)'],
  ['await new Promise(() => {})', 'a promise that nothing will ever settle'],
  ["Promise.reject(new Error('stray'))", 'failed outside its own call: stray'],
  ['setImmediate(() => emit("k", 1))', 'emit was called after its task ended'],
  ['emit("k", {})', 'emitted an object as a value'],
  ['emit(undefined, 1)', 'emitted undefined as a key'],
  ['emit("k", "a\\nb")', 'holds a line end'],
  ['try { emit("a\\tb", 1); } catch {}', 'separator'],
])('%s fails the job', async (body, reason) => {
  expect(await errorOf(RUN, mapleThat(body))).toContain(reason);
});

test('an endless loop ends at the time-out', async () => {
  const files = mapleThat('for (;;);');
  files['m.mjs'] += '\nexport const options = { taskTimeout: 0.5 };';
  expect(await errorOf(RUN, files)).toMatch(/--task-timeout[^]*task: {3}maple-1/);
});

test('a Map that fills the heap fails the job', async () => {
  const files = mapleThat('for (const map = new Map(); ; ) map.set(map.size, new Array(1000).fill(0));');
  expect(await errorOf(`ulimit -c 0; ${RUN} --env NODE_OPTIONS=--max-old-space-size=48`, files)).toContain(
    'The module ran out of memory.',
  );
});

test('keys that are not UTF-8 are not merged on their way to juice', async () => {
  const files = { 'm.mjs': 'export function juice() {}', in: bytes('caf\xe9\ncaf\xe8\n') };
  expect(await errorOf(RUN, files)).toMatch(/is not UTF-8.*--encoding/);
});

test('a throw in juice names the key, and values cannot be read twice', async () => {
  const files = { 'm.mjs': 'export function juice(key, values) { [...values, ...values]; }', in: 'fig\t1' };
  expect(await errorOf(RUN, files)).toContain('failed on the key "fig": values can be read only once');
});

test.each([
  ['m.mjs', 'export function maple() {\n  emit(1 2);\n}', /SyntaxError: .* \(at m.mjs:2\)/],
  ['m.ts', 'enum A { B }\nexport function maple() {}', /erasable syntax only/],
  ['m.ts', `import { Maple } from 'maplejuice';`, /write import type/],
  ['m.mjs', 'export function run() {}', /exports no maple and no juice/],
  ['m.cjs', `exports.map = () => {}; exports.juice = 'sum';`, /has a map, .* Name it maple/],
  ['m.mjs', 'export default { maple() {}, reducer() {} };', /has a reducer, .* Name it juice/],
  ['m.mjs', `export const juice = 'mean';`, /a juice that is "mean"/],
  ['m.mjs', 'export function* maple() {}', /generator/],
  ['m.mjs', 'export const stages = [{}];', /Stage 1 of m.mjs/],
])('%s cannot be loaded: %j', async (name, module, reason) => {
  expect(await errorOf(`maplejuice run ${name} in`, { [name]: module, in: 'x' })).toMatch(reason);
});

test.each([
  ['{ reducers: 1 }', 'The option reducers of m.mjs is not known'],
  ['{ juices: -1 }', 'The option juices of m.mjs must be a whole number'],
  ['{ juices: 0 }', 'its juice would never run'],
])('the options %s are refused', async (options, message) => {
  const files = { 'm.mjs': `export const juice = 'sum', options = ${options};`, in: 'x' };
  expect(await usageErrorOf(RUN, files)).toContain(message);
});
