// Scripts and shell commands as maple, combine and juice.

import { hostname } from 'node:os';
import { expect, test } from 'vitest';
import { errorOf, lines, outputOf, succeed, usageErrorOf } from './shell.ts';

const UPPER = '#!/bin/sh\ntr a-z A-Z\n';

test.each([
  ['no execute bit', UPPER],
  ['CRLF line ends', UPPER.replaceAll('\n', '\r\n')],
  ['a byte order mark', `\ufeff${UPPER}`],
])('a script with %s runs, by itself or within a command', async (_name, script) => {
  const line = `maplejuice run --maple 'my map' in && maplejuice run --maple "./'my map' | cat" --file 'my map' in
    test ! -x 'my map' && cat 'my map'`;
  expect(await outputOf(line, { 'my map': script, in: 'fig' })).toBe(`FIG\nFIG\n${script}`);
});

test('a script that cannot start gets an error that names the cause', async () => {
  const run = 'maplejuice run --maple map in --attempts 1';
  expect(await errorOf(run, { map: 'tr a-z A-Z\n', in: 'x' })).toContain('map has no #! line');
  expect(await errorOf(run, { map: '#!/usr/bin/env python9\n', in: 'x' })).toContain(
    `map needs the interpreter python9, which is not installed on ${hostname()}`,
  );
  expect(await errorOf(run, { map: '#!/opt/none/ruby -w\n', in: 'x' })).toContain(
    'interpreter /opt/none/ruby,',
  );
  expect(await usageErrorOf(run, { map: Buffer.from(`\ufeff${UPPER}`, 'utf16le'), in: 'x' })).toContain(
    'map is saved as UTF-16',
  );
  expect(await errorOf(run, { in: 'x' })).toContain('There is no file or command named map.');
});

test('a compiled program runs, and two programs may share a name', async () => {
  const line = 'mkdir a; cp "$(command -v bash)" a/step; maplejuice run --maple a/step --juice b/step in';
  expect(await outputOf(line, { 'b/step': UPPER, in: 'echo fig' })).toBe('FIG\n');
});

test('a script finds a file beside it only with --file, and the error says so', async () => {
  const files = { 'map.sh': '#!/bin/sh\n. "$(dirname "$0")/lib.sh"\n', 'lib.sh': 'tr a-z A-Z', in: 'fig' };
  expect(await outputOf('maplejuice run --maple map.sh --file lib.sh in', files)).toBe('FIG\n');
  expect(await errorOf('maplejuice run --maple map.sh in --attempts 1', files)).toContain(
    'where lib.sh is missing: add --file lib.sh.',
  );
  expect(await errorOf('maplejuice run --maple "sh lib.sh" in --attempts 1', files)).toContain(
    'add --file lib.sh.',
  );
});

test('a shipped folder keeps its shape, and a program in it runs from there', async () => {
  const files = { 'tools/map': '#!/bin/sh\ncat "$(dirname "$0")/data/x"', 'tools/data/x': 'fig', in: 'x' };
  expect(await outputOf('maplejuice run --maple tools/map --file tools/ in', files)).toBe('fig\n');
  const line = 'maplejuice run --maple "ls */tools" --file . --tmp . in';
  expect(await outputOf(line, files)).toBe('data\nmap\n');
});

test('each task has its own copy of a shipped file', async () => {
  const line = `maplejuice run --maple 'cat >>notes; cat notes' --file notes --maples 2 --threads 1 in; cat notes`;
  expect(await outputOf(line, { notes: 'n\n', in: 'a\nb\n' })).toBe('a\nb\nn\nn\nn\n');
});

test("programs see --env and the caller's variables, but not the cluster's secret", async () => {
  const line = `MINE=1 MAPLEJUICE_SECRET=s maplejuice run --env 'A=x=$y z' --env B= in \\
    --maple 'echo "$MINE,$A,\${B-unset},\${MAPLEJUICE_SECRET-unset}"' --juice 'cat; echo "$A"'`;
  expect(await outputOf(line, { in: 'x' })).toBe('1,x=$y z,,unset\nx=$y z\n');
});

test('a program may open its standard streams by name', async () => {
  const line = `maplejuice run --maple 'cat /dev/stdin >/dev/stdout; echo hi >/dev/stderr' in`;
  expect(await outputOf(line, { in: 'fig' })).toBe('fig\n');
});

test.each([
  ['head -n 1', '0\n'],
  ['cat | head -n 1', '0\n'],
  ['true', ''],
])('%s may leave most of its input unread', async (maple, result) => {
  const files = { in: lines(200_000, (index) => index) };
  expect(await outputOf(`maplejuice run --maple '${maple}' --maples 1 in`, files)).toBe(result);
});

test('grep without a match fails, and the advice in the message works', async () => {
  const error = await errorOf(`maplejuice run --maple 'grep zebra' in`, { in: 'fig' });
  expect(error).toMatch(/exited with status 1\..*add \|\| \[ \$\? = 1 \]/);
  expect(await outputOf(`maplejuice run --maple 'grep zebra || [ $? = 1 ]' in`, { in: 'fig' })).toBe('');
});

test('that advice is not given with --call file, where the path would come after it', async () => {
  const line = `maplejuice run --maple 'grep zebra' --call file --attempts 1 in`;
  expect(await errorOf(line, { in: 'fig' })).toContain('exited with status 1.\n');
});

test('a crash inside a pipeline fails the task', async () => {
  const files = { 'map.py': 'print("a\\t1")\nraise ValueError("bad row")\n', in: 'x' };
  const line = `maplejuice run --maple 'python3 map.py | cut -f1,2' --file map.py --attempts 1 in`;
  expect(await errorOf(line, files)).toMatch(/exited with status 1\.\n[^]*ValueError: bad row/);
});

test('a SIGPIPE later in a pipeline does not hide a crash, and is still no failure by itself', async () => {
  const job = (first: string) => `maplejuice run --maple '${first} | sort | head -n 1' in --attempts 1`;
  const files = { in: 'x\n' };
  expect(await errorOf(job('(seq 100000; exit 3)'), files)).toContain('exited with status 3');
  expect(await outputOf(job('seq 100000'), files)).toBe('1\n');
});

test('50 MB on stderr do no harm, and the log keeps its end', async () => {
  const line = `maplejuice run --maple '{ yes noise | head -c 50000000; echo last; } >&2; cat' --log-dir logs in
    wc -c <logs/maple-1.1.log; tail -c 5 logs/maple-1.1.log`;
  const [result, logBytes, end] = (await outputOf(line, { in: 'fig' })).split('\n');
  expect([result, end]).toEqual(['fig', 'last']);
  expect(Number(logBytes)).toBeLessThan(3_000_000);
});

test('reporter lines add to counters, and stay out of the log', async () => {
  const script = String.raw`#!/bin/sh
    printf 'reporter:counter:Rows,seen,2\nreporter:status:busy\nplain\nreporter:counter:oops\n' >&2; cat`;
  const line = 'maplejuice run --maple p --juice p --maples 2 in -o out --log-dir logs; cat logs/juice-1.*';
  const { stdout, stderr } = await succeed(line, { p: script, in: 'a\nb\n' });
  expect(stderr).toMatch(/^ {2}Rows.seen: 6$/m);
  expect(stdout).toBe('plain\nreporter:counter:oops\n');
});

test("a counter is not lost behind the unended stderr of the task's last program", async () => {
  const line = String.raw`maplejuice run --maple 'printf "reporter:counter:g,n,1\ndone" >&2' --maples 1 in in`;
  expect((await succeed(line, { in: 'a\n' })).stderr).toMatch(/^ {2}g.n: 2$/m);
});

test('with --call file, maple gets a path for each piece and juice one for each key', async () => {
  const script = `#!/bin/sh\nprintf '%s\\t' "$(head -n 1 "$1" | cut -f1)"; wc -l <"$1"`;
  const files = { count: script, 'a b': 'x/y\t1\r\nk\t1\n', c: 'x/y\t2\n' };
  const line = `maplejuice run --call file --maple 'sed -n p' --juice count 'a b' c`;
  expect(await outputOf(line, files)).toBe('k\t1\nx/y\t2\n');
});

test("a combiner works on each maple task's output, and acts as juice when there is none", async () => {
  const files = { in: 'a\t1\n'.repeat(4) };
  const run = 'maplejuice run --maple cat --maples 2 in';
  const add = `--combine "awk '{ n += \\$2 } END { print \\$1 \\"\\\\t\\" n }'"`;
  expect(await outputOf(`${run} ${add} --juice cat`, files)).toBe('a\t2\na\t2\n');
  expect(await outputOf(`${run} ${add}`, files)).toBe('a\t4\n');
});

test.each([
  ['sum', 'big\t18014398509481987000000001\nn\t8.5\n'],
  ['min', 'big\t1\nn\t-3\n'],
  ['max', 'big\t18014398509481987000000000\nn\t9\n'],
])('%s is exact, with or without a combiner', async (fold, result) => {
  const files = { in: 'n\t9\nbig\t18014398509481987000000000\nn\t-3\nbig\t1\nn\t2.5\n' };
  const run = `maplejuice run --maple cat --juice ${fold} --maples 2 in`;
  expect(await outputOf(`${run} && ${run} --combine ${fold}`, files)).toBe(result + result);
});

test('sum passes over empty rows', async () => {
  const run = 'maplejuice run --maple cat --juice sum in';
  const files = { in: 'a\t1\n\n  \n\t\n\t5\na\t2\n\n' };
  expect(await outputOf(`${run} && ${run} --combine sum`, files)).toBe('\t5\na\t3\n'.repeat(2));
});

test('sum names the key whose value is no number', async () => {
  expect(await errorOf('maplejuice run --maple cat --juice sum in', { in: 'a\t1,5\n' })).toContain(
    'the key "a" has the value "1,5"',
  );
});
