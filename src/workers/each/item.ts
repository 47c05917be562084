// Runs the command of `each` once, for one file or line: gives it its input and its variables, watches it, and holds its
// output back until it has succeeded.

import {
  chmodSync,
  constants as fileConstants,
  copyFileSync,
  mkdirSync,
  readdirSync,
  rmSync,
  statSync,
} from 'node:fs';
import { constants, hostname } from 'node:os';
import { basename, join, relative } from 'node:path';
import { KIB, MIB, formatDuration, formatSize, quote } from '../../base/index.ts';
import { WORKING_FOLDER, copyShippedFiles, type Attempt } from '../attempt.ts';
import { SilenceWatch } from '../bad-records/trials.ts';
import { FileWriter, removeFolder } from '../files.ts';
import { ByteWriter, LF } from '../formats/lines.ts';
import { FileReader } from '../io/file-reader.ts';
import { MAX_HEADER_BYTES } from '../limits.ts';
import { MemoryKills } from '../programs/child-process.ts';
import { programEnvironment } from '../programs/environment.ts';
import { checkExecutable, pipelineVariables } from '../programs/executable.ts';
import { TaskError, type EachProgram, type InputFile, type MapleTask, type TaskWarning } from '../task.ts';
import { KeyNames } from '../write/keys.ts';
import { formsIn, inForm, variableOfForm, type Form } from './forms.ts';
import {
  PLACEHOLDERS,
  nameOfItem,
  outputOfFile,
  pathOfItem,
  placeOfLine,
  plainNameOf,
  variableOf,
  type Placeholder,
} from './names.ts';
import { PACKED_CHUNK_BYTES, pack } from './packing.ts';
import { shellFor, type ItemRun, type Shell } from './shell.ts';

/** More of a stdout than this waits in a file. */
const MAX_HELD_BYTES = MIB;
/** A smaller file is copied sooner than its file system is asked to share its blocks. */
const MIN_CLONED_BYTES = MIB;
const STDERR_TAIL_BYTES = 4 * KIB;
const MAX_NAMED_FILES = 3;
const SIGNAL_STATUS = 128;
/** By such a path a program can open its stdin again, for writing. */
const STDIN_PATH = /\/dev\/stdin|\/fd\/0/;
/** Matches what `< {in}` has been rewritten to. */
const REDIRECTED_INPUT = new RegExp(`(?<=^|[ (])< *"\\$\\{${variableOf('in')}\\}"(?=$|[\\s;|&)])`, 'g');

/** Each item that a task runs at once has a lane of its own. */
export interface Lane {
  number: number;
  /** Its items' files are in this one, which is the attempt's folder or lies within it. */
  folder: string;
  signal: AbortSignal;
}

export interface ItemListeners {
  /** Gets the packed output, and only if the command has succeeded. */
  addLines(lines: Uint8Array): void;
  log(bytes: Buffer): void;
  /** A try has failed, so the counters that it has logged do not count. */
  dropCounts(): void;
}

/** Why the command did not succeed on an item. Any other fault is thrown. */
export interface ItemFailure {
  /** What the command did, as in `exited with status 1`. */
  cause: string;
  /** Sentences, each after a space. */
  advice?: string;
  exitStatus?: number;
  isHang?: boolean;
  /** Set if another try could not end otherwise. */
  isCertain?: boolean;
  stderr: string;
}

/** The chunks end at the same offsets wherever the bytes are held, so a compressed result is always the same. */
function* chunksOf(path: string, sizeBytes: number, attempt: Attempt): Generator<Buffer> {
  const reader = new FileReader({ name: 'The output', path, sizeBytes, textStart: 0, isSplittable: false });
  try {
    yield* reader.chunks(0, sizeBytes, () => attempt.noteActivity(), PACKED_CHUNK_BYTES);
  } finally {
    reader.close();
  }
}

class HeldStdout {
  readonly #attempt: Attempt;
  readonly #name: string;
  readonly #bytes = new ByteWriter();
  #file: FileWriter | undefined;

  constructor(attempt: Attempt, folder: string) {
    this.#attempt = attempt;
    this.#name = relative(attempt.folder, join(folder, 'stdout'));
  }

  add(bytes: Buffer): void {
    if (this.#file) return this.#file.write(bytes);
    this.#bytes.add(bytes);
    if (this.#bytes.length <= MAX_HELD_BYTES) return;
    this.#file = this.#attempt.createFile(this.#name);
    this.#file.write(this.#bytes.take());
  }

  *chunks(): Generator<Buffer> {
    if (this.#file) yield* chunksOf(this.#file.path, this.#file.sizeBytes, this.#attempt);
    const bytes = this.#bytes.take();
    for (let at = 0; at < bytes.length; at += PACKED_CHUNK_BYTES)
      yield bytes.subarray(at, at + PACKED_CHUNK_BYTES);
  }

  clear(): void {
    this.#bytes.take();
    this.#file?.close();
    if (this.#file) removeFolder(this.#file.path);
    this.#file = undefined;
  }
}

/** A folder that every item finds as the first one did, however the items are shared among tasks. */
class ItemFolder {
  readonly path: string;
  readonly #ownNames: ReadonlySet<string>;

  constructor(path: string) {
    this.path = path;
    mkdirSync(path, { recursive: true });
    this.#ownNames = new Set(readdirSync(path, 'latin1'));
  }

  get addedNames(): string[] {
    try {
      return readdirSync(this.path, 'latin1').filter((name) => !this.#ownNames.has(name));
    } catch {
      // The command has removed the folder.
      mkdirSync(this.path, { recursive: true });
      return [];
    }
  }

  clear(): void {
    const isPlain = (name: string): boolean => !/[\x80-\xff]/.test(name);
    for (const name of this.addedNames) {
      const bytes = Buffer.from(name, 'latin1');
      if (isPlain(name)) removeFolder(join(this.path, name));
      else rmSync(Buffer.concat([Buffer.from(`${this.path}/`), bytes]), { recursive: true, force: true });
    }
  }
}

/** A line is a small file of its own, perhaps in one with many others. */
export function readLine({ path, offset = 0, sizeBytes }: InputFile, attempt: Attempt): Buffer {
  const line = Buffer.allocUnsafe(sizeBytes);
  if (attempt.readInput(path, line, offset) === sizeBytes) return line;
  throw new TaskError('stop', `The temporary file ${path} is damaged.`);
}

export class ItemRunner {
  /** Set once an item has had no output, but has left files that are deleted. */
  warning: TaskWarning | undefined;
  readonly #program: EachProgram;
  readonly #task: MapleTask;
  readonly #attempt: Attempt;
  readonly #lane: Lane;
  readonly #env: NodeJS.ProcessEnv;
  readonly #startUpFile: string | undefined;
  /** Permissions do not stop root from writing, so a program that learns the input's path gets that of a copy. */
  readonly #needsCopy: boolean;
  /** The placeholders that the command has, with the forms of each. */
  readonly #used: Map<Placeholder, Form[]>;
  readonly #stdout: HeldStdout;
  readonly #work: ItemFolder;
  readonly #memoryKills = new MemoryKills();
  #inputs: ItemFolder | undefined;
  #outputs: ItemFolder | undefined;
  #shell: Shell | undefined;

  constructor(program: EachProgram, task: MapleTask, attempt: Attempt, lane: Lane) {
    const { settings } = task;
    const workingFolder = join(lane.folder, WORKING_FOLDER);
    copyShippedFiles(settings.shippedFolder, workingFolder);
    this.#lane = lane;
    this.#program = program;
    this.#task = task;
    this.#attempt = attempt;
    this.#stdout = new HeldStdout(attempt, lane.folder);
    this.#work = new ItemFolder(workingFolder);
    this.#env = programEnvironment(settings, '/', {});
    const { BASH_ENV: usersFile } = this.#env;
    const { script } = program.each;
    const used = PLACEHOLDERS.filter((name) => program.command.includes(variableOf(name)));
    this.#used = new Map(used.map((name) => [name, formsIn(program.command, name)]));
    this.#needsCopy =
      program.command.replace(REDIRECTED_INPUT, '').includes(variableOf('in')) ||
      STDIN_PATH.test(program.command);
    if (script !== undefined)
      checkExecutable(script, this.#work.path, this.#env, settings.node ?? hostname());
    this.#startUpFile =
      pipelineVariables(program.command, lane.folder, this.#work.path, usersFile).BASH_ENV ?? usersFile;
  }

  stop(): void {
    this.#shell?.stop();
  }

  /** It has read the file by the time that it returns its promise. */
  async run(file: InputFile, listeners: ItemListeners): Promise<ItemFailure | undefined> {
    const { takesLines, template } = this.#program.each;
    const line = takesLines ? readLine(file, this.#attempt) : undefined;
    const texts = { line, name: nameOfItem(file), path: pathOfItem(file) };
    const flaw = this.#flawOf(texts);
    if (flaw) return flaw;
    const name = template && (line ? new KeyNames(template).nameOf(line) : outputOfFile(template, file));
    try {
      const stdin = line ? this.#stdinOfLine(line) : this.#stdinOfFile(file);
      const out = name !== undefined && this.#uses('out') ? this.#placeOfOutput(name) : undefined;
      const variables = this.#variablesOf(file, { in: stdin, out, ...texts });
      const failure = await this.#invoke({ stdin, variables }, out, listeners);
      if (failure) return failure;
      const chunks =
        out === undefined ? this.#stdout.chunks() : chunksOf(out, statSync(out).size, this.#attempt);
      if (pack(name, chunks, listeners) === 0) this.#warnOfLeftFiles(stdin);
      return undefined;
    } finally {
      this.#stdout.clear();
      for (const folder of [this.#work, this.#inputs, this.#outputs]) folder?.clear();
    }
  }

  #flawOf(texts: Partial<Record<Placeholder, Buffer | string>>): ItemFailure | undefined {
    for (const [placeholder, forms] of this.#used) {
      const value = texts[placeholder];
      const flaw = value === undefined ? undefined : flawOfValue(placeholder, value, forms);
      if (flaw) return { ...flaw, isCertain: true, stderr: '' };
    }
    return undefined;
  }

  #warnOfLeftFiles(stdin: string): void {
    const names = [...this.#work.addedNames, ...(this.#inputs?.addedNames ?? [])];
    const left = names
      .map((name) => Buffer.from(name, 'latin1').toString())
      .find((name) => name !== basename(stdin));
    if (left === undefined) return;
    const message =
      `The command gave no output, but left ${quote(left)} in a temporary folder, which is deleted. ` +
      'To keep a file, write it to {out} and give -o a template.';
    this.warning ??= { topic: 'left files', message };
  }

  #uses(placeholder: Placeholder): boolean {
    return this.#used.has(placeholder);
  }

  #placeOfInput(name: string): string {
    this.#inputs ??= new ItemFolder(join(this.#lane.folder, 'in'));
    return join(this.#inputs.path, plainNameOf(name));
  }

  #placeOfOutput(name: string): string {
    this.#outputs ??= new ItemFolder(join(this.#lane.folder, 'out'));
    return join(this.#outputs.path, plainNameOf(name));
  }

  /** A command that has `{line}` gets nothing, because a program such as ffmpeg would take the line for keystrokes. */
  #stdinOfLine(line: Buffer): string {
    return this.#uses('line') ? '/dev/null' : this.#write(this.#placeOfInput('line'), [line, Buffer.of(LF)]);
  }

  #stdinOfFile(file: InputFile): string {
    const attempt = this.#attempt;
    const isLocal = !attempt.isLocator(file.path);
    const reader = new FileReader(file, attempt);
    try {
      // This opens the file, and so checks that it is still the one that was listed.
      if (isLocal) reader.read(0, 0);
      if (isLocal && !this.#needsCopy) return file.path;
      const path = this.#placeOfInput(file.name);
      if (!isLocal || file.sizeBytes < MIN_CLONED_BYTES || !clone(file, path))
        this.#write(
          path,
          reader.chunks(0, file.sizeBytes, () => attempt.noteActivity()),
        );
      reader.checkUnchanged();
      return path;
    } finally {
      reader.close();
    }
  }

  #write(path: string, chunks: Iterable<Buffer>): string {
    const copy = new FileWriter(path, this.#attempt.noteWrite);
    try {
      for (const chunk of chunks) copy.write(chunk);
    } finally {
      copy.close();
    }
    return path;
  }

  #variablesOf(
    file: InputFile,
    values: Record<Placeholder, Buffer | string | undefined>,
  ): ItemRun['variables'] {
    const variables: ItemRun['variables'] = {
      MAPLEJUICE_INPUT: values.line ? placeOfLine(file).file : file.name,
    };
    if (this.#startUpFile !== undefined) variables.BASH_ENV = this.#startUpFile;
    for (const [placeholder, forms] of this.#used) {
      const value = values[placeholder];
      if (value === undefined) continue;
      variables[variableOf(placeholder)] = value;
      for (const form of forms) variables[variableOfForm(placeholder, form)] = inForm(value, form);
    }
    return variables;
  }

  async #invoke(
    given: Pick<ItemRun, 'stdin' | 'variables'>,
    out: string | undefined,
    listeners: ItemListeners,
  ): Promise<ItemFailure | undefined> {
    const attempt = this.#attempt;
    const { number, signal } = this.#lane;
    if (this.#shell?.hasEnded ?? true)
      this.#shell = await shellFor(number, this.#program.command, this.#env, signal);
    const shell = this.#shell as Shell;
    const timeoutMs = this.#task.itemLimits?.timeoutMs ?? Infinity;
    let [lastState, tail]: [string, Buffer] = ['', Buffer.alloc(0)];
    const poll = (): void => {
      attempt.noteActivity();
      const state = `${shell.stdinPosition} ${out && statSync(out, { throwIfNoEntry: false })?.mtimeMs}`;
      if (state !== lastState) watch.noteActivity();
      lastState = state;
    };
    const watch: SilenceWatch = new SilenceWatch(timeoutMs, poll, signal);
    const log = (bytes: Buffer): void => {
      // A loop that was left logging in the background must not keep the item alive for ever.
      if (!shell.isAwaitingStdout) watch.noteActivity();
      tail = Buffer.concat([tail, bytes]).subarray(-STDERR_TAIL_BYTES);
      listeners.log(bytes);
    };
    const hold = (bytes: Buffer): void => {
      watch.noteActivity();
      this.#stdout.add(bytes);
    };
    // The folders differ from one attempt to the next, and the list of rejects must not.
    const stderr = (): string =>
      [this.#work, this.#inputs, this.#outputs].reduce(
        (text, folder) => (folder ? text.replaceAll(`${folder.path}/`, '') : text),
        tail.toString(),
      );
    try {
      const status = await shell.run({
        stdin: given.stdin,
        variables: given.variables,
        onStdout: out === undefined ? hold : log,
        onStderr: log,
        folder: this.#work.path,
        signal: watch.signal,
      });
      const failure = status === 0 ? this.#checkOutput(out) : this.#explain(status, tail.length > 0);
      return failure && { ...failure, stderr: stderr() };
    } catch (error) {
      if (!watch.isHang) throw error;
      return { ...describeHang(timeoutMs, shell.isAwaitingStdout), isHang: true, stderr: stderr() };
    } finally {
      watch.stop();
      // The next command's `reporter:` line counts only at the start of a line.
      if ((tail.at(-1) ?? LF) !== LF && !signal.aborted) listeners.log(Buffer.of(LF));
    }
  }

  #checkOutput(out: string | undefined): Omit<ItemFailure, 'stderr'> | undefined {
    const stats = out === undefined ? undefined : statSync(out, { throwIfNoEntry: false });
    if (out === undefined || stats?.isFile()) return undefined;
    if (stats) return { cause: 'made {out} a folder or a special file', advice: ' It must be a plain file.' };
    const names = (this.#outputs as ItemFolder).addedNames.slice(0, MAX_NAMED_FILES).map(quote);
    const advice =
      names.length > 0
        ? ` It wrote ${names.join(', ')} beside it, but an item has exactly one output.`
        : ' Make it write that file, or leave {out} out of the command to keep its stdout.';
    return { cause: 'exited with status 0, but did not write {out}', advice };
  }

  #explain(exitStatus: number, hasLogged: boolean): Omit<ItemFailure, 'stderr'> {
    const [signal] =
      Object.entries(constants.signals).find(([, n]) => SIGNAL_STATUS + n === exitStatus) ?? [];
    let advice = this.#memoryKills.explain({ exitStatus }) || (signal ? ` That status means ${signal}.` : '');
    if (exitStatus === 1 && !hasLogged && /grep|\brg\b/.test(this.#program.command))
      advice += ' If that only means "no match", as it does for grep, add || [ $? = 1 ] after the command.';
    return { cause: `exited with status ${exitStatus}`, advice, exitStatus };
  }
}

function describeHang(timeoutMs: number, hasExited: boolean): Pick<ItemFailure, 'cause' | 'advice'> {
  const time = formatDuration(timeoutMs);
  if (hasExited)
    return {
      cause: `exited, but left a process that kept its stdout open for ${time}`,
      advice: ' Start that with > /dev/null, or wait for it.',
    };
  return {
    cause: `did not read, write or log for ${time}, and was killed`,
    advice: ' If it is only slow, raise --task-timeout (0 is none), or have it log now and then.',
  };
}

function flawOfValue(
  placeholder: Placeholder,
  value: Buffer | string,
  forms: Form[],
): Pick<ItemFailure, 'cause' | 'advice'> | undefined {
  if (forms.includes('plain') && inForm(value, 'plain') === undefined)
    return {
      cause: `was not run, because its {${placeholder}} stands in another program's code, and could be taken for code`,
      advice:
        ` A value there may have only letters, digits and . , : + = @ / _ -. Pass it as an argument, or read ` +
        `$${variableOf(placeholder)} from the environment.`,
    };
  const isLong = [value, ...forms.map((form) => inForm(value, form) ?? '')].some(
    ({ length }) => length > MAX_HEADER_BYTES,
  );
  if (!isLong && !value.includes('\0')) return undefined;
  return {
    cause: `cannot have a {line} ${isLong ? `longer than ${formatSize(MAX_HEADER_BYTES)}` : 'with a NUL byte'}`,
    advice: ' No variable can hold it. A command without {line} gets the line on stdin.',
  };
}

/** Returns false if the file system cannot share the file's blocks with a copy. */
function clone({ path, sizeBytes }: InputFile, target: string): boolean {
  try {
    copyFileSync(path, target, fileConstants.COPYFILE_FICLONE_FORCE);
    chmodSync(target, 0o644);
    return statSync(target).size === sizeBytes;
  } catch {
    return false;
  }
}
