// Finds a job's local input files, in order. It leaves out what `--exclude` matches, and any link to a file that the
// job reads anyway. Under a folder, it also leaves out hidden names and the job's own output.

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
import { basename, dirname, join, resolve } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import {
  UsageError,
  causeOf,
  errorCode,
  isDraftName,
  isKeptFolderName,
  isScratchName,
} from '../base/index.ts';
import { escapeGlob } from '../sdfs/glob.ts';
import { NameFilter, addSkip, partsOfPath, type SkipCause } from '../sdfs/input-rule.ts';
import { locationIn, type Location } from './location.ts';
import {
  holdsInput,
  inputRuleOf,
  isWithin,
  sourceOfCopy,
  type ListOptions,
  type ListRules,
  type Listing,
  type SourceFile,
} from './storage.ts';

const STDIN_NAME = '-';

/** Listing is synchronous, which is much quicker, so it pauses this often to notice a Ctrl-C. */
export const FILES_BETWEEN_PAUSES = 1000;

const SYSTEM_PATH = /^\/(proc\/|sys\/|dev\/(fd\/|stdin$))/;
const KEPT_WORK_FOLDER = /\/(jobs|tasks)\/?$/;
const ATTEMPT_LOG_NAME =
  /^(((stage\d+|order2?|write)-)?(load|scan|maple|partition|ranges|juice|merge|copy|write)-\d+\.\d+|spark-submit)\.log$/;
const ATTEMPT_LOG_GLOB =
  '{,stage*-,order*-,write-}{load,scan,maple,partition,ranges,juice,merge,copy,write}-[0-9]*.[0-9]*.log';

export function explainReadError<Result>(name: string, action: () => Result): Result {
  try {
    return action();
  } catch (error) {
    throw new UsageError(`Cannot read ${name}: ${causeOf(error)}.`);
  }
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
  return explainReadError(name, () => lstatSync(name.replace(/(?<=.)\/+$/, ''))).isSymbolicLink();
}

function asFolder(path: string): string {
  return path.replace(/\/*$/, '/');
}

/** The real paths of the output and the rejects, and of the files that the shell has sent stdout and stderr to. */
function outputsOf({ output, rejects }: ListRules): string[] {
  const paths = [output, rejects].flatMap((own) =>
    own?.scheme === 'local' && own.path !== STDIN_NAME ? own.path : [],
  );
  return [...paths, '/dev/stdout', '/dev/stderr'].flatMap((path) => realPathIfAny(path) ?? []);
}

/** Patterns for `--exclude` that leave out this job's own files, for a command that reruns one of its tasks. */
export function ownOutputPatterns(inputs: string[], options: ListRules): string[] {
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
function displayNameOf(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  return bytes.toString('latin1').replace(/[\x80-\xff]/g, (byte) => `\\x${byte.charCodeAt(0).toString(16)}`);
}

/** A file or folder that the walk has come to. */
interface WalkEntry {
  name: string;
  /** The path by which to open it. It differs from `name` if the name is not UTF-8. */
  path: string;
  /** Its real path. For a link that has not been followed yet, this is where the link itself lies. */
  real: string;
  parts: string[];
  inputDepth: number;
  /** Where the part of `name` below the input starts. It is not set for the input itself. */
  relativeStart?: number;
  /** The folder through which it was reached. */
  above?: WalkEntry;
}

/** A link keeps its place in the order as an empty list, which is filled once every real name has been seen. */
type FileSlot = SourceFile | FileSlot[];

class Walk {
  readonly #filter: NameFilter;
  readonly #options: ListOptions;
  readonly #outputs: string[];
  readonly #resultFolder: string | undefined;
  readonly #logFolder: string | undefined;
  readonly #tmp: string | undefined;
  /** The real paths of the files and folders that the job reads. */
  readonly #seen = new Set<string>();
  readonly #links: { link: WalkEntry; found: FileSlot[] }[] = [];
  #isInLinks = false;
  #stepCount = 0;

  constructor(filter: NameFilter, options: ListOptions) {
    this.#filter = filter;
    this.#options = options;
    this.#outputs = outputsOf(options);
    const { output, isOutputResult } = options;
    this.#resultFolder =
      isOutputResult && output?.scheme === 'local' ? realPathIfAny(output.path) : undefined;
    this.#logFolder = realPathIfAny(options.logFolder);
    this.#tmp = realPathIfAny(options.tmp ?? tmpdir());
  }

  async addInput(name: string, isAlone: boolean, found: FileSlot[]): Promise<void> {
    await this.#pauseIfDue();
    const path = this.#findTyped(name);
    const stats = explainReadError(name, () => statSync(path));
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
    const entry = { name, path, real, parts, inputDepth: parts.length };
    // A shell's `*` may name both a link and its file, so a link among several inputs is followed last too.
    const isLink = !isAlone && path === name && !SYSTEM_PATH.test(name) && isSymbolicLink(name);
    if (isLink) this.#links.push({ link: entry, found });
    else await this.#add(entry, stats, found);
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
      else if (isFolder && isLinkLoop(target)) this.#skip('loop', link.name, false);
      else await this.#addUnlessSkipped(this.#unlessInResult(target), stats, found);
    }
  }

  /** A result that lies under an input is left out of it, and so are the links to it. Any other link makes it an input. */
  #unlessInResult(target: WalkEntry): WalkEntry {
    const folder = this.#resultFolder;
    if (folder === undefined || !isWithin(target.real, folder) || this.#seen.has(dirname(folder)))
      return target;
    throw holdsInput(this.#options.output?.text ?? '', target.name);
  }

  async #pauseIfDue(): Promise<void> {
    if (++this.#stepCount % FILES_BETWEEN_PAUSES === 0)
      await setImmediate(undefined, { signal: this.#options.signal });
  }

  #skip(cause: SkipCause, name: string, isFolder: boolean): void {
    if (this.#options.skips) addSkip(this.#options.skips, cause, isFolder ? asFolder(name) : name);
  }

  async #add(entry: WalkEntry, stats: Stats, found: FileSlot[]): Promise<void> {
    const { name, path, real, relativeStart } = entry;
    this.#seen.add(real);
    if (!stats.isDirectory()) {
      const relativeName = relativeStart === undefined ? basename(name) : name.slice(relativeStart);
      const file = { location: locationIn('local', name), relativeName, sizeBytes: stats.size, stats };
      found.push(path === name ? file : { ...file, copy: path });
      return;
    }
    const entries = explainReadError(name, () =>
      readdirSync(path, { encoding: 'buffer', withFileTypes: true }),
    );
    for (const dirent of entries.sort((a, b) => a.name.compare(b.name))) {
      await this.#pauseIfDue();
      await this.#addEntry(entry, dirent, found);
    }
  }

  async #addEntry(folder: WalkEntry, dirent: Dirent<Buffer>, found: FileSlot[]): Promise<void> {
    const part = displayNameOf(dirent.name);
    const name = asFolder(folder.name) + part;
    const parts = [...folder.parts, part];
    const { inputDepth, relativeStart = name.length - part.length } = folder;
    const isFolder = dirent.isDirectory();
    // The user has never seen the job's temporary files, so they are not counted as skipped.
    if (isDraftName(part) || (folder.real === this.#tmp && isFolder && isScratchName(part))) return;
    if (isFolder && isKeptFolderName(part) && KEPT_WORK_FOLDER.test(folder.real)) return;
    if (this.#filter.isHidden(part)) return this.#skip('hidden', name, isFolder);
    if (this.#filter.excludes(parts, inputDepth, isFolder)) return this.#skip('excluded', name, isFolder);
    if (folder.real === this.#logFolder && ATTEMPT_LOG_NAME.test(part))
      return this.#skip('output', name, false);
    const path = this.#pathOf(folder.path, dirent.name, name);
    const real = asFolder(folder.real) + dirent.name.toString('latin1');
    const entry = { name, path, real, parts, inputDepth, relativeStart, above: folder };
    if (dirent.isSymbolicLink()) {
      const later: FileSlot[] = [];
      found.push(later);
      this.#links.push({ link: entry, found: later });
      return;
    }
    const stats = explainReadError(name, () => statSync(path));
    await this.#addUnlessSkipped(entry, stats, found);
  }

  async #addUnlessSkipped(entry: WalkEntry, stats: Stats, found: FileSlot[]): Promise<void> {
    const { name, real } = entry;
    const isFolder = stats.isDirectory();
    if (this.#outputs.some((output) => real === output || real.startsWith(`${output}/`)))
      this.#skip('output', name, isFolder);
    else if (!isFolder && !stats.isFile()) this.#skip('special', name, false);
    else await this.#addUnlessSeen(entry, stats, found);
  }

  async #addUnlessSeen(entry: WalkEntry, stats: Stats, found: FileSlot[]): Promise<void> {
    if (this.#isInLinks && this.#seen.has(entry.real)) this.#skip('link', entry.name, stats.isDirectory());
    else await this.#add(entry, stats, found);
  }

  #pathOf(folderPath: string, entry: Buffer, name: string): string {
    if (isUtf8(entry)) return asFolder(folderPath) + entry.toString();
    const { scratchFolder } = this.#options;
    if (scratchFolder === undefined) throw new UsageError(`The name of ${name} is not UTF-8. Rename it.`);
    const asciiName = entry.toString('latin1').replace(/[\x80-\xff]/g, '_');
    const path = join(mkdtempSync(join(scratchFolder, 'name-')), asciiName);
    const target = Buffer.concat([Buffer.from(asFolder(realPathOf(folderPath)), 'latin1'), entry]);
    explainReadError(name, () => symlinkSync(target, path));
    return path;
  }

  /** Node puts U+FFFD for the bytes of an argument that are not UTF-8, so the name is looked up in its folder. */
  #findTyped(name: string): string {
    if (!name.includes('\ufffd') || existsSync(name)) return name;
    let path = name.startsWith('/') ? '/' : '.';
    for (const part of partsOfPath(name)) {
      const entries = part.includes('\ufffd')
        ? explainReadError(name, () => readdirSync(path, 'buffer'))
        : [];
      const [entry = Buffer.from(part), other] = entries.filter((bytes) => bytes.toString() === part);
      if (other !== undefined) {
        throw new UsageError(
          `${name} is not UTF-8, so it could be ${displayNameOf(entry)} or ${displayNameOf(other)}. Name their folder, or rename them.`,
        );
      }
      path = this.#pathOf(path, entry, name);
    }
    return path;
  }
}

/** Whether a linked folder is, or holds, one of the folders through which the link was reached. */
function isLinkLoop({ real, above }: WalkEntry): boolean {
  for (let folder = above; folder !== undefined; folder = folder.above)
    if (asFolder(folder.real).startsWith(asFolder(real))) return true;
  return false;
}

export function checkStandardInput(names: string[]): void {
  if (names.indexOf(STDIN_NAME) !== names.lastIndexOf(STDIN_NAME))
    throw new UsageError('Standard input (-) can be read only once.');
  // Node would read a folder on standard input as empty, and report no error.
  if (names.includes(STDIN_NAME) && fstatSync(0).isDirectory())
    throw new UsageError('Standard input (-) is a folder. Name the folder as the input instead.');
}

/** Inputs that are not local have no entry, unless they have copies. */
export async function listLocalInputs(inputs: readonly Location[], options: ListOptions): Promise<Listing> {
  const { copies, listed } = options;
  checkStandardInput(inputs.map(({ text }) => text).filter((name) => !copies?.has(name)));
  const walk = new Walk(new NameFilter(inputRuleOf(inputs, options)), options);
  const byInput = new Map<string, FileSlot[]>();
  for (const input of inputs) {
    const name = input.text;
    const copy = copies?.get(name);
    if (byInput.has(name) || (copy === undefined && input.scheme !== 'local')) continue;
    const found: FileSlot[] = [];
    byInput.set(name, found);
    if (listed?.has(name)) found.push(listed.get(name) ?? []);
    else if (copy !== undefined) found.push(sourceOfCopy(input, copy));
    else if (name === STDIN_NAME) found.push({ location: input, relativeName: name, sizeBytes: 0 });
    else await walk.addInput(name, inputs.length === 1, found);
  }
  await walk.followLinks();
  const flatten = (found: FileSlot): SourceFile[] =>
    Array.isArray(found) ? found.flatMap(flatten) : [found];
  return new Map([...byInput].map(([name, found]) => [name, flatten(found)]));
}

/**
 * Whether the file can only be read once, from start to end, as a pipe can. Files under /proc and /sys count as such
 * because they misstate their size, and /dev/fd/N because it means another file in another process.
 */
export function isStreamed({ location, stats, copy }: SourceFile): boolean {
  if (stats === undefined) return location.scheme === 'local';
  return !stats.isFile() || SYSTEM_PATH.test(copy ?? resolve(location.path));
}

/** `/dev/stdin` counts as `-`, because a child of Node has a socket there, which cannot be opened by name. */
export function isStandardInput(name: string): boolean {
  return name === STDIN_NAME || name === '/dev/stdin';
}
