// A result that is a folder on this machine: its files, and what it may replace.

import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { UNSHARE, canMount } from '../../support/small-disks.ts';
import { COMMAND, errorOf, lines, outputOf, rerunOf, resumeOf, succeed, usageErrorOf } from './shell.ts';

const SORTED = lines(3000, (index) => 10_000 + index);
const FILES = { in: SORTED, empty: '' };
const COPY = 'maplejuice run --maple cat in --juices 0';

test('in name order the parts are the result, and the folders above are made', async () => {
  const line = `${COPY} --maples 3 -o a/b/ --json; ls -A a/b; wc -c <a/b/_SUCCESS; cat a/b/* | cmp - in`;
  const [, json, rest] = /^(.*\})\n(.*)$/s.exec(await outputOf(`export LC_ALL=C; ${line}`, FILES));
  expect(JSON.parse(json)).toMatchObject({ outputFiles: 3, outputBytes: SORTED.length });
  expect(rest).toBe('_SUCCESS\npart-00000\npart-00001\npart-00002\n0\n');
});

test('a template names and compresses the parts, and other braces stay', async () => {
  const line = `${COPY} --maples 2 -o '{x}/{n}/p{y}.gz'; gzip -dc '{x}'/0000[01]/'p{y}.gz'`;
  expect(await outputOf(line, FILES)).toBe(SORTED);
});

test.each(['out/', "'out/p-{n}.gz'", "'out/{key}.tsv'"])(
  'an empty result in %s is a folder that a job can read',
  async (output) => {
    const line = `maplejuice run sort empty -o ${output} && test -f out/_SUCCESS && maplejuice run sort out`;
    expect(await outputOf(line, FILES)).toBe('');
  },
);

test('--force replaces all of an earlier result, and only on success', async () => {
  const folder = temporaryFolder(FILES);
  await succeed(`mkdir -m 750 out; ${COPY} --maples 4 -o 'out/{n}/x' && rm out/00001/x`, folder);
  expect(await usageErrorOf(`${COPY} -o out/`, folder)).toContain('pass --force');
  await errorOf('maplejuice run --maple false in --attempts 1 -o out/ --force', folder);
  expect(readdirSync(join(folder, 'out'))).toHaveLength(5);
  expect(await outputOf(`mv out moved; ${COPY} --maples 1 -o moved/ --force; stat -c %a moved`, folder)).toBe(
    '750\n',
  );
  expect(readdirSync(join(folder, 'moved')).sort()).toEqual(['_SUCCESS', 'part-00000']);
});

test.each([
  ['echo mine >out/part-00007', 'part-00007'],
  ['mkdir out/a; echo mine >out/a/.notes', 'a/.notes'],
  ['echo mine >>out/part-00000', 'part-00000'],
  ['cp -p out/part-00000 out/part-00001', 'part-00001'],
  ['ln -s ../empty out/link', 'link'],
])('--force refuses a result after `%s`', async (change, name) => {
  const folder = temporaryFolder(FILES);
  const message = await usageErrorOf(`${COPY} -qo out/; ${change}; ${COPY} -o out/ --force`, folder);
  expect(message).toContain(`holds "${name}", which no job wrote`);
  await succeed(`test -e out/${name}`, folder);
});

test.each([
  ['out/', 'chmod 600 out/*; touch out/.DS_Store'],
  ["'out/{key}.tsv'", 'mv out a; cp -a a out'],
  ['out/', 'rm -r out; mkdir out; echo old >out/part-r-00007.gz; touch -d 2020-01-01 out/_SUCCESS'],
  ["'out/{n}/x{n}.gz'", 'tar cf a.tar --format=gnu out; rm -r out; tar xf a.tar'],
])('--force replaces %s after `%s`', async (output, change) => {
  const line = `${COPY} -qo ${output}; ${change}; echo new >in; ${COPY} -o ${output} --force; maplejuice run sort out`;
  expect(await outputOf(line, { in: 'old\n' })).toBe('new\n');
});

test.each([
  ['out/', 'echo mine >out/part-00000', 'part-00000'],
  ["'out/{key}.tsv'", 'echo mine >out/12345.tsv; touch -d 2020-01-01 out/_SUCCESS out/*', '12345.tsv'],
  ["'out/{n}.tsv'", 'echo mine >out/2020.tsv; touch -d 2020-01-01 out/_SUCCESS out/*', '2020.tsv'],
  ['out/', 'echo mine >out/_SUCCESS', '_SUCCESS'],
])('--force refuses %s when it was made by `%s`', async (output, making, name) => {
  const message = await usageErrorOf(`mkdir out; ${making}; ${COPY} -o ${output} --force`, FILES);
  expect(message).toContain(`holds "${name}", which no job wrote`);
});

/** Replaces a result that has `old`, and is killed at the system call that these flags of strace choose. */
function killedAt(flags) {
  const killed = `strace -fqq -o /dev/null ${flags}:signal=KILL ${COMMAND} run sort in -o out/ --force --tmp tmp`;
  return `echo old | maplejuice run sort - -qo out/; ! ${killed}`;
}

test('a result that a killed job has set aside is put back by the next', async () => {
  const run = 'maplejuice run sort in -o out/ --tmp tmp';
  const whileTaken = `mkdir out && touch out/mine && ! ${run} && rm -r out`;
  const line = `${killedAt('-e trace=/^rename -e inject=/^rename:when=2')}; ${whileTaken}; ${run}; cat out/*; ${run} --force --resume; cat out/*; ls -A`;
  const { stdout, stderr } = await succeed(line, { in: 'new\n' });
  expect(stderr).toMatch(/the result from before it is in .*\.aside.*already exists.*pass --force/s);
  expect(stdout).toBe('old\nnew\nin\nout\ntmp\n');
});

test('a replaced result that a killed job has not deleted goes with its kept work', async () => {
  const line = `${killedAt('-P "$PWD" -e trace=fsync -e inject=fsync')}; ls -dA .*.old | wc -l; maplejuice cache --clear >&2; cat out/part-*; ls -A`;
  expect(await outputOf(line, { in: 'new\n' })).toBe('1\nnew\nin\nout\ntmp\n');
});

test('a file that is put into the old result while the job runs stays', async () => {
  const folder = temporaryFolder(FILES);
  const line = `${COPY} -qo out/; maplejuice run --maple "echo mine >$PWD/out/late; cat" in -o out/ --force`;
  expect(await usageErrorOf(line, folder)).toContain('holds "late"');
  expect(await outputOf('cat out/late out/part-*', folder)).toBe(`mine\n${SORTED}`);
});

test.each([
  'sort out',
  'sort out/*',
  'sort ./out/../out/part-00000',
  'sort link',
  'sort links',
  'sort - <out/part-00000',
  'sort in --file out/part-00000',
  '--maple out/part-00000 in',
])('run %s is refused for a folder that holds an input', async (args) => {
  const setUp = `${COPY} -qo out/; mkdir links; ln -s out link; ln -s ../out/part-00000 links/a`;
  expect(await usageErrorOf(`${setUp}; maplejuice run ${args} -o out/ --force`, FILES)).toMatch(
    /is or holds .*, which is an input/,
  );
});

test('a folder under an input is left out of it, and a link to a folder is followed', async () => {
  const run = 'maplejuice run sort data -o link/ --force';
  const line = `mkdir data/out; ln -s data/out link; ${run} && ${run} && test -L link && cat data/out/part-*`;
  expect(await outputOf(line, { 'data/a': 'fig\n' })).toBe('fig\n');
});

test.each([
  ["in -o '{key}.tsv'", "as in 'out/{key}.tsv'"],
  ["in -o 'new/{Key}.tsv'", 'has {Key}, which this command does not fill in'],
  ["in -o 'new/{path}.tsv'", 'It takes {n} and {key}'],
  ["in -o 'new/{key}-{n}'", 'both {n} and {key}'],
  ["in -o 'new/{key}/../x'", '.. after a placeholder'],
  ["in -o 'new/{key}/'", 'a template names files'],
  ["in -o 'new/{n}.parquet'", 'do not write Parquet'],
  ['in --shards 2', '--shards writes a folder'],
  ['in --shards 2 -o new.jsonl.zst', "'new/part-{n}.jsonl.zst'"],
  ['in -o empty/', 'a file has that name'],
  ['in -o empty/new/', 'Cannot write empty/new/'],
  ['in -o ./', 'is or holds in'],
  ['in -o new/ --log-dir new/logs', '--log-dir names new/logs'],
  ['absent -o new/deep/', 'Cannot read absent'],
])('run sort %s is refused, and makes no folder', async (args, message) => {
  const folder = temporaryFolder(FILES);
  expect(await usageErrorOf(`maplejuice run sort ${args}`, folder)).toContain(message);
  expect(readdirSync(folder).sort()).toEqual(['empty', 'in']);
});

test('the current folder is not replaced', async () => {
  const line = 'mkdir here; cd here; maplejuice run sort ../in -o ./';
  expect(await usageErrorOf(line, FILES)).toContain('is the current folder');
});

test.runIf(canMount)('a mount point is refused, and a full disk leaves nothing', async () => {
  const script = `mount -t tmpfs -o size=8k none disk; ${COMMAND} run sort in -o disk/; ${COMMAND} run sort in -o disk/a/b/; ls -A disk`;
  const { stdout, stderr } = await succeed(`mkdir disk; unshare ${UNSHARE.join(' ')} "${script}"`, FILES);
  expect(stderr).toMatch(
    /disk\/ is a mount point.*disk\/result\/.*Cannot write disk\/a\/b\/.*Free some space/s,
  );
  expect(stdout).toBe('');
});

test('a job that is killed leaves no folder, and a resume completes it', async () => {
  const folder = temporaryFolder({ 'in/a': 'a\n', 'in/b': 'b\n' });
  const maple = `if [[ $MAPLEJUICE_INPUT == */b && ! -e ${folder}/go ]]; then kill -9 $(cat ${folder}/pid); fi; cat`;
  const run = `${COMMAND} run --maple '${maple}' in --maples 2 --juices 0 --threads 1 -o out/ --tmp tmp`;
  const line = `mkdir tmp; ${run} & echo $! >pid; wait; test ! -e out && touch go && ${run} --resume && cat out/part-*`;
  expect(await outputOf(line, folder)).toBe('a\nb\n');
});

test("a failure's commands print its task, and finish the folder", async () => {
  const folder = temporaryFolder(FILES);
  const line = `maplejuice run --maple cat --juice 'cat ${folder}/go -' in --juices 1 --attempts 1 -o 'out/{n}.gz'`;
  const report = await errorOf(line, folder);
  expect(await outputOf(`touch go; ${rerunOf(report)} && test ! -e out`, folder)).toBe(SORTED);
  const { stdout, stderr } = await succeed(`${resumeOf(report)} && gzip -dc out/00000.gz`, folder);
  expect(stdout).toBe(SORTED);
  expect(stderr).toMatch(/reused/i);
});

test('the rejects lie beside the folder, and go with the next result', async () => {
  const run = `maplejuice run --maple "awk '/bad/ { exit 3 } 1'" in --skip-bad 1 -o new/out/ --force`;
  const line = `${run}; cat new/.out.rejects.jsonl; echo ok >in; ${run}; ls -A new`;
  expect(await outputOf(line, { in: 'ok\nbad\n' })).toMatch(/^\{"file":"in","line":2,.*\}\nout\n$/);
});
