// The tasks of `each`. One of the first stage runs the command for its items, which are its pieces.
//
// A command may have side effects, so an item that has succeeded is not run again. A task that has finished some items
// therefore tries a failed one again by itself. One that has not leaves that to the scheduler, which may choose another
// node.

import { printable, quote } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { Shortener } from '../bad-records/shortening.ts';
import { MAX_REJECT_BYTES, SHORT_REJECT_BYTES } from '../limits.ts';
import { watchdog } from '../programs/watchdog.ts';
import {
  TaskError,
  type EachProgram,
  type Findings,
  type InputFile,
  type LinesOutput,
  type MapleTask,
  type Piece,
  type Reject,
  type RunsOutput,
  type SkipBad,
  type TaskResult,
  type TaskWarning,
} from '../task.ts';
import { MapleOutput } from '../tasks/maple-output.ts';
import { readLine, type ItemFailure, type ItemListeners, type ItemRunner } from './item.ts';
import { Lanes } from './lanes.ts';
import { placeOfLine } from './names.ts';
import { unpackFiles, unpackJoined } from './packing.ts';

export { stopShells } from './shell.ts';

const MAX_ERROR_CHARACTERS = 500;
/** A shell exits with these if it cannot run a program, or cannot find it. */
const NOT_STARTED_STATUSES = [126, 127];

/** How an item has ended, after its last try. */
interface ItemEnd {
  tries: number;
  failure?: ItemFailure | undefined;
  warning?: TaskWarning | undefined;
}

class ItemsTask {
  readonly #program: EachProgram;
  readonly #task: MapleTask;
  readonly #attempt: Attempt;
  readonly #output: MapleOutput;
  readonly #lanes: Lanes<ItemEnd>;
  readonly #shortener = new Shortener();
  #rejectCount: number;

  constructor(program: EachProgram, task: MapleTask, attempt: Attempt, output: MapleOutput) {
    this.#program = program;
    this.#task = task;
    this.#attempt = attempt;
    this.#output = output;
    this.#lanes = new Lanes(program, task, attempt, output.pieceCount, (index, runner, listeners) =>
      this.#runItem(index, runner, listeners),
    );
    this.#rejectCount = task.checkpoint?.result.rejects?.length ?? 0;
  }

  async run(): Promise<TaskResult> {
    const [output, attempt] = [this.#output, this.#attempt];
    let retries = 0;
    try {
      while (output.pieceCount < output.endCount) {
        const index = output.pieceCount;
        const { tries, failure, warning } = await this.#lanes.takeTurn(index, this.#listenersOfTurn());
        const file = this.#enter(index);
        const findings = failure
          ? this.#setAside(file, failure, tries)
          : { ...(warning && { warnings: [warning] }) };
        retries += tries - 1;
        attempt.progress.bytesDone += file.sizeBytes;
        await output.endPiece(findings, undefined);
      }
    } finally {
      await this.#lanes.close();
      attempt.progress.piece = output.pieceCount < output.endCount ? output.pieceCount : undefined;
    }
    return { ...(await output.finish()), ...(retries > 0 && { retries }) };
  }

  /** Call it before the item is read, because a node fetches input by the piece that the task is at. */
  #enter(index: number): InputFile {
    this.#attempt.progress.piece = index;
    return (this.#task.pieces[index] as Piece).file;
  }

  #listenersOfTurn(): ItemListeners {
    const { counters, options } = this.#attempt;
    const countersBefore = counters.exact();
    return {
      addLines: (lines) => {
        this.#output.releaseHeld();
        this.#output.addLines(lines);
      },
      log: (bytes) => options.log(bytes),
      dropCounts: () => {
        counters.clear();
        counters.addAll(countersBefore);
      },
    };
  }

  /** It ends with a failure only under `--skip-bad`, and otherwise throws that. */
  async #runItem(index: number, runner: ItemRunner, listeners: ItemListeners): Promise<ItemEnd> {
    const { itemLimits, skipBad } = this.#task;
    for (let tries = 1; ; tries++) {
      const failure = await runner.run(this.#enter(index), listeners);
      if (failure === undefined) return { tries, warning: runner.warning };
      listeners.dropCounts();
      if (this.#leavesToScheduler(failure)) throw this.#errorOf(this.#enter(index), failure);
      if (!failure.isCertain && tries < (itemLimits?.attempts ?? 1)) continue;
      if (!skipBad) throw this.#errorOf(this.#enter(index), failure, tries);
      return { tries, failure };
    }
  }

  /** Under `--skip-bad`, no item is set aside for a program that only this node may lack. */
  #leavesToScheduler({ isCertain, exitStatus = 0 }: ItemFailure): boolean {
    const { skipBad, namesLine: isLastAttempt, itemLimits } = this.#task;
    if (isCertain || this.#output.pieceCount > 0 || this.#lanes.hasRunAhead) return false;
    const hasAnotherAttempt = !isLastAttempt && itemLimits?.attempts !== 1;
    return !skipBad || (hasAnotherAttempt && NOT_STARTED_STATUSES.includes(exitStatus));
  }

  #setAside(file: InputFile, failure: ItemFailure, tries: number): Findings {
    const { limit } = this.#task.skipBad as SkipBad;
    if (++this.#rejectCount <= limit) return { rejects: [this.#rejectOf(file, failure)], emptyPieces: 1 };
    const advice = ` More items are bad than the ${limit} that --skip-bad allows. Raise it, or mend the command or its input.`;
    throw this.#errorOf(file, { ...failure, advice }, tries);
  }

  /** With `tries`, the item has had all of its attempts. */
  #errorOf(
    file: InputFile,
    { cause, advice = '', exitStatus, stderr }: ItemFailure,
    tries?: number,
  ): TaskError {
    const { text, takesLines } = this.#program.each;
    const place = takesLines ? placeOfLine(file) : undefined;
    const item = place ? `line ${place.line} of ${place.file}` : file.name;
    const line = place && {
      number: place.line,
      text: readLine(file, this.#attempt).toString('utf8', 0, SHORT_REJECT_BYTES),
    };
    return new TaskError(
      tries === undefined ? 'retry' : 'stop',
      `On ${printable(item).replaceAll('\n', '\\n')}, the command ${quote(text)} ${cause}.${advice}`,
      { exitStatus, line, item: { tries, stderr } },
    );
  }

  #rejectOf(file: InputFile, { cause, exitStatus, isHang, stderr }: ItemFailure): Reject {
    const ending = exitStatus === undefined ? `the command ${cause}` : `exit status ${exitStatus}`;
    const detail = stderr
      .split(/[\r\n]/)
      .findLast((each) => each.trim() !== '')
      ?.trim();
    const line = this.#program.each.takesLines && readLine(file, this.#attempt);
    return this.#shortener.fit({
      ...(line ? placeOfLine(file) : { file: file.name }),
      ...(line && { record: line.toString('utf8', 0, MAX_REJECT_BYTES) }),
      ...(line && line.length > MAX_REJECT_BYTES && { isCut: true }),
      error: (detail ? `${ending}: ${detail}` : ending).slice(0, MAX_ERROR_CHARACTERS).toWellFormed(),
      ...(isHang && { timeoutMs: this.#task.itemLimits?.timeoutMs }),
      ...(NOT_STARTED_STATUSES.includes(exitStatus ?? 0) && { isInDoubt: true }),
    });
  }
}

export async function runEachTask(task: MapleTask, attempt: Attempt): Promise<TaskResult> {
  const { maple } = task;
  if (maple?.kind === 'unpack')
    return maple.makesFiles ? unpackFiles(task, attempt) : unpackJoined(task, attempt);
  using output = new MapleOutput(task, task.output as LinesOutput | RunsOutput, attempt);
  try {
    return await new ItemsTask(maple as EachProgram, task, attempt, output).run();
  } catch (error) {
    await output.saveFinishedPieces();
    throw error;
  } finally {
    watchdog().guard(undefined);
  }
}
