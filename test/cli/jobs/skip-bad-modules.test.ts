// Which records --skip-bad sets aside when the maple is a module or a built-in application.

import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { bytes, errorOf, lines } from './shell.ts';
import { placesOf, skipping } from './skipping.ts';

const FILES = { a: 'a\nBAD\nb\n', 'b.gz': gzipSync('c\nd\nBAD\n') };

function moduleThat(action: string): string {
  return `let total = 0;
    export function maple(line, emit, context) {
      total++;
      emit(line, 1);
      context.count('lines');
      if (line === 'BAD') { ${action} }
    }
    export function finish(emit) {
      if (globalThis.isBroken) throw new Error('no');
      emit('total', total);
    }
    export const juice = 'sum';`;
}

test.each([
  ['throws', 'throw new Error("no")', /^m\.js failed: no \(at m\.js:6:\d+\)/],
  ['returns a rejected promise', 'return Promise.reject(new Error("no"))', /failed: no/],
  ['leaves a rejection unhandled', 'Promise.reject(new Error("no"))', /outside its own call: no/],
  ['exits', 'process.exit(0)', /process\.exit\(0\)/],
  ['is killed', 'process.kill(process.pid, "SIGKILL")', /^killed by SIGKILL$/],
  ['emits what is no number', 'emit("k", "x")', /^sum needs numbers/],
  ['fails later, in finish', 'globalThis.isBroken = true', /failed: no/],
])('a module that %s keeps no trace of the record', async (_name, action, error) => {
  const { stdout, stderr, rejects } = await skipping('m.js a b.gz', { ...FILES, 'm.js': moduleThat(action) });
  expect(stdout).toBe('a\t1\nb\t1\nc\t1\nd\t1\ntotal\t4\n');
  expect(stderr).toContain('lines: 4\n');
  const rest = { record: 'BAD', error: expect.stringMatching(error) as string };
  expect(rejects).toEqual([
    { file: 'a', line: 2, ...rest },
    { file: 'b.gz', line: 3, ...rest },
  ]);
});

test('a record on which a module loops for ever is set aside', async () => {
  const skipped = await skipping('m.js a --task-timeout 2', { ...FILES, 'm.js': moduleThat('for (;;);') });
  expect([skipped.stdout, placesOf(skipped)]).toEqual(['a\t1\nb\t1\ntotal\t2\n', [[2, 'BAD']]]);
});

test('a line that is not UTF-8 is set aside, and so is a bad line before it', async () => {
  const skipped = await skipping('m.js in', {
    in: bytes('a\nBAD\nb\xff\nc\n'),
    'm.js': moduleThat('throw 1'),
  });
  expect(skipped.stdout).toBe('a\t1\nc\t1\ntotal\t2\n');
  expect(placesOf(skipped)).toEqual([
    [2, 'BAD'],
    [3, 'b\ufffd'],
  ]);
});

test('the bad line of a chunk for mapleBytes is found', async () => {
  const code = `export function mapleBytes(lines, emit) {
    if (Buffer.from(lines).includes('BAD')) throw new Error('no');
    emit.lines(lines);
  }`;
  const skipped = await skipping('m.js a', { ...FILES, 'm.js': code });
  expect([skipped.stdout, placesOf(skipped)]).toEqual(['a\nb\n', [[2, 'BAD']]]);
});

test('a file is the record of mapleFile', async () => {
  const code = `export async function mapleFile(chunks, emit, { file }) {
    emit(file, 1);
    for await (const chunk of chunks) if (Buffer.from(chunk).includes('BAD')) throw new Error('no');
  }`;
  const files = { a: FILES.a, b: 'b\n', 'c.gz': gzipSync('c\n').subarray(0, -3), 'm.js': code };
  const { stdout, rejects } = await skipping('m.js a b c.gz', files);
  expect(stdout).toBe('b\t1\n');
  expect(rejects).toEqual([
    { file: 'a', error: 'm.js failed: no (at m.js:3:85).' },
    { file: 'c.gz', error: expect.stringMatching(/^damaged/) as string },
  ]);
});

test.each([1, 3])(
  'a built-in application goes past the lines that stop it, with %i tasks',
  async (maples) => {
    const bad = Array.from({ length: 200 }, (_, index) => 100 * index + 7);
    const text = lines(20_000, (index) => (bad.includes(index + 1) ? 'lonely' : 'a b'));
    const skipped = await skipping(`reverse-links --maples ${maples} in`, { in: text });
    expect(skipped.stdout).toMatch(/^b\ta/);
    expect(placesOf(skipped)).toEqual(bad.map((line) => [line, 'lonely']));
  },
);

test.each([1, 3])("a later stage's reject has its record and no line, with %i tasks", async (tasks) => {
  const code = `export const stages = [
    { maple: (line, emit) => emit(line, 1), juice: 'sum' },
    { maple(line, emit) { if (line.startsWith('b')) throw new Error('no'); emit(line.split('\\t')[0]); } },
  ];`;
  const { stdout, rejects } = await skipping(`m.js in --maples ${tasks} --juices ${tasks}`, {
    in: 'a\nb\nc\nb\n',
    'm.js': code,
  });
  expect(stdout).toBe('a\nc\n');
  expect(rejects).toEqual([
    { file: 'the output of stage 1', record: 'b\t2', error: 'm.js failed: no (at m.js:3:59).' },
  ]);
});

test.each([
  ['in setup', 'export function setup() { throw new Error("typo") }\nexport function maple() {}'],
  ['on every line', 'export function maple() { throw new Error("typo") }'],
])('a module that fails %s fails the job at once', async (_name, code) => {
  const report = await errorOf('maplejuice run m.js a --skip-bad 900', {
    a: lines(400, String),
    'm.js': code,
  });
  expect(report).toMatch(/^error: m\.js failed: typo.*\n.*after 1 attempt\n/);
});
