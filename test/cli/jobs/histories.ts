// Random histories of a user's edits, with a job after each. The job must give what a clean run gives, and map no more
// than the edits need.

import { appendFileSync, readFileSync, renameSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import * as fc from 'fast-check';
import { expect } from 'vitest';
import type { Outcome } from '../../support/command.ts';
import { writeFiles } from '../../support/folders.ts';
import { firstDifference } from '../../workers/reference.ts';
import { lines } from './shell.ts';

/** Set it to try that many longer histories of each kind of job, with any edits. */
const HISTORIES = Number(process.env.HISTORIES ?? 0);
const LONG_AGO = new Date('2020-01-01');
const LARGE_ROW_COUNT = 600;

// Each maple logs the files that it reads, and fails if the file `trouble` names one. A value tells which maple, helper,
// variable and header it was made with, and how long its row was, so a row that was cut inside its quotes shows.

const executable = (version: number) => String.raw`#!/bin/bash
name=$(basename "$MAPLEJUICE_INPUT"); echo "$name" >> "$PLACE/log"
awk -F, -v name="$name" -v mark="${version}$(cat lib/helper)$MARK$(printf %s "$MAPLEJUICE_HEADER" | wc -c)" '
  { row = row $0; if (gsub(/"/, "&", row) % 2) next; split(row, fields); print fields[1] "\t" mark length(row); row = ""; count++ }
  $2 == "plain" { print name "\t1" }
  END { print "reporter:counter:rows," name "," count > "/dev/stderr" }'
[ "$(cat "$PLACE/trouble")" != "$name" ]
`;

const module = (version: number, juiceVersion: number) => String.raw`
import { appendFileSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
const { PLACE, MARK } = process.env;
const failIf = (name) => { if (readFileSync(PLACE + '/trouble', 'utf8') === name) throw new Error('trouble'); };
let [row, name, helper] = [''];
export const stages = [
  {
    maple(line, emit, { file, header = '', count }) {
      helper ??= readFileSync('lib/helper', 'utf8');
      if (name !== basename(file)) appendFileSync(PLACE + '/log', (name = basename(file)) + '\n'), failIf(name);
      row += line;
      if (row.split('"').length % 2 === 0) return;
      emit(row.split(',')[0], '${version}' + helper + MARK + header.length + row.length);
      count(name);
      row = '';
    },
    juice(key, values, emit, { count }) { for (const value of values) emit(key, value + '${juiceVersion}'), count('values'); },
  },
  {
    maple(line, emit, { count }) { emit(line.slice(-3), line.replace('\t', ' ')); count('second'); },
    juice(key, values, emit) { failIf('juice'); emit(key, [...values].join()); },
  },
];`;

const juice = (version: number) => String.raw`#!/bin/bash
awk '{ print $0 ${version} } END { print "reporter:counter:juice,lines," NR > "/dev/stderr" }'
[ "$(cat "$PLACE/trouble")" != juice ]
`;

const COMBINER = String.raw`#!/bin/bash
awk -F'\t' '{ sums[$1] += $2 } END { for (key in sums) printf "%s\t%.0f\n", key, sums[key] }'
`;

export interface JobKind {
  /** It may name `maple.sh`, `combine.sh`, `juice.sh` and `job.mjs`. */
  words: string;
  output?: 'out.gz';
  /** Set if one input is large enough to be cut for each thread. */
  hasLargeFile?: true;
}

const EDITS = [
  ...['add', 'change', 'change unseen', 'remove', 'rename', 'reorder', 'repeat'],
  ...['maple', 'comment', 'helper', 'juice', 'variable', 'machines'],
] as const;
type Edit = (typeof EDITS)[number];
const WAYS = ['incremental', 'twice at once', 'resume', 'resume incremental'] as const;

interface Step {
  edits: Edit[];
  way: (typeof WAYS)[number];
  /** Chooses the file that is edited, and where a job fails. */
  at: number;
}

/** Where the jobs run. */
export interface Site {
  folder: string;
  isCluster: boolean;
  /** Runs a job whose result is the local file `output`. `inputs` are local files. */
  run(words: string[], inputs: string[], output: string): Promise<Outcome>;
  /** Changes the number of threads or nodes. */
  changeMachines(): void | Promise<void>;
}

class History {
  readonly #site: Site;
  readonly #kind: JobKind;
  #names: string[] = [];
  readonly #contents = new Map<string, { version: number; text: string }>();
  readonly #versions = { maple: 1, comment: 1, helper: 1, juice: 1, variable: 1 };
  #clock = 0;
  /** The `#workOn` each file that an incremental job has mapped. */
  readonly #kept = new Set<string>();

  constructor(site: Site, kind: JobKind) {
    this.#site = site;
    this.#kind = kind;
    writeFiles(site.folder, { trouble: '', 'combine.sh': COMBINER, 'in/.keep': '' });
    for (let count = 0; count < 4; count++) this.#add(count, count === 1 && kind.hasLargeFile);
    this.#writePrograms();
  }

  async play({ edits, way, at }: Step) {
    if (way === 'resume' || way === 'resume incremental') return this.#failAndResume({ edits, way, at });
    for (const edit of edits) await this.#edit(edit, at);
    const outputs = way === 'incremental' ? [this.#output] : [this.#output, `other-${this.#output}`];
    const { results, mapped } = await this.#watch(
      outputs.map((name) => () => this.#succeed(['--incremental'], name)),
    );
    await this.#expectClean(results);
    // With `--maples`, an edit moves every cut.
    if (!this.#kind.words.includes('--maples')) {
      const isTwice = (name: string) => this.#names.indexOf(name) < this.#names.lastIndexOf(name);
      expect(mapped.filter((name) => this.#kept.has(this.#workOn(name)) && !isTwice(name))).toEqual([]);
    }
    for (const name of this.#names) this.#kept.add(this.#workOn(name));
    if (!edits.includes('machines')) return;
    await this.#site.changeMachines();
    const again = await this.#watch([() => this.#succeed(['--incremental'], this.#output)]);
    expect(again).toEqual({ results: results.slice(0, 1), mapped: [] });
  }

  async #failAndResume({ edits, way, at }: Step) {
    const { words } = this.#kind;
    const flags = way === 'resume' ? [] : ['--incremental'];
    const failsInJuice = at % 2 === 0 && /juice\.sh|job\.mjs/.test(words);
    const failing = this.#names.at(-1)!;
    if (!failsInJuice) this.#write(failing, this.#contents.get(failing)!.text);
    writeFileSync(this.#path('trouble'), failsInJuice ? 'juice' : failing);
    const failed = await this.#run(flags, this.#output);
    expect(failed.status, failed.stderr).toBe(1);
    writeFileSync(this.#path('trouble'), '');

    for (const edit of edits) await this.#edit(edit, at);
    const { results, mapped } = await this.#watch([
      () => this.#succeed([...flags, '--resume'], this.#output),
    ]);
    // The tasks that are kept then have the old program's output. Later steps show that it goes no further.
    const mixes = edits.some((edit) => edit === 'maple' || edit === 'helper');
    if (!mixes) await this.#expectClean(results);
    if (!edits.every((edit) => ['maple', 'comment', 'helper', 'juice', 'machines'].includes(edit))) return;
    if (failsInJuice) expect(mapped).toEqual([]);
    // On one machine an executable's task saves its finished files when it fails. Other tasks may not have finished.
    const isOneTask = !words.includes('--maples') && !this.#kind.hasLargeFile && !this.#site.isCluster;
    const isLastOnly = this.#names.indexOf(failing) === this.#names.length - 1;
    if (!failsInJuice && isOneTask && isLastOnly && words.includes('maple.sh'))
      expect(mapped).toEqual([failing]);
  }

  async #edit(edit: Edit, at: number) {
    const names = this.#names;
    const index = at % names.length;
    const name = names[index];
    const { text } = this.#contents.get(name)!;
    if (edit === 'add') this.#add(index);
    else if (edit === 'change') this.#write(name, `${text}late,${this.#clock}\n`);
    else if (edit === 'change unseen')
      this.#write(
        name,
        text.replace(/^k(\d)/m, (_key, digit) => `k${(+digit + 1) % 10}`),
      );
    else if (edit === 'remove') names.splice(index, Math.min(1, names.length - 1));
    else if (edit === 'rename') this.#rename(name);
    else if (edit === 'reorder') names.reverse();
    else if (edit === 'repeat') names.splice(at % 3, 0, name);
    else if (edit === 'machines') await this.#site.changeMachines();
    else this.#versions[edit]++;
    this.#writePrograms();
  }

  #add(index: number, isLarge = false) {
    const number = this.#clock;
    const name = `${number}.csv${number % 3 === 2 ? '.gz' : ''}`;
    const line = `a, ""b""${'.'.repeat(isLarge ? 1000 : 0)}\n`;
    const note = (row: number) => (row % 5 ? `"${line.repeat(isLarge ? 5 : row % 7)}"` : 'plain');
    const rows = lines(
      isLarge ? LARGE_ROW_COUNT : 30 + number,
      (row) => `k${(row * 7 + number) % 23},${note(row)}`,
    );
    this.#write(name, `id,note${'s'.repeat(number % 2)}\n${rows}`);
    this.#names.splice(index, 0, name);
  }

  /** Every version has the same mtime. Nothing is compressed, so that the size depends on the text's length alone. */
  #write(name: string, text: string) {
    const path = this.#path(`in/${name}`);
    writeFileSync(path, name.endsWith('.gz') ? gzipSync(text, { level: 0 }) : text);
    utimesSync(path, LONG_AGO, LONG_AGO);
    this.#contents.set(name, { version: this.#clock++, text });
  }

  #rename(name: string) {
    renameSync(this.#path(`in/${name}`), this.#path(`in/r${name}`));
    this.#contents.set(`r${name}`, this.#contents.get(name)!);
    this.#names = this.#names.map((each) => (each === name ? `r${name}` : each));
  }

  #writePrograms() {
    const versions = this.#versions;
    writeFiles(this.#site.folder, {
      'maple.sh': executable(versions.maple),
      'juice.sh': juice(versions.juice),
      'job.mjs': module(versions.maple, versions.juice),
      'lib/helper': String(versions.helper),
    });
    appendFileSync(this.#path('maple.sh'), `# ${versions.comment}\n`);
    appendFileSync(this.#path('job.mjs'), `// ${versions.comment}\n`);
  }

  /** Names all that decides what the maple makes of a file. A module's juice is in the maple's file. */
  #workOn(name: string) {
    const juice = this.#kind.words.includes('job.mjs') && this.#versions.juice;
    return JSON.stringify([name, this.#contents.get(name)!.version, { ...this.#versions, juice }]);
  }

  get #output() {
    return this.#kind.output ?? 'out';
  }

  #path(name: string) {
    return join(this.#site.folder, name);
  }

  #run(flags: string[], output: string) {
    const variables = ['--env', `PLACE=${this.#site.folder}`, '--env', `MARK=${this.#versions.variable}`];
    const words = [
      ...this.#kind.words.split(' '),
      ...variables,
      '--file',
      'lib',
      '--attempts',
      '1',
      '--json',
    ];
    rmSync(this.#path(output), { force: true });
    return this.#site.run(
      [...words, ...flags],
      this.#names.map((name) => `in/${name}`),
      output,
    );
  }

  async #succeed(flags: string[], output: string) {
    const { status, stdout, stderr } = await this.#run(flags, output);
    expect(status, stdout + stderr).toBe(0);
    const { counters, warnings: all } = JSON.parse(stdout || stderr);
    // Which of two files with one header a warning names depends on the tasks, in a clean run too.
    const warnings = all.map((warning: string) => warning.replace(/in\/\S+/g, 'FILE'));
    const bytes = readFileSync(this.#path(output));
    return { text: (this.#kind.output ? gunzipSync(bytes) : bytes).toString(), counters, warnings };
  }

  /** Runs the jobs at once, and says which files their maples read. */
  async #watch<Result>(jobs: (() => Promise<Result>)[]) {
    writeFileSync(this.#path('log'), '');
    const results = await Promise.all(jobs.map((job) => job()));
    return { results, mapped: [...new Set(readFileSync(this.#path('log'), 'utf8').match(/.+/g))] };
  }

  async #expectClean(results: { text: string; counters: unknown; warnings: unknown }[]) {
    const { text: expected, ...summary } = await this.#succeed([], `clean-${this.#output}`);
    expect(Object.keys(summary.counters)).not.toEqual([]);
    for (const { text, ...rest } of results) {
      expect(firstDifference(text, expected)).toBeUndefined();
      expect(rest).toEqual(summary);
    }
  }
}

function stepWith(edit: fc.Arbitrary<Edit>, ways: readonly Step['way'][], others: readonly Edit[]) {
  const edits = fc.tuple(edit, fc.subarray([...others], { maxLength: 1 }));
  return fc.record({
    edits: edits.map(([first, rest]) => [first, ...rest]),
    way: fc.constantFrom(...ways),
    at: fc.nat(11),
  });
}

/** A history is short, so it is told which edits to have among its random ones. */
export interface Coverage {
  seed: number;
  /** Each comes before an incremental job. */
  incremental: Edit[];
  /** Each comes between a failure and `--resume`. */
  resumed: Edit[];
}

/** `openSite` gives an empty folder for each history. The first and the last job are incremental. */
export async function checkHistories(kind: JobKind, coverage: Coverage, openSite: () => Site) {
  const { seed, incremental, resumed } = coverage;
  const unedited: Step = { edits: [], way: 'incremental', at: 0 };
  const length = incremental.length + resumed.length;
  const covering = fc
    .tuple(
      ...incremental.map((edit) => stepWith(fc.constant(edit), WAYS.slice(0, 2), ['add', 'reorder'])),
      ...resumed.map((edit) => stepWith(fc.constant(edit), WAYS.slice(2), ['machines'])),
    )
    .chain((steps) => fc.shuffledSubarray(steps, { minLength: length }));
  const free = fc.array(stepWith(fc.constantFrom(...EDITS), WAYS, EDITS), { minLength: 6, maxLength: 6 });
  await fc.assert(
    fc.asyncProperty(fc.noBias(HISTORIES > 0 ? free : covering), async (steps) => {
      const history = new History(openSite(), kind);
      const ending = steps.at(-1)!.way.startsWith('resume') ? [unedited] : [];
      for (const each of [unedited, ...steps, ...ending]) await history.play(each);
    }),
    { seed, numRuns: HISTORIES || 1, endOnFailure: true },
  );
}
