// The interface that a JavaScript or TypeScript module is written to.

import { expect, test } from 'vitest';
import { bytes, errorOf, lines, outputOf, succeed } from './shell.ts';

const WORDS = `export function maple(line, emit) { for (const word of line.split(' ')) emit(word, 1); }`;
const ADD = `function (key, values, emit) {
  let total = 0;
  for (const value of values) total += Number(value);
  emit(key, total);
}`;
const WORD_COUNT = `${WORDS}\nexport const combine = 'sum';\nexport const juice = ${ADD};`;
const COMMON_JS = `module.exports = { maple(line, emit) { line.split(' ').forEach((word) => emit(word, 1)); }, juice: 'sum' };`;
const TEXT = 'żółw fig\nfig\n';
const COUNTS = 'fig\t2\nżółw\t1\n';

function resultOf(module: string, options = '', text: string | Buffer = TEXT) {
  return outputOf(`maplejuice run m.mjs in ${options}`, { 'm.mjs': module, in: text });
}

test.each([
  ['count.js', `\ufeff${WORD_COUNT.replaceAll('\n', '\r\n')}`],
  ['my count #1.mjs', `export default { maple: ${WORDS.replace('export ', '')}, juice: 'sum' };`],
  ['COUNT.CJS', COMMON_JS],
  [
    'count.ts',
    `import type { Emit } from 'maplejuice';\n${WORD_COUNT.replace('line, emit', 'line: string, emit: Emit')}`,
  ],
])('%s is a module, and needs no node on the PATH', async (name, module) => {
  const line = `mkdir bin; ln -s "$BASH" bin; PATH=$PWD/bin maplejuice run '${name}' in`;
  expect(await outputOf(line, { [name]: module, in: TEXT })).toBe(COUNTS);
});

test.each([
  [
    'an instance of a class',
    `class Job {
      #count = 0;
      maple(line, emit) { emit(++this.#count, line); }
      juice(key, [value], emit) { emit(key, value + this.#count); }
    }
    export default new Job();`,
    '1\ta0\n2\tb0\n',
  ],
  [
    'an object beside named exports',
    `export default { setup() { this.name = 'n'; }, mapleBytes(lines, emit) { emit(this.name, lines.length); } };
    export const options = { separator: ',' };`,
    'n,4\n',
  ],
])('%s keeps its methods, and is their this', async (_name, module, result) => {
  expect(await resultOf(module, '', 'a\nb\n')).toBe(result);
});

test('a package.json above --tmp has no say in how a module loads', async () => {
  const files = { 'package.json': '{"type":"module"}', 'old.js': COMMON_JS, 'new.js': WORD_COUNT, in: TEXT };
  const line = 'maplejuice run --maple old.js --juice new.js in --tmp . --log-dir logs && ls logs';
  expect(await outputOf(line, files)).toBe(COUNTS);
});

test('a .js file with a #! line is an executable', async () => {
  const files = { 'm.js': '#!/bin/sh\necho script', in: TEXT };
  expect(await outputOf('maplejuice run --maple m.js in', files)).toBe('script\n');
});

test('modules, built-ins and commands mix', async () => {
  const line = `maplejuice run --maple m.mjs --juice 'cut -f1 | uniq' in &&
    maplejuice run --maple builtin:wordcount --combine m.mjs --juice m.mjs in`;
  expect(await outputOf(line, { 'm.mjs': WORD_COUNT, in: TEXT })).toBe(`fig\nżółw\n${COUNTS}`);
});

test('async functions are awaited, and setup and finish run once for each task', async () => {
  const module = `const later = () => new Promise((resolve) => setTimeout(resolve));
    let seen;
    export async function setup() { await later(); seen = 0; }
    export async function maple(line, emit) { await later(); seen++; emit('line', line); }
    export async function juice(key, values, emit) { await later(); seen++; emit(key, [...values].join()); }
    export async function finish(emit, { phase }) { await later(); emit(phase, seen); }`;
  expect(await resultOf(module, '--maples 2', 'a\nb\nc\nd\n')).toBe('line\ta,b,c,d\nmaple\t2,2\njuice\t2\n');
});

test("setup runs before a combiner that follows no maple, or another program's", async () => {
  const module = `let joint;
    export function setup() { joint = '+'; }
    export function combine(key, values, emit) { emit(key, [...values].join(joint)); }`;
  const files = { 'm.mjs': module, in: 'k\t1\nk\t2\n' };
  for (const programs of ['m.mjs', '--maple cat --combine m.mjs --juice cat'])
    expect(await outputOf(`maplejuice run ${programs} in`, files)).toBe('k\t1+2\n');
});

test('the context gives the file, header, variables, phase, folder and counters', async () => {
  const module = `import { readFileSync } from 'node:fs';
    export function maple(line, emit, context) {
      const { file, header, env, phase, dir } = context;
      emit(line, [file, header, env.MAPLEJUICE_INPUT, env.MAPLEJUICE_HEADER, env.A, phase, readFileSync(dir + '/note'), readFileSync('note')].join());
      context.count('rows');
    }
    export function combine(key, [value], emit, { phase }) { emit(key, value + ';' + phase); }
    export function juice(key, [value], emit, { phase, header, count }) {
      emit(key, value + ';' + phase + header);
      count('rows', 10);
      console.log('logged', key);
    }`;
  const files = { 'm.mjs': module, a: 'h1\nx\n', b: 'h2\ny\n', note: 'N' };
  const line = 'maplejuice run m.mjs a ./b --header --env A=1 --file note --log-dir logs; cat logs/*';
  const { stdout, stderr } = await succeed(line, files);
  expect(stdout).toBe(
    'x\ta,h1,a,h1,1,maple,N,N;combine;juiceh1\ny\t./b,h2,./b,h2,1,maple,N,N;combine;juiceh1\nlogged x\nlogged y\n',
  );
  expect(stderr).toContain('  rows: 22\n');
});

test('all that a module logs arrives, however much it is', async () => {
  const files = { 'm.mjs': `export function maple() { console.log('x'.repeat(999_999)); }`, in: 'x' };
  expect(await outputOf('maplejuice run m.mjs in --log-dir logs; wc -c <logs/maple-1.1.log', files)).toBe(
    '1000000\n',
  );
});

test('imports resolve from the working folder, so they need --file', async () => {
  const files = {
    'm.mjs': `export { maple } from './lib/words.ts';\nexport { juice } from 'adder';`,
    'lib/words.ts': WORDS,
    'node_modules/adder/index.js': `exports.juice = ${ADD}`,
    in: TEXT,
  };
  expect(await errorOf('maplejuice run m.mjs in', files)).toMatch(/Cannot find .*with --file/);
  expect(await outputOf('maplejuice run m.mjs in --file lib --file node_modules', files)).toBe(COUNTS);
});

test("a module's options are defaults, which the command line overrides", async () => {
  const module = `export const options = { separator: ',', maples: 4, split: false, env: { A: 'a', B: 'b' } };
    let count = 0;
    export function maple() { count++; }
    export function finish(emit, { env }) { emit(env.A + env.B, count); }`;
  expect(await resultOf(module)).toBe('ab,2\n');
  expect(await resultOf(module, '--separator : --env B=c')).toBe('ac:2\n');
});

test('each stage is fed by the one before, and has its own options', async () => {
  const module = `${WORDS.replace('export function maple', 'function words')}
    export const stages = [
      { maple: words, combine: 'sum', juice: 'sum', options: { juices: 2, partitioner: 'hash' } },
      {
        maple(line, emit) { emit(...line.split('\\t').reverse()); },
        juice(count, words, emit) { emit(count, [...words].join()); },
      },
    ];`;
  expect(await resultOf(module, '', 'd a b\nc a d\n')).toBe('1\tb,c\n2\ta,d\n');
});

test('mapleBytes gets whole lines of any bytes, and may emit keys, lines or records', async () => {
  const module = `export function mapleBytes(lines, emit) {
      emit.keys(lines, Uint32Array.of(0, 1, 1, 2), 1);
      emit.lines(lines);
      emit(lines.subarray(0, 2), lines.length);
    }`;
  const outcome = await succeed('maplejuice run m.mjs in', { 'm.mjs': module, in: bytes('a\xff\r\nz\n') });
  expect(outcome.bytes).toEqual(bytes('a\t1\na\xff\na\xff\t5\nz\n\xff\t1\n'));
});

test('numbers, big integers and booleans are written as text, and a key may stand alone', async () => {
  const module = `export const options = { juices: 0 };
    export function maple(line, emit) { emit(1, -2.5); emit(2n ** 70n, true); emit('alone'); emit('', ''); emit('t', 'a\\tb'); }`;
  expect(await resultOf(module, '', 'x')).toBe('1\t-2.5\n1180591620717411303424\ttrue\nalone\n\t\nt\ta\tb\n');
});

test('a key with more values than --memory holds is streamed in input order', async () => {
  const module = `export function maple(line, emit) { emit('hot', line); }
    export function juice(key, values, emit) {
      let next = 0;
      for (const value of values) if (Number(value) === next) next++;
      emit(key, next);
    }`;
  const text = lines(200_000, (index) => index);
  expect(await resultOf(module, '--memory 256K --maples 2', text)).toBe('hot\t200000\n');
});

test('text that is not UTF-8 reaches maple only with --encoding', async () => {
  const text = bytes('ok\ncaf\xe9\n');
  expect(await errorOf('maplejuice run m.mjs in', { 'm.mjs': WORD_COUNT, in: text })).toMatch(
    /in is not UTF-8.*--encoding[^]*input: {2}in, bytes 0 to 8, line 2\n/,
  );
  expect(await resultOf(WORD_COUNT, '--encoding latin1', text)).toBe('café\t1\nok\t1\n');
});
