// What a job leaves out of its local inputs: hidden names, exclusions, its own output, and links.

import { expect, test } from 'vitest';
import { errorOf, outputOf, rerunOf, succeed, usageErrorOf } from './shell.ts';

const NAMES = `maplejuice run --juices 0 --maple 'echo "$MAPLEJUICE_INPUT"'`;

const filesNamed = (names: string) => Object.fromEntries(names.split(' ').map((name) => [name, `${name}\n`]));
const words = (text: string) => text.trim().split('\n').join(' ');

test("names that start with _ are read, and dot names and tools' markers are skipped and counted", async () => {
  const files = filesNamed(
    'd/_posts/a.md d/__init__.py d/_SUCCESS.txt d/.git/a d/.git/b d/_SUCCESS d/_temporary/0/a d/_started_1 d/x/__pycache__/a',
  );
  const { stdout, stderr } = await succeed('maplejuice run sort d --json', files);
  expect(words(stdout)).toBe('d/_SUCCESS.txt d/__init__.py d/_posts/a.md');
  expect(JSON.parse(stderr)).toMatchObject({ inputFiles: 3, skippedFiles: 5 });
  expect((await succeed('maplejuice run sort d', files)).stderr).toContain(
    "Skipped 5 (hidden, or a tool's marker): d/.git/, d/_SUCCESS, d/_started_1,",
  );
});

test.each([
  [`_d --exclude '_*'`, '_d/a.log _d/b.txt _d/sub/a.log'],
  [`_d --exclude '*.log' --exclude _x`, '_d/b.txt'],
  ['_d --exclude sub/a.log', '_d/_x/c _d/a.log _d/b.txt'],
  ['_d --exclude /a.log', '_d/_x/c _d/b.txt _d/sub/a.log'],
  [`./_d/ --exclude '_d/*/*'`, '_d/a.log _d/b.txt'],
  [`_d --exclude '*/'`, '_d/a.log _d/b.txt'],
  [`_d/* --exclude '*.txt' --exclude sub`, '_d/_x/c _d/a.log'],
  ['_d/*/* --exclude _d/sub', '_d/_x/c'],
])('%s reads %s', async (operands, names) => {
  const files = filesNamed('_d/a.log _d/b.txt _d/sub/a.log _d/_x/c');
  expect(words(await outputOf(`maplejuice run sort ${operands}`, files))).toBe(names);
});

test("--exclude adds to a module's own patterns", async () => {
  const module = `export const options = { exclude: '*.a' }; export function maple(line, emit) { emit(line); }`;
  const files = { ...filesNamed('d/1.a d/2.b d/3.c'), 'm.mjs': module };
  expect(words(await outputOf(`maplejuice run m.mjs d --exclude '*.b'`, files))).toBe('d/3.c');
});

test.each([
  ['-o', 'maplejuice run wordcount d -o d/out --force'],
  ['-o through a link', 'maplejuice run wordcount d -o alias/out --force'],
  ['an input through a link', 'ln -sf out d/latest; maplejuice run wordcount alias -o d/out --force'],
  ['stdout', 'maplejuice run wordcount d >>d/out 2>>d/err; sort -uo d/out d/out'],
  [
    '--log-dir and --tmp',
    `maplejuice run --maple 'echo log >&2; sed "s/$/\t1/"' --juice sum d -o d/out --force --log-dir d --tmp d/tmp`,
  ],
])('a folder leaves out what the job writes there: %s', async (_, command) => {
  const line = `ln -s d alias; ${command}; ${command}; cat d/out`;
  expect(await outputOf(line, { 'd/a': 'fig\n' })).toBe('fig\t1\n');
});

test('a file that is named as input and output is replaced in place', async () => {
  expect(await outputOf('maplejuice run sort a -o a --force; cat a', { a: '2\n1\n' })).toBe('1\n2\n');
});

test('the rerun command reads what the job read', async () => {
  const files = filesNamed('d/a d/b.tmp d/out[1]');
  const job = `maplejuice run --maple false --attempts 1 d --exclude '*.tmp' -o 'd/out[1]' --force`;
  const rerun = rerunOf(await errorOf(job, files));
  expect(await outputOf(`${rerun} --print-input`, files)).toBe('d/a\n');
});

test('a file is read once and by its real name, however many links lead to it', async () => {
  const links = `ln -s 1.log d/0; ln -s sub d/current; ln -s ../e/2.log d/3; ln -s ../far d/x; ln -s ../far d/y`;
  const files = filesNamed('d/1.log d/sub/a e/2.log far');
  const { stdout, stderr } = await succeed(`${links}; ${NAMES} d e`, files);
  expect(words(stdout)).toBe('d/1.log d/sub/a d/x e/2.log');
  expect(stderr).toContain('Skipped 4 (linked to what is read already): d/0, d/3, d/current/, d/y');
});

test("a link that a shell's * names beside its file counts once", async () => {
  const line = `ln -s 1.log d/0; ln -s ../far d/x; ln -s sub d/y; ${NAMES} d/*`;
  expect(words(await outputOf(line, filesNamed('d/1.log d/sub/a far')))).toBe('d/1.log d/sub/a d/x');
});

test('an output among several named inputs is read, with a warning', async () => {
  const { stdout, stderr } = await succeed('maplejuice run sort a b -o a --force; cat a', filesNamed('a b'));
  expect(stdout).toBe('a\nb\n');
  expect(stderr).toContain('a is the output, and was read as an input too.');
});

test('hard links, and a file that is named twice, are read twice', async () => {
  expect(words(await outputOf(`ln d/a d/b; ${NAMES} d d/a`, filesNamed('d/a')))).toBe('d/a d/b d/a');
});

test('broken links and loops are skipped and named', async () => {
  const links = 'ln -s gone d/b; ln -s c d/c; ln -s . d/self; ln -s .. d/up';
  const { stdout, stderr } = await succeed(`${links}; ${NAMES} d`, filesNamed('d/a outside'));
  expect(stdout).toBe('d/a\n');
  expect(stderr).toContain('Skipped 1 (a broken link): d/b\n');
  expect(stderr).toContain('Skipped 3 (a link that forms a loop): d/c, d/self, d/up\n');
});

test('a name that is not UTF-8 is read, in a folder or on the command line', async () => {
  const setUp = `mkdir -p d/$'\\xe9t\\xe9'; echo 1 >d/$'caf\\xe9'; echo 2 >d/$'\\xe9t\\xe9/a'`;
  expect(words(await outputOf(`${setUp}; ${NAMES} d; rm -r d`))).toBe('d/caf\\xe9 d/\\xe9t\\xe9/a');
  expect(await outputOf(`${setUp}; maplejuice run sort d/c* d/*/a; rm -r d`)).toBe('1\n2\n');
  const twins = `${setUp}; echo 3 >d/$'caf\\xe8'; trap 'rm -r d' EXIT; maplejuice run sort d/c*`;
  expect(await usageErrorOf(twins)).toContain('is not UTF-8, so it could be caf');
});
