// Runs the items of one task of `each`, as many at once as the task has slots for. A task starts with one lane, and the
// scheduler widens it when its node has slots that no task wants. A slow item then holds up none of those behind it.
//
// A task's output, log and counters follow the order of its items. So whatever an item writes before its turn waits in
// a file, and is passed on when that turn comes.

import { join } from 'node:path';
import type { Attempt } from '../attempt.ts';
import { readFileAt, removeFolder, type FileWriter } from '../files.ts';
import { TaskError, type EachProgram, type MapleTask } from '../task.ts';
import { ItemRunner, type ItemListeners } from './item.ts';

const LANES_FOLDER = 'lanes';
const EARLY_FILE = 'early';

/** If it throws, the task fails at that item, so no later one is started. */
type RunItem<Result> = (index: number, runner: ItemRunner, listeners: ItemListeners) => Promise<Result>;

/** Passes on what an item has written, and then returns or throws as the item did. */
type Replay<Result> = (listeners: ItemListeners) => Result;

export class Lanes<Result> {
  /** Set once an item has been started before its turn. */
  hasRunAhead = false;
  readonly #program: EachProgram;
  readonly #task: MapleTask;
  readonly #attempt: Attempt;
  readonly #runItem: RunItem<Result>;
  readonly #stopping = new AbortController();
  readonly #signal: AbortSignal;
  readonly #runners: ItemRunner[] = [];
  readonly #idleRunners: ItemRunner[] = [];
  /** The items that were started before their turn, by index, until that has come. */
  readonly #early = new Map<number, Promise<Replay<Result>>>();
  #earlyFile: FileWriter | undefined;
  #width = 1;
  #runningCount = 0;
  #nextIndex: number;
  #endIndex: number;

  constructor(
    program: EachProgram,
    task: MapleTask,
    attempt: Attempt,
    firstIndex: number,
    runItem: RunItem<Result>,
  ) {
    this.#program = program;
    this.#task = task;
    this.#attempt = attempt;
    this.#runItem = runItem;
    this.#signal = AbortSignal.any([attempt.options.signal, this.#stopping.signal]);
    this.#nextIndex = firstIndex;
    this.#endIndex = task.pieces.length;
    attempt.onWiden = (width) => {
      this.#width = width;
      // The message may be taken by a heartbeat, in the middle of reading another item.
      queueMicrotask(() => this.#runAhead());
    };
  }

  /** Call it for one item after another. */
  async takeTurn(index: number, listeners: ItemListeners): Promise<Result> {
    const early = this.#early.get(index);
    if (early === undefined) return this.#runNext(listeners);
    const replay = await early;
    this.#early.delete(index);
    return replay(listeners);
  }

  /** Kills the items that still run. */
  async close(): Promise<void> {
    this.#endIndex = 0;
    if (this.#runningCount > 0) this.#stopping.abort(new TaskError('stop', 'An earlier item has failed.'));
    await Promise.all(this.#early.values());
    for (const runner of this.#runners.slice(1)) runner.stop();
    if (!this.hasRunAhead) return;
    for (const name of [LANES_FOLDER, EARLY_FILE]) removeFolder(join(this.#attempt.folder, name));
  }

  async #runNext(listeners: ItemListeners): Promise<Result> {
    const index = this.#nextIndex++;
    this.#runningCount++;
    this.#noteItemsLeft();
    try {
      const runner = this.#idleRunners.pop() ?? this.#addRunner();
      const result = await this.#runItem(index, runner, listeners);
      this.#idleRunners.push(runner);
      return result;
    } catch (error) {
      this.#endIndex = Math.min(this.#endIndex, index);
      throw error;
    } finally {
      this.#runningCount--;
      this.#noteItemsLeft();
      this.#runAhead();
    }
  }

  #noteItemsLeft(): void {
    this.#attempt.progress.itemsLeft = this.#runningCount + Math.max(0, this.#endIndex - this.#nextIndex);
  }

  #addRunner(): ItemRunner {
    const number = this.#runners.length;
    const { folder } = this.#attempt;
    const lane = {
      number,
      folder: number === 0 ? folder : join(folder, LANES_FOLDER, String(number)),
      signal: this.#signal,
    };
    const runner = new ItemRunner(this.#program, this.#task, this.#attempt, lane);
    this.#runners.push(runner);
    return runner;
  }

  #runAhead(): void {
    while (this.#width > 1 && this.#runningCount < this.#width && this.#nextIndex < this.#endIndex) {
      this.hasRunAhead = true;
      this.#early.set(this.#nextIndex, this.#recordNext());
    }
  }

  async #recordNext(): Promise<Replay<Result>> {
    const steps: Replay<void>[] = [];
    const recorderOf = (name: 'addLines' | 'log') => (bytes: Uint8Array) => {
      const read = this.#keep(bytes);
      steps.push((listeners) => listeners[name](read()));
    };
    const replaySteps: Replay<void> = (listeners) => steps.forEach((step) => step(listeners));
    try {
      const result = await this.#runNext({
        addLines: recorderOf('addLines'),
        log: recorderOf('log'),
        dropCounts: () => steps.push((listeners) => listeners.dropCounts()),
      });
      return (listeners) => {
        replaySteps(listeners);
        return result;
      };
    } catch (error) {
      return (listeners) => {
        replaySteps(listeners);
        throw error;
      };
    }
  }

  /** Returns a function that reads the bytes back. */
  #keep(bytes: Uint8Array): () => Buffer {
    this.#earlyFile ??= this.#attempt.createFile(EARLY_FILE);
    const { path, sizeBytes: position } = this.#earlyFile;
    const { length } = bytes;
    this.#earlyFile.write(bytes);
    return () => {
      const kept = Buffer.allocUnsafe(length);
      if (readFileAt(path, kept, position) === length) return kept;
      throw new TaskError('retry', `The temporary file ${path} is damaged.`);
    };
  }
}
