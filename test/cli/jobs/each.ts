// What `each` does alike on one machine and on a cluster. Both test files run these tests.

import { existsSync, readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import type { CommandOptions, Outcome } from '../../support/command.ts';
import { temporaryFolder, writeFiles, type Files } from '../../support/folders.ts';

export type Run = (args: string[], options: CommandOptions) => Promise<Outcome>;

const BYTES = Buffer.from(Array.from({ length: 1_500_000 }, (_, index) => (index * 7919) % 251));

export const ANY_FILES: Files = {
  'a.gz': gzipSync('packed\n'),
  'bom.txt': '\ufeffa\r\nb',
  'cut.gz': gzipSync('packed\n').subarray(0, 12),
  empty: '',
  'sub/large.bin': BYTES,
  'table.parquet': 'PAR1\0\0PAR1',
  'utf16.txt': Buffer.from('\ufeffhi', 'utf16le'),
  'z.zip': 'PK\x03\x04\0',
};

export const AWKWARD_NAMES = [
  '$(touch x).png',
  '-rf.png',
  '@a[0]%d*.png',
  'a b  c.png',
  `it's "x".png`,
  'line\nbreak.png',
  `${'n'.repeat(251)}.png`,
  'été 東京.png',
];

export function filesIn(folder: string): Record<string, string> {
  const entries = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((each) =>
    each.isFile(),
  );
  const paths = entries.map(({ parentPath, name }) => join(parentPath, name));
  return Object.fromEntries(paths.map((path) => [relative(folder, path), readFileSync(path, 'latin1')]));
}

/** A folder with `files` under `in/`. A command that starts with `NOTE` notes that it has run. */
export class Project {
  readonly folder = temporaryFolder();
  readonly #run: Run;

  constructor(run: Run, files: Files) {
    this.#run = run;
    writeFiles(this.path('in'), files);
  }

  path(name: string): string {
    return join(this.folder, name);
  }

  each(command: string, args: string[], options: CommandOptions = {}): Promise<Outcome> {
    const noting = command.replace(/^NOTE (\{\w+\})/, `echo $1 >> ${this.path('runs')}`);
    return this.#run(
      ['each', noting.replaceAll('HERE', '"$PROJECT"'), ...args, '--env', `PROJECT=${this.folder}`],
      {
        cwd: this.folder,
        ...options,
      },
    );
  }

  async ok(command: string, args: string[], options?: CommandOptions): Promise<Outcome> {
    const outcome = await this.each(command, args, options);
    expect(outcome.status, outcome.stderr).toBe(0);
    return outcome;
  }

  takeRuns(): string[] {
    const text = existsSync(this.path('runs')) ? readFileSync(this.path('runs'), 'utf8') : '';
    rmSync(this.path('runs'), { force: true });
    return text.split('\n').filter(Boolean).sort();
  }
}

export function numbers(count: number): string {
  return Array.from({ length: count }, (_, index) => `${index + 1}\n`).join('');
}

function testFiles(run: Run): void {
  test('any file reaches the command byte for byte, on stdin and as a copy', async () => {
    const project = new Project(run, ANY_FILES);
    const before = filesIn(project.path('in'));
    const joined = await project.ok('cat', ['in']);
    expect(
      joined.bytes.toString('latin1') ===
        Object.keys(ANY_FILES)
          .map((name) => before[name])
          .join(''),
    ).toBe(true);
    await project.ok('cp {in} {out}; echo changed >> {in}', ['in', '-o', 'out/{name}']);
    expect(filesIn(project.path('out'))).toEqual(before);
    expect(filesIn(project.path('in'))).toEqual(before);
  });

  test('awkward names are one word, and {in} and {out} are plain paths with the extensions', async () => {
    const project = new Project(run, Object.fromEntries(AWKWARD_NAMES.map((name) => [`d/${name}`, 'x'])));
    const command = `printf '%s\\0' {name} "{path}" {in} {out} > {out}`;
    await project.ok(command, ['in', '-o', 'out/{path}.jpg']);
    expect(readdirSync(project.path('out/d'))).toHaveLength(AWKWARD_NAMES.length);
    for (const name of AWKWARD_NAMES) {
      const path = `d/${name.slice(0, -4)}`;
      expect(readFileSync(project.path(`out/${path}.jpg`), 'utf8').split('\0')).toEqual([
        `d/${name}`,
        path,
        expect.stringMatching(/^\/[\p{L}\w./+-]+\.png$/u),
        expect.stringMatching(/^\/[\p{L}\w./+-]+\.jpg$/u),
        '',
      ]);
    }
  });

  test("a name is text in another language's string, and its item is not run where it could be code", async () => {
    const awkward = `a$(touch x)'b".txt`;
    const project = new Project(run, { [awkward]: '\n', 'plain.txt': '\n' });
    expect((await project.ok(`awk '{print "{name}"}'`, ['in'])).stdout).toBe(`${awkward}\nplain.txt\n`);
    const args = ['in', '--skip-bad', '1', '--rejects', 'bad'];
    expect((await project.ok(`awk '{system("echo {name}")}'`, args)).stdout).toBe('plain.txt\n');
    expect(JSON.parse(readFileSync(project.path('bad'), 'utf8'))).toEqual({
      file: `in/${awkward}`,
      error: expect.stringContaining('could be taken for code'),
    });
  });

  test('outputs that clash or exist are refused before anything runs, and other files stay', async () => {
    const project = new Project(run, { 'a.png': '1', 'a.gif': '2', 'b/c.png': '3', 'b.gif': '4' });
    writeFiles(project.path('out'), { 'b.gif': 'old', mine: 'mine' });
    const refusals = [
      [['-o', 'out/{path}.jpg'], '"in/a.gif" and "in/a.png" would have the same output, "a.jpg"'],
      [['-o', 'out/{path}', '--exclude', 'a.*'], '"b" would be the output of "in/b.gif", and the folder for'],
      [['-o', 'out/{name}'], 'out/b.gif already exists'],
    ] as const;
    for (const [args, message] of refusals)
      expect(await project.each('NOTE {name}; cat', ['in', ...args])).toMatchObject({
        status: 2,
        stderr: expect.stringContaining(message),
      });
    expect(project.takeRuns()).toEqual([]);
    await project.ok('cat', ['in', '-o', 'out/', '--force']);
    expect(filesIn(project.path('out'))).toEqual({ ...filesIn(project.path('in')), mine: 'mine' });
  });
}

function testCommands(run: Run): void {
  test('the joined stdouts can be ordered, limited and compressed', async () => {
    const project = new Project(run, { a: 'x\t2\ny', b: '\t10\n', c: 'z\t5\n' });
    await project.ok('cat', ['in', '--order-by', '2nr', '--limit', '2', '-o', 'top.gz']);
    expect(gunzipSync(readFileSync(project.path('top.gz'))).toString()).toBe('y\t10\nz\t5\n');
    writeFiles(project.path('in'), { c: BYTES });
    await project.ok('cat', ['in', '-o', 'all.gz']);
    const all = Buffer.concat([Buffer.from('x\t2\ny\t10\n'), BYTES]);
    expect(gunzipSync(readFileSync(project.path('all.gz'))).equals(all)).toBe(true);
  });

  test('a script that starts the command is shipped, with the files and variables', async () => {
    const project = new Project(run, { a: '1\n', b: '2\n' });
    const script = '#!/bin/sh\nmkdir mine && echo "$1 $(cat) $(cat extra) $WORD $MAPLEJUICE_INPUT"\n';
    writeFiles(project.folder, { 'tools/my script.sh': script, extra: 'E' });
    const args = ['in', '--file', 'extra', '--env', 'WORD=W'];
    expect((await project.ok(`'tools/my script.sh' {name}`, args)).stdout).toBe(
      'a 1 E W in/a\nb 2 E W in/b\n',
    );
  });

  test('a slow item holds up none of those behind it', async () => {
    const project = new Project(run, { list: numbers(12) });
    const wait = 'until [ $(ls HERE/in | wc -l) = 12 ]; do sleep 0.02; done';
    const command = `if [ {line} = 1 ]; then ${wait}; else touch HERE/in/{line}; fi; echo {line}`;
    expect((await project.ok(command, ['--lines', 'in/list', '--threads', '2'])).stdout).toBe(numbers(12));
  });

  test('a slow item holds up none in its own task, and their outputs, retries and counters keep their places', async () => {
    const project = new Project(run, { list: numbers(520) });
    const command =
      'echo {line}; case {line} in 1) until [ -e HERE/done ]; do sleep 0.02; done;; ' +
      '2) echo reporter:counter:g,n,1 >&2; ! mkdir HERE/tried 2>/dev/null && touch HERE/done;; esac';
    const args = ['--lines', 'in/list', '--threads', '2', '-o', 'result', '--json'];
    expect(JSON.parse((await project.ok(command, args)).stdout)).toMatchObject({
      retries: 1,
      counters: { 'g.n': 1 },
    });
    expect(readFileSync(project.path('result'), 'utf8')).toBe(numbers(520));
  });

  test('--lines reads lists as users save them', async () => {
    const project = new Project(run, {
      a: '\ufeff-n  one \r\n\r\n  \r\n$(two)',
      'b.gz': gzipSync('three\n'),
      c: Buffer.from('\ufefffour\r\n', 'utf16le'),
      d: Buffer.from('caf\xe9\n', 'latin1'),
    });
    const { bytes } = await project.ok('printf [%s] {line}; cat', ['--lines', 'in', '-'], {
      input: 'piped\n',
    });
    expect(bytes.toString('latin1')).toBe('[-n  one ][$(two)][three][four][caf\xe9][piped]');
    await project.ok('cat', ['--lines', '-', '-o', 'out/{line}.txt'], { input: '../a/b\nc\n' });
    expect(filesIn(project.path('out'))).toEqual({ '%2E.%2Fa%2Fb.txt': '../a/b\n', 'c.txt': 'c\n' });
  });
}

function testKeptWork(run: Run): void {
  test('a failure names the item and shows its stderr, writes nothing, and can be resumed', async () => {
    const project = new Project(run, { a: '1', b: '2', c: '3' });
    const command = 'NOTE {name}; cat > {out}; echo about {name} >&2; [ {name} != c ] || [ -e mended ]';
    const args = ['in', '-o', 'out/{name}', '--attempts', '2', '--max-tasks', '1', '--json'];
    const failed = await project.each(command, args);
    expect(JSON.parse(failed.stdout)).toMatchObject({
      error: expect.stringMatching(/^On in\/c, the command .* exited with status 1\./),
      attempts: 2,
      exitStatus: 1,
      stderr: 'about c',
      resume: expect.stringContaining('--resume'),
    });
    expect(existsSync(project.path('out'))).toBe(false);
    expect(project.takeRuns()).toEqual(['a', 'b', 'c', 'c']);
    writeFileSync(project.path('mended'), '');
    const resumed = await project.ok(command, [...args, '--file', 'mended', '--resume']);
    expect(JSON.parse(resumed.stdout)).toMatchObject({ reusedTasks: 2 });
    expect(project.takeRuns()).toEqual(['c']);
    expect(filesIn(project.path('out'))).toEqual({ a: '1', b: '2', c: '3' });
  });

  test('items that share a task are not run again for a retry or a resume', async () => {
    const project = new Project(run, { list: numbers(1100).replace('\n15\n', '\nbad\n') });
    const flaky = '[ {line} != 5 ] && [ {line} != 6 ] || ! mkdir HERE/tried-{line} 2>/dev/null';
    const command = `NOTE {line}; echo {line}; { ${flaky}; } && [ {line} != bad ]`;
    const args = ['--lines', 'in/list', '--attempts', '2', '--max-tasks', '1', '--json', '-o', 'result'];
    expect(JSON.parse((await project.each(command, args)).stdout)).toMatchObject({
      input: { file: 'in/list' },
      line: { number: 15, text: 'bad' },
      attempts: 2,
    });
    expect(project.takeRuns()).toEqual(`${numbers(14)}5\n6\nbad\nbad`.split('\n').sort());
    writeFiles(project.path('in'), { list: numbers(1100).replace('\n19\n', '\nbad\n') });
    await project.each(command, [...args, '--resume']);
    expect(project.takeRuns()).toEqual(['15', '16', '17', '18', 'bad', 'bad']);
  });

  test('--incremental runs only a file that is new, changed or has another name under its input', async () => {
    const project = new Project(run, { 'd/a': BYTES, 'd/c': '', 'd/e': '5' });
    const again = (input: string, output: string) =>
      project.ok('NOTE {name}; cat', [input, '--incremental', '--force', '-o', `${output}/{name}`]);
    await again('in', 'out');
    expect(project.takeRuns()).toHaveLength(3);
    writeFiles(project.path('in'), { 'd/b': 'new', 'd/e': 'changed' });
    await again('in', 'second');
    expect(project.takeRuns()).toEqual(['d/b', 'd/e']);
    expect(filesIn(project.path('second'))).toEqual(filesIn(project.path('in')));
    await again('in/d', 'third');
    expect(filesIn(project.path('third'))).toEqual(filesIn(project.path('in/d')));
  });

  test('--incremental runs only the lines that a list has gained', async () => {
    const project = new Project(run, { list: 'a\nb\n' });
    const again = () => project.ok('NOTE {line}; echo same', ['--lines', 'in/list', '--incremental']);
    await again();
    writeFiles(project.path('in'), { list: 'a\nb\nc\n' });
    expect((await again()).stdout).toBe('same\n'.repeat(3));
    expect(project.takeRuns()).toEqual(['a', 'b', 'c']);
  });
}

function testLeftOutItems(run: Run): void {
  test('--skip-bad sets aside items that fail, hang or write no {out}, and none of their output', async () => {
    const project = new Project(run, { fails: '', good: 'x', hangs: '', none: '' });
    const command =
      '[ {name} = none ] || cat > {out}; case {name} in fails) echo bad {in} >&2; exit 3;; hangs) sleep 600;; esac';
    const args = [
      'in',
      '-o',
      'out/{name}',
      '--attempts',
      '1',
      '--task-timeout',
      '1',
      '--rejects',
      'bad.jsonl',
    ];
    const { stdout } = await project.ok(command, [...args, '--skip-bad', '3', '--json']);
    expect(JSON.parse(stdout)).toMatchObject({ rejected: 3 });
    expect(filesIn(project.path('out'))).toEqual({ good: 'x' });
    expect(
      readFileSync(project.path('bad.jsonl'), 'utf8')
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line)),
    ).toEqual([
      { file: 'in/fails', error: 'exit status 3: bad fails' },
      { file: 'in/hangs', error: expect.stringContaining('did not read, write or log for 1') },
      { file: 'in/none', error: 'the command exited with status 0, but did not write {out}' },
    ]);
    const tooMany = await project.each('exit 1', ['in', '--skip-bad', '3', '--attempts', '1']);
    expect(tooMany).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('more than --skip-bad 3 allows'),
    });
  });

  test('a line that no variable can hold is a bad record, and reaches a command on stdin', async () => {
    const project = new Project(run, { list: `a\n\n${'x'.repeat(200_000)}\nn\0l\n` });
    const args = ['--lines', 'in/list'];
    const { stdout } = await project.ok('echo {line}', [...args, '--skip-bad', '2', '--rejects', 'bad']);
    expect(stdout).toBe('a\n');
    expect(
      readFileSync(project.path('bad'), 'utf8')
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line)),
    ).toMatchObject([
      { file: 'in/list', line: 3, isCut: true, error: expect.stringContaining('longer than 120') },
      { file: 'in/list', line: 4, record: 'n\0l', error: expect.stringContaining('NUL') },
    ]);
    expect((await project.ok('wc -c', args)).stdout).toBe('2\n200001\n4\n');
  });

  test('--sample and --exclude choose the items', async () => {
    const project = new Project(run, { a: '', 'b.tmp': 'x\n', 'c/d': '\n1\n\n2\n3\n', e: '4\n' });
    const args = ['in', '--exclude', '*.tmp', '--sample', '2'];
    expect((await project.ok('echo {name}', args)).stdout).toBe('a\nc/d\n');
    expect((await project.ok('echo {line}', [...args, '--lines'])).stdout).toBe('1\n2\n');
  });
}

export function testEach(run: Run): void {
  for (const group of [testFiles, testCommands, testKeptWork, testLeftOutItems]) group(run);
}
