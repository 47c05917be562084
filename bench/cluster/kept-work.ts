// What `--incremental`, `--resume` and `--skip-bad` save, and what they cost a job that uses none of them. Every result
// must have the bytes of a clean run. The local store is in the sandbox, which is each command's HOME.

import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { MIB } from '../../src/base/index.ts';
import { generatedInput, type InputKind } from '../inputs.ts';
import { median, sha256OfFiles } from '../measure.ts';
import { BAD_RECORD, BAD_RECORD_COUNT, dailyLogsOf, type DailyLogs } from './daily-logs.ts';
import { atMost, figure, medianTime, ratio, type Bound, type Figure } from './figures.ts';
import type { Cluster } from './nodes.ts';
import { flushDisks } from './processes.ts';
import { corpusOf, prepare } from './search.ts';
import { checkBytes, type CaseContext } from './trial.ts';

const JOBS_DIR = join(import.meta.dirname, '../jobs');
const AWK_DIR = join(import.meta.dirname, '../../exe_src/wordcount');
/** The limit for a new file is a sixth, rounded down to what the report can show. */
const NEW_FILE_SHARE = atMost(0.166);
const ROUNDS_PER_RUN = 2;

interface Timed {
  seconds: number;
  sha256: string;
}

/** Runs jobs on this machine, or on the cluster if there is one. */
class Jobs {
  readonly #context: CaseContext;
  readonly #cluster: Cluster | undefined;
  readonly #maple: string;
  readonly #mapped: string;

  constructor(context: CaseContext, cluster?: Cluster) {
    this.#context = context;
    this.#cluster = cluster;
    this.#maple = context.sandbox.path('maple.py');
    this.#mapped = context.sandbox.path('mapped');
    this.writeMaple('raise');
  }

  /** `onBadRecord` is the Python statement that meets a bad record. */
  writeMaple(onBadRecord: 'raise' | 'continue'): void {
    const text = readFileSync(join(JOBS_DIR, 'bytes-by-path.py'), 'utf8').replace('raise', onBadRecord);
    writeFileSync(this.#maple, text, { mode: 0o755 });
  }

  /** The words of the Python job over these files. A cluster has them under their base names. */
  python(files: string[]): string[] {
    const inputs = this.#cluster ? files.map((file) => `sdfs:${basename(file)}`) : files;
    return ['--maple', this.#maple, '--juice', 'sum', '--env', `MAPPED=${this.#mapped}`, ...inputs];
  }

  /** The base names of the files that the Python maple was started on, in the last job. */
  get mapped(): string[] {
    const names = existsSync(this.#mapped) ? readFileSync(this.#mapped, 'utf8').trimEnd().split('\n') : [];
    return [...new Set(names.map((name) => basename(name.replace(/^sdfs:/, ''))))];
  }

  /** Given the result of a clean run, it throws unless this job's has the same bytes. */
  async run(job: string[], clean?: Timed): Promise<Timed> {
    const { sandbox, settings } = this.#context;
    const words = this.#prepare(job);
    const { seconds } = await (this.#cluster?.run(words) ?? sandbox.run([settings.binary, ...words]));
    const sha256 = await sha256OfFiles([sandbox.path('result')]);
    if (clean) checkBytes(`the result with ${job.findLast(isFlag)}`, sha256, clean.sha256);
    return { seconds, sha256 };
  }

  async fail(job: string[]): Promise<void> {
    const failure = await this.run(job).then(
      () => 'success',
      (error: Error) => error.message,
    );
    if (!failure.includes('exit status 1')) throw new Error(`A job was meant to fail, but gave: ${failure}`);
  }

  /** Bash reports the processor time of the command, with that of every process that it has waited for. */
  async processorTime(binary: string, job: string[]): Promise<Timed> {
    const { sandbox } = this.#context;
    const { stdout } = await sandbox.run(['bash', '-c', '"$0" "$@" && times', binary, ...this.#prepare(job)]);
    const times = [...stdout.matchAll(/(\d+)m([\d.]+)s/g)].slice(-2);
    return {
      seconds: times.reduce(
        (total, [, minutes, seconds]) => total + 60 * Number(minutes) + Number(seconds),
        0,
      ),
      sha256: await sha256OfFiles([sandbox.path('result')]),
    };
  }

  async forget(): Promise<void> {
    const { sandbox, settings } = this.#context;
    const words = ['cache', '--clear'];
    const node = this.#cluster?.master.address;
    await (this.#cluster?.run([...words, '--node', node!]) ?? sandbox.run([settings.binary, ...words]));
  }

  #prepare(job: string[]): string[] {
    const { sandbox, settings } = this.#context;
    for (const path of [sandbox.path('result'), this.#mapped]) rmSync(path, { force: true });
    flushDisks();
    return ['run', ...job, '-o', 'result', ...(this.#cluster ? [] : ['--threads', String(settings.threads)])];
  }
}

function isFlag(word: string): boolean {
  return word.startsWith('--');
}

function secondsOf(runs: Timed[]): number[] {
  return runs.map(({ seconds }) => seconds);
}

function compared(measure: string, runs: Timed[], full: Timed[], bound?: Bound): Figure[] {
  return [
    medianTime(measure, secondsOf(runs)),
    ratio('that over the plain run', secondsOf(runs), secondsOf(full), bound),
  ];
}

async function loadedLogs(context: CaseContext): Promise<DailyLogs> {
  const logs = await dailyLogsOf(context);
  await prepare(context, logs.folder);
  return logs;
}

async function timeNewFile(jobs: Jobs, logs: DailyLogs, runs: number): Promise<Figure[]> {
  const [month, longer] = [jobs.python(logs.days), jobs.python([...logs.days, logs.nextDay])];
  const cleanLonger = await jobs.run(longer);
  const [plain, first, next]: [Timed[], Timed[], Timed[]] = [[], [], []];
  for (let round = 0; round < runs; round++) {
    await jobs.forget();
    plain.push(await jobs.run(month));
    first.push(await jobs.run([...month, '--incremental'], plain[0]));
    next.push(await jobs.run([...longer, '--incremental'], cleanLonger));
    if (jobs.mapped.join() !== basename(logs.nextDay))
      throw new Error(
        `Only the new file should have been mapped, but these were: ${jobs.mapped.join(', ')}.`,
      );
  }
  return [
    medianTime(`a plain run on 30 gzipped files, ${logs.recordCount} records`, secondsOf(plain)),
    ...compared('the first `--incremental` run', first, plain, atMost(1.1)),
    ...compared('`--incremental` after a 31st file, which alone is mapped', next, plain, NEW_FILE_SHARE),
  ];
}

/** The job fails late in its last file. Then the maple is mended, and the job is resumed. */
async function timeResume(
  jobs: Jobs,
  logs: DailyLogs,
  runs: number,
  variants: string[][],
): Promise<Figure[]> {
  const failing = jobs.python(logs.days.with(-1, logs.badDays.at(-1)!));
  const plain: Timed[] = [];
  const resumed = variants.map((): Timed[] => []);
  for (let round = 0; round < runs; round++) {
    plain.push(await jobs.run(jobs.python(logs.days)));
    for (const [index, flags] of variants.entries()) {
      jobs.writeMaple('raise');
      await jobs.fail([...failing, ...flags]);
      jobs.writeMaple('continue');
      resumed[index]!.push(await jobs.run([...failing, ...flags, '--resume'], plain[0]));
    }
  }
  return [
    medianTime('a plain run on 30 gzipped files', secondsOf(plain)),
    ...variants.flatMap((flags, index) => {
      const measure = `\`${['--resume', ...flags].join(' ')}\` after a failure in the last file`;
      return compared(measure, resumed[index]!, plain, atMost(0.2));
    }),
  ];
}

export async function newFile(context: CaseContext): Promise<Figure[]> {
  return timeNewFile(new Jobs(context), await loadedLogs(context), context.settings.runs);
}

export async function resume(context: CaseContext): Promise<Figure[]> {
  const variants = [[], ['--attempts', '1']];
  return timeResume(new Jobs(context), await loadedLogs(context), context.settings.runs, variants);
}

export async function keptOnCluster(context: CaseContext): Promise<Figure[]> {
  const logs = await loadedLogs(context);
  const cluster = await context.startCluster(4);
  for (const file of [...logs.days, logs.nextDay, logs.badDays.at(-1)!])
    await cluster.run(['put', file, basename(file)]);
  const jobs = new Jobs(context, cluster);
  const runs = Math.ceil(context.settings.runs / 3);
  return [...(await timeNewFile(jobs, logs, runs)), ...(await timeResume(jobs, logs, runs, [[]]))];
}

/** Starting a program on each file takes minutes, so the first `--incremental` run, done once, is the full time. */
export async function nothingChanged(context: CaseContext): Promise<Figure[]> {
  const { count, documents } = await corpusOf(context);
  await prepare(context, documents);
  const jobs = new Jobs(context);
  const clean = await jobs.run(['wordcount', documents]);
  const time = async (name: string, job: string[], bound?: Bound): Promise<Figure[]> => {
    const run = async (): Promise<number> =>
      (await jobs.run([...job, documents, '--incremental'], clean)).seconds;
    const first = [await run()];
    const again = await context.repeat(run);
    return [
      medianTime(`the first \`--incremental\` run of ${name}`, first),
      medianTime('the same with nothing changed', again),
      ratio('the second over the first', again, first, bound),
    ];
  };
  return [
    medianTime(`a plain \`wordcount\` of ${count} files`, [clean.seconds]),
    ...(await time('`wordcount`', ['wordcount'])),
    ...(await time('an awk maple', ['--maple', join(AWK_DIR, 'maple.awk'), '--juice', 'sum'], atMost(0.1))),
  ];
}

export async function skipBad(context: CaseContext): Promise<Figure[]> {
  const logs = await loadedLogs(context);
  const jobs = new Jobs(context);
  const rejects = context.sandbox.path('rejects');
  const flags = ['--rejects', rejects, '--skip-bad', String(BAD_RECORD_COUNT)];
  const time = async (name: string, files: string[], badFiles: string[]): Promise<Figure[]> => {
    const [plain, skipping]: [Timed[], Timed[]] = [[], []];
    for (let round = 0; round < context.settings.runs; round++) {
      rmSync(rejects, { force: true });
      plain.push(await jobs.run(jobs.python(files)));
      skipping.push(await jobs.run([...jobs.python(badFiles), ...flags], plain[0]));
      const lines = readFileSync(rejects, 'utf8').trimEnd().split('\n');
      const isBad = (line: string): boolean =>
        (JSON.parse(line) as { record?: string }).record === BAD_RECORD;
      if (lines.length !== BAD_RECORD_COUNT || !lines.every(isBad))
        throw new Error(`The wrong records were set aside: ${lines.join(' ')}`);
    }
    return [
      medianTime(`a plain run on ${name}, ${logs.recordCount} records`, secondsOf(plain)),
      ...compared(`\`--skip-bad\` with ${BAD_RECORD_COUNT} bad records`, skipping, plain, atMost(2)),
    ];
  };
  return [
    ...(await time('30 gzipped files', logs.days, logs.badDays)),
    ...(await time('one plain file', [logs.plainFile], [logs.badPlainFile])),
  ];
}

/** Each round runs both binaries, and the one that goes first alternates. */
async function overBaseline(context: CaseContext, jobs: Jobs, job: string[]): Promise<number[]> {
  const { binary, baseline, runs } = context.settings;
  return context.repeat(async (round) => {
    const order = round % 2 === 0 ? [binary, baseline!] : [baseline!, binary];
    const timed = [await jobs.processorTime(order[0]!, job), await jobs.processorTime(order[1]!, job)];
    const [ours, theirs] = (round % 2 === 0 ? timed : timed.toReversed()) as [Timed, Timed];
    checkBytes('the result beside the baseline', ours.sha256, theirs.sha256);
    return ours.seconds / theirs.seconds;
  }, ROUNDS_PER_RUN * runs);
}

export async function plainCost(context: CaseContext): Promise<Figure[]> {
  const { settings, sandbox } = context;
  if (settings.baseline === undefined) {
    context.skipped.add('plain-cost was skipped: it needs --baseline.');
    return [];
  }
  const logs = await loadedLogs(context);
  const jobs = new Jobs(context);
  const input = (kind: InputKind, sizeMib: number): string =>
    generatedInput(kind, context.scaled(sizeMib * MIB), settings.outDir).plainFile;
  const oneLine = ['wordcount', input('one-line', 0)];
  const awk = ['--maple', join(AWK_DIR, 'maple.awk'), '--juice', join(AWK_DIR, 'juice.awk')];
  const named: Record<string, string[]> = {
    'the Python maple': jobs.python(logs.days),
    'an awk maple and juice': [...awk, input('zipf', 32)],
    '`wordcount`': ['wordcount', input('zipf', 256)],
    '`sort`': ['sort', input('random-lines', 256)],
    'a module': [join(JOBS_DIR, 'wordcount.mjs'), input('zipf', 32)],
    'one line': oneLine,
  };
  // A binary's first job also compiles its code, and keeps that for the next.
  for (const binary of [settings.binary, settings.baseline]) await jobs.processorTime(binary, oneLine);
  const figures: Figure[] = [];
  for (const [name, job] of Object.entries(named)) {
    await sandbox.run(['bash', '-c', 'cat "$0" > /dev/null', job.at(-1)!]);
    const samples = await overBaseline(context, jobs, job);
    const measure = `processor time over the baseline's: ${name}`;
    figures.push({ ...figure(measure, median(samples), 'x', atMost(1.05)), samples });
  }
  return figures;
}
