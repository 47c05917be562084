// A folder with six inputs, a maple that notes which of them it reads, and a store of kept work of its own.

import { existsSync, mkdirSync, readFileSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import type { KeptListing } from '../../../src/jobs/kept/listing.ts';
import { MAPLEJUICE, start, type CommandOptions, type Outcome, type Running } from '../../support/command.ts';
import { temporaryFolder, type Files } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { lines } from './shell.ts';

/** At an input, it fails if `fail-NAME` exists, and waits while `hang-NAME` does. */
const MAPLE = `#!/bin/sh
name=$(basename "\${MAPLEJUICE_INPUT:-$mapreduce_map_input_file}")
echo "$name" >>"$STATE/read"
[ -e "$STATE/fail-$name" ] && exit 1
[ -e "$STATE/hang-$name" ] && touch "$STATE/hanging"
while [ -e "$STATE/hang-$name" ]; do sleep 0.02; done
sed 's/$/\t1/'
`;

export const NAMES = ['1', '2', '3', '4', '5', '6'];
const TEXTS = NAMES.map((name) => lines(9, (index) => `key${Number(name) + index}`));
/** The result of the maple alone, and with `--juice sum`. */
export const PAIRS = TEXTS.join('').replaceAll('\n', '\t1\n');
export const SUMS = [...Map.groupBy(TEXTS.join('').trimEnd().split('\n'), (key) => key)]
  .sort(([a], [b]) => (a < b ? -1 : 1))
  .map(([key, all]) => `${key}\t${all.length}\n`)
  .join('');

/** One task for each input, in order. */
export const MAPLES = [
  'run',
  '--maple',
  'maple.sh',
  'in',
  '--maples',
  '6',
  '--threads',
  '1',
  '--attempts',
  '1',
];
export const JOB = [...MAPLES, '--juice', 'sum'];

interface StartOptions extends CommandOptions {
  /** Words that come before the command's, such as those of `unshare`. */
  prefix?: string[];
}

export function filesUnder(folder: string): string[] {
  if (!existsSync(folder)) return [];
  const paths = readdirSync(folder, { recursive: true, encoding: 'utf8' }).map((name) => join(folder, name));
  return paths.filter((path) => statSync(path).isFile()).sort();
}

export class KeptProject {
  readonly folder: string;
  readonly cache: string;
  readonly tmp = temporaryFolder();
  readonly #state = temporaryFolder();

  constructor(files: Files = {}) {
    const inputs = Object.fromEntries(NAMES.map((name, index) => [`in/${name}`, TEXTS[index]]));
    this.folder = temporaryFolder({ ...inputs, 'maple.sh': MAPLE, ...files });
    this.cache = join(temporaryFolder(), 'cache');
  }

  start(args: string[], { prefix = [], env, ...options }: StartOptions = {}): Running {
    const own = {
      MAPLEJUICE_CACHE: this.cache,
      MAPLEJUICE_NODE: undefined,
      TMPDIR: this.tmp,
      STATE: this.#state,
    };
    const running = start([...prefix, ...MAPLEJUICE, ...args], {
      cwd: this.folder,
      env: { ...own, ...env },
      ...options,
    });
    onTestFinished(() => void running.child.kill('SIGKILL'));
    return running;
  }

  run(args: string[], options?: StartOptions): Promise<Outcome> {
    return this.start(args, options).outcome;
  }

  async succeed(args: string[], options?: StartOptions): Promise<Outcome> {
    const outcome = await this.run(args, options);
    expect(outcome.status, outcome.stderr).toBe(0);
    return outcome;
  }

  async failAt(name: string, args: string[], options?: StartOptions): Promise<Outcome> {
    this.set(`fail-${name}`);
    const outcome = await this.run(args, options);
    this.unset(`fail-${name}`);
    expect(outcome.status, outcome.stderr).toBe(1);
    return outcome;
  }

  /** Resolves once the maple waits at that input, and `keptCount` finished tasks are kept. `unset` lets it go on. */
  async hangAt(name: string, keptCount: number, args: string[], options?: StartOptions): Promise<Running> {
    this.unset('hanging');
    this.set(`hang-${name}`);
    const running = this.start(args, options);
    await waitFor(() => existsSync(join(this.#state, 'hanging')));
    const linesOf = (path: string): number => readFileSync(path, 'utf8').split('\n').length - 1;
    await waitFor(() => keptCount === 0 || this.kept('journal').some((path) => linesOf(path) > keptCount));
    return running;
  }

  async stopAt(name: string, signal: NodeJS.Signals, args: string[], options?: StartOptions): Promise<void> {
    const { child, outcome } = await this.hangAt(name, Number(name) - 1, args, options);
    child.kill(signal);
    expect((await outcome).signal).toBe(signal);
    this.unset(`hang-${name}`);
  }

  set(flag: string): void {
    writeFileSync(join(this.#state, flag), '');
  }

  unset(flag: string): void {
    rmSync(join(this.#state, flag), { force: true });
  }

  /** The inputs that maples have been started on since the last call. */
  takeRead(): string[] {
    const path = join(this.#state, 'read');
    const names = existsSync(path) ? readFileSync(path, 'utf8').trimEnd().split('\n') : [];
    this.unset('read');
    return names;
  }

  read(name: string): Buffer {
    return readFileSync(join(this.folder, name));
  }

  write(name: string, content: string | Buffer): void {
    mkdirSync(join(this.folder, name, '..'), { recursive: true });
    writeFileSync(join(this.folder, name), content);
  }

  /** The store's files whose paths end so. */
  kept(ending: string = ''): string[] {
    return filesUnder(this.cache).filter((path) => path.endsWith(ending));
  }

  /** Scratch folders and drafts of the output. */
  leftovers(): string[] {
    return [...readdirSync(this.tmp), ...readdirSync(this.folder)].filter((name) =>
      name.includes('maplejuice-'),
    );
  }

  async list(options?: StartOptions): Promise<KeptListing> {
    return JSON.parse((await this.succeed(['cache', '--json'], options)).stdout);
  }
}
