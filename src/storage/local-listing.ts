// Finds a job's local input files, in order. It leaves out what `--exclude` matches, and links to what it reads
// anyway. Under a folder, it also leaves out hidden names and the job's own output.

import { isUtf8 } from 'node:buffer';
import {
  existsSync,
  fstatSync,
  lstatSync,
  mkdtempSync,
  readdirSync,
  realpathSync,
  statSync,
  symlinkSync,
  type Dirent,
  type Stats,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { UsageError, causeOf, errorCode } from '../base/index.ts';
import {
  NameFilter,
  addSkip,
  escapeGlob,
  partsOfPath,
  type InputRule,
  type SkipCause,
  type Skips,
} from '../sdfs/index.ts';
import { isSdfsName, withoutSdfsMark } from '../jobs/sdfs-names.ts';

const STDIN_NAME = '-';

/** Listing is synchronous, which is much quicker, so it pauses this often to notice a Ctrl-C. */
export const FILES_BETWEEN_PAUSES = 1000;

const SYSTEM_PATH = /^\/(proc\/|sys\/|dev\/(fd\/|stdin$))/;
const DRAFT_NAME = /^\.maplejuice-\w+\.partial$/;
const SCRATCH_NAME = /^maplejuice-[A-Za-z\d]{6}$/;
const ATTEMPT_LOG_NAME =
  /^((stage\d+-)?(load|scan|maple|partition|ranges|juice|merge)-\d+\.\d+|spark-submit)\.log$/;
const ATTEMPT_LOG_GLOB = '{,stage*-}{load,scan,maple,partition,ranges,juice,merge}-[0-9]*.[0-9]*.log';

export interface Source {
  name: string;
  stats?: Stats;
  /** The path by which to open it, if the file itself is on a cluster, or its name is not UTF-8. */
  copy?: string;
}

/** The local path of each file or folder that was fetched from a cluster, by the name that the job uses. */
export type Copies = ReadonlyMap<string, string>;

/** The files of each input, by the input's name. */
export type Listed = ReadonlyMap<string, Source[]>;

export interface ListOptions {
  /** The patterns of `--exclude`. */
  exclude?: string[] | undefined;
  /** Skips every name that starts with `_`, as Hadoop does. */
  hasHadoopRule?: boolean;
  /** The file or folder that the job writes, here or in SDFS. */
  output?: string | undefined;
  logFolder?: string | undefined;
  tmp?: string | undefined;
  /** Takes a link to each file whose name is not UTF-8, which no string can open. Without it, they are refused. */
  scratchFolder?: string;
  copies?: Copies | undefined;
  /** The inputs that have been listed already. */
  listed?: Listed | undefined;
  /** What is left out is added to it. */
  skips?: Skips;
  warn?: ((message: string) => void) | undefined;
}

export function reading<Result>(name: string, action: () => Result): Result {
  try {
    return action();
  } catch (error) {
    throw new UsageError(`Cannot read ${name}: ${causeOf(error)}.`);
  }
}

/** `inputs` are all of the job's, local or stored. */
export function inputRuleOf(inputs: string[], options: ListOptions): InputRule | undefined {
  const { exclude = [], hasHadoopRule, output = '' } = options;
  if (hasHadoopRule) return undefined;
  const stored = isSdfsName(output) ? withoutSdfsMark(output) : undefined;
  return { exclude, isOnlyInput: inputs.length === 1, output: stored };
}

/**
 * A path with no link in it, as Latin-1 so that any bytes survive. It tells whether two names are one file. Hard
 * links stay apart: backup tools make them of separate files that merely have the same content.
 */
function realPathOf(path: string): string {
  return realpathSync.native(path, 'latin1');
}

function realPathIfAny(path: string | undefined): string | undefined {
  try {
    return path === undefined ? undefined : realPathOf(path);
  } catch {
    return undefined;
  }
}

function isSymbolicLink(name: string): boolean {
  return reading(name, () => lstatSync(name.replace(/(?<=.)\/+$/, ''))).isSymbolicLink();
}

function asFolder(path: string): string {
  return path.replace(/\/*$/, '/');
}

/** The real paths of the output, and of the files that the shell has sent stdout and stderr to. */
function outputsOf({ output }: ListOptions): string[] {
  const isLocal = output !== undefined && output !== STDIN_NAME && !isSdfsName(output);
  return [...(isLocal ? [output] : []), '/dev/stdout', '/dev/stderr'].flatMap(
    (path) => realPathIfAny(path) ?? [],
  );
}

/** Patterns for `--exclude` that leave out this job's own files, for a command that reruns one of its tasks. */
export function ownOutputPatterns(inputs: string[], options: ListOptions): string[] {
  const logFolder = realPathIfAny(options.logFolder);
  const own = outputsOf(options).map((path) => ({ path, ending: '' }));
  if (logFolder !== undefined) own.push({ path: asFolder(logFolder), ending: ATTEMPT_LOG_GLOB });
  return inputs.flatMap((input) => {
    const real = realPathIfAny(input);
    if (real === undefined) return [];
    const folder = asFolder(real);
    return own
      .filter(({ path }) => path.startsWith(folder))
      .map(({ path, ending }) => {
        const below = Buffer.from(path.slice(folder.length), 'latin1').toString();
        return escapeGlob(asFolder(input) + below) + ending;
      });
  });
}

/** A name that is not UTF-8 is written with `\xe9` for each byte above ASCII, so that no two look alike. */
function spell(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  return bytes.toString('latin1').replace(/[\x80-\xff]/g, (byte) => `\\x${byte.charCodeAt(0).toString(16)}`);
}

/** A file or folder that the walk has come to. */
interface Place {
  name: string;
  /** Opens it. */
  path: string;
  /** For a link, it is where the link itself lies. */
  real: string;
  parts: string[];
  inputDepth: number;
  /** The folder through which it was reached. */
  above?: Place;
}

/** A link stands as a list of its own, which is filled once every real name has been seen. */
type Found = Source | Found[];

class Walk {
  readonly #filter: NameFilter;
  readonly #options: ListOptions;
  readonly #signal: AbortSignal;
  readonly #outputs: string[];
  readonly #logFolder: string | undefined;
  readonly #tmp: string | undefined;
  /** The real paths of the files and folders that the job reads. */
  readonly #seen = new Set<string>();
  readonly #links: { link: Place; found: Found[] }[] = [];
  #isInLinks = false;
  #stepCount = 0;

  constructor(filter: NameFilter, options: ListOptions, signal: AbortSignal) {
    this.#filter = filter;
    this.#options = options;
    this.#signal = signal;
    this.#outputs = outputsOf(options);
    this.#logFolder = realPathIfAny(options.logFolder);
    this.#tmp = realPathIfAny(options.tmp ?? tmpdir());
  }

  async addInput(name: string, isAlone: boolean, found: Found[]): Promise<void> {
    await this.#pauseIfDue();
    const path = this.#findTyped(name);
    const stats = reading(name, () => statSync(path));
    const parts = partsOfPath(name);
    if (this.#filter.excludesInput(parts, stats.isDirectory()))
      return this.#skip('excluded', name, stats.isDirectory());
    // A pipe has no real path.
    const real = realPathIfAny(path) ?? path;
    if (!isAlone && stats.isFile() && stats.size > 0 && this.#outputs.includes(real)) {
      this.#options.warn?.(
        `${name} is the output, and was read as an input too. If a * put it there, name its folder instead, or use --exclude.`,
      );
    }
    const place = { name, path, real, parts, inputDepth: parts.length };
    // A shell's `*` names a link beside its file.
    const isLink = !isAlone && path === name && !SYSTEM_PATH.test(name) && isSymbolicLink(name);
    if (isLink) this.#links.push({ link: place, found });
    else await this.#add(place, stats, found);
  }

  /** Links come last, so that a file goes by its real name if the job reads that too. */
  async followLinks(): Promise<void> {
    this.#isInLinks = true;
    for (const { link, found } of this.#links) {
      await this.#pauseIfDue();
      let stats;
      try {
        stats = statSync(link.path);
      } catch (error) {
        const code = errorCode(error) ?? '';
        if (!['ENOENT', 'ENOTDIR', 'ELOOP'].includes(code))
          throw new UsageError(`Cannot read ${link.name}: ${causeOf(error)}.`);
        this.#skip(code === 'ELOOP' ? 'loop' : 'broken', link.name, false);
        continue;
      }
      const isFolder = stats.isDirectory();
      const target = { ...link, real: realPathIfAny(link.path) ?? link.real };
      if (link.above === undefined) await this.#addUnlessSeen(target, stats, found);
      else if (this.#filter.excludes(link.parts, link.inputDepth, isFolder))
        this.#skip('excluded', link.name, isFolder);
      else if (isFolder && holdsTheWayTo(target)) this.#skip('loop', link.name, false);
      else await this.#addUnlessSkipped(target, stats, found);
    }
  }

  async #pauseIfDue(): Promise<void> {
    if (++this.#stepCount % FILES_BETWEEN_PAUSES === 0)
      await setImmediate(undefined, { signal: this.#signal });
  }

  #skip(cause: SkipCause, name: string, isFolder: boolean): void {
    if (this.#options.skips) addSkip(this.#options.skips, cause, isFolder ? asFolder(name) : name);
  }

  async #add(place: Place, stats: Stats, found: Found[]): Promise<void> {
    const { name, path, real } = place;
    this.#seen.add(real);
    if (!stats.isDirectory()) {
      found.push(path === name ? { name, stats } : { name, stats, copy: path });
      return;
    }
    const entries = reading(name, () => readdirSync(path, { encoding: 'buffer', withFileTypes: true }));
    for (const entry of entries.sort((a, b) => a.name.compare(b.name))) {
      await this.#pauseIfDue();
      await this.#addEntry(place, entry, found);
    }
  }

  async #addEntry(folder: Place, entry: Dirent<Buffer>, found: Found[]): Promise<void> {
    const part = spell(entry.name);
    const name = asFolder(folder.name) + part;
    const parts = [...folder.parts, part];
    const { inputDepth } = folder;
    const isFolder = entry.isDirectory();
    // The user has never seen the job's temporary files, so they are not counted.
    if (DRAFT_NAME.test(part) || (folder.real === this.#tmp && isFolder && SCRATCH_NAME.test(part))) return;
    if (this.#filter.isHidden(part)) return this.#skip('hidden', name, isFolder);
    if (this.#filter.excludes(parts, inputDepth, isFolder)) return this.#skip('excluded', name, isFolder);
    if (folder.real === this.#logFolder && ATTEMPT_LOG_NAME.test(part))
      return this.#skip('output', name, false);
    const path = this.#pathOf(folder.path, entry.name, name);
    const real = asFolder(folder.real) + entry.name.toString('latin1');
    const place = { name, path, real, parts, inputDepth, above: folder };
    if (entry.isSymbolicLink()) {
      const later: Found[] = [];
      found.push(later);
      this.#links.push({ link: place, found: later });
      return;
    }
    const stats = reading(name, () => statSync(path));
    await this.#addUnlessSkipped(place, stats, found);
  }

  async #addUnlessSkipped(place: Place, stats: Stats, found: Found[]): Promise<void> {
    const { name, real } = place;
    const isFolder = stats.isDirectory();
    if (this.#outputs.some((output) => real === output || real.startsWith(`${output}/`)))
      this.#skip('output', name, isFolder);
    else if (!isFolder && !stats.isFile()) this.#skip('special', name, false);
    else await this.#addUnlessSeen(place, stats, found);
  }

  async #addUnlessSeen(place: Place, stats: Stats, found: Found[]): Promise<void> {
    if (this.#isInLinks && this.#seen.has(place.real)) this.#skip('link', place.name, stats.isDirectory());
    else await this.#add(place, stats, found);
  }

  #pathOf(folderPath: string, entry: Buffer, name: string): string {
    if (isUtf8(entry)) return asFolder(folderPath) + entry.toString();
    const { scratchFolder } = this.#options;
    if (scratchFolder === undefined) throw new UsageError(`The name of ${name} is not UTF-8. Rename it.`);
    const asciiName = entry.toString('latin1').replace(/[\x80-\xff]/g, '_');
    const path = join(mkdtempSync(join(scratchFolder, 'name-')), asciiName);
    const target = Buffer.concat([Buffer.from(asFolder(realPathOf(folderPath)), 'latin1'), entry]);
    reading(name, () => symlinkSync(target, path));
    return path;
  }

  /** Node puts U+FFFD for the bytes of an argument that are not UTF-8, so the name is looked up in its folder. */
  #findTyped(name: string): string {
    if (!name.includes('\ufffd') || existsSync(name)) return name;
    let path = name.startsWith('/') ? '/' : '.';
    for (const part of partsOfPath(name)) {
      const entries = part.includes('\ufffd') ? reading(name, () => readdirSync(path, 'buffer')) : [];
      const [entry = Buffer.from(part), other] = entries.filter((bytes) => bytes.toString() === part);
      if (other !== undefined) {
        throw new UsageError(
          `${name} is not UTF-8, so it could be ${spell(entry)} or ${spell(other)}. Name their folder, or rename them.`,
        );
      }
      path = this.#pathOf(path, entry, name);
    }
    return path;
  }
}

/** Whether a linked folder is, or holds, one of the folders through which the link was reached. */
function holdsTheWayTo({ real, above }: Place): boolean {
  for (let folder = above; folder !== undefined; folder = folder.above)
    if (asFolder(folder.real).startsWith(asFolder(real))) return true;
  return false;
}

export function checkStandardInput(names: string[]): void {
  if (names.indexOf(STDIN_NAME) !== names.lastIndexOf(STDIN_NAME))
    throw new UsageError('Standard input (-) can be read only once.');
  // Node would read it as empty.
  if (names.includes(STDIN_NAME) && fstatSync(0).isDirectory())
    throw new UsageError('Standard input (-) is a folder. Name the folder as the input instead.');
}

/** Inputs in SDFS have no entry, unless they have copies. */
export async function listByInput(
  names: string[],
  signal: AbortSignal,
  options: ListOptions = {},
): Promise<Listed> {
  const { copies, listed } = options;
  checkStandardInput(names.filter((name) => !copies?.has(name)));
  const walk = new Walk(new NameFilter(inputRuleOf(names, options)), options, signal);
  const byInput = new Map<string, Found[]>();
  for (const name of new Set(names)) {
    const copy = copies?.get(name);
    if (copy === undefined && isSdfsName(name)) continue;
    const found: Found[] = [];
    byInput.set(name, found);
    if (listed?.has(name)) found.push(listed.get(name) ?? []);
    else if (copy !== undefined) found.push({ name, copy, stats: statSync(copy) });
    else if (name === STDIN_NAME) found.push({ name });
    else await walk.addInput(name, names.length === 1, found);
  }
  await walk.followLinks();
  const flatten = (found: Found): Source[] => (Array.isArray(found) ? found.flatMap(flatten) : [found]);
  return new Map([...byInput].map(([name, found]) => [name, flatten(found)]));
}

/** An input that is named twice is read twice. */
export async function listSources(
  names: string[],
  signal: AbortSignal,
  options: ListOptions = {},
): Promise<Source[]> {
  const byInput = await listByInput(names, signal, options);
  return names.flatMap((name) => byInput.get(name) ?? []);
}

/** Files under /proc and /sys misstate their size, and /dev/fd/N means another file in another process. */
export function isStreamed({ name, stats, copy }: Source): boolean {
  return stats?.isFile() !== true || SYSTEM_PATH.test(copy ?? resolve(name));
}

/** Node gives its children sockets, which cannot be opened by name. */
export function isStandardInput(name: string): boolean {
  return name === STDIN_NAME || name === '/dev/stdin';
}
