// The tasks of `each`. One of the first stage runs the command for its items, which are its pieces, one after another.
//
// A command may have side effects, so an item that has succeeded is not run again. A task that has finished some items
// therefore tries a failed one again by itself. One that has not leaves that to the scheduler, which may choose another
// node.

import { join } from 'node:path';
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
  type Reject,
  type RunsOutput,
  type TaskResult,
} from '../task.ts';
import { MapleOutput } from '../tasks/maple-output.ts';
import { ItemRunner, type ItemFailure } from './item.ts';
import { placeOfLine } from './names.ts';
import { unpackFiles, unpackJoined } from './packing.ts';

export { stopShell } from './shell.ts';

const MAX_ERROR_CHARACTERS = 500;
/** A shell exits with these if it cannot run a program, or cannot find it. */
const NOT_STARTED_STATUSES = [126, 127];

class ItemsTask {
  readonly #program: EachProgram;
  readonly #task: MapleTask;
  readonly #attempt: Attempt;
  readonly #output: MapleOutput;
  readonly #runner: ItemRunner;
  readonly #shortener = new Shortener();
  #rejectCount: number;
  #retryCount = 0;

  constructor(program: EachProgram, task: MapleTask, attempt: Attempt, output: MapleOutput) {
    this.#program = program;
    this.#task = task;
    this.#attempt = attempt;
    this.#output = output;
    this.#runner = new ItemRunner(program, task, attempt);
    this.#rejectCount = task.checkpoint?.result.rejects?.length ?? 0;
  }

  async run(): Promise<TaskResult> {
    const [output, attempt] = [this.#output, this.#attempt];
    for (const { file } of this.#task.pieces.slice(output.pieceCount)) {
      attempt.progress.piece = output.pieceCount;
      const findings = await this.#runItem(file);
      attempt.progress.bytesDone += file.sizeBytes;
      await output.endPiece(findings, undefined);
    }
    attempt.progress.piece = undefined;
    return { ...(await output.finish()), ...(this.#retryCount > 0 && { retries: this.#retryCount }) };
  }

  async #runItem(file: InputFile): Promise<Findings> {
    const { itemLimits } = this.#task;
    const { counters } = this.#attempt;
    const output = this.#output;
    const addLines = (lines: Uint8Array): void => {
      output.releaseHeld();
      output.addLines(lines);
    };
    const countersBefore = counters.exact();
    for (let tries = 1; ; tries++) {
      const failure = await this.#runner.run(file, { addLines });
      if (failure === undefined) return this.#runner.warning ? { warnings: [this.#runner.warning] } : {};
      counters.clear();
      counters.addAll(countersBefore);
      if (this.#leavesToScheduler(failure)) throw this.#errorOf(file, failure);
      if (failure.isCertain || tries >= (itemLimits?.attempts ?? 1))
        return this.#giveUp(file, failure, tries);
      this.#retryCount++;
    }
  }

  /** Under `--skip-bad`, no item is set aside for a program that only this node may lack. */
  #leavesToScheduler({ isCertain, exitStatus = 0 }: ItemFailure): boolean {
    const { skipBad, namesLine: isLastAttempt, itemLimits } = this.#task;
    if (isCertain || this.#output.pieceCount > 0) return false;
    const hasAnotherAttempt = !isLastAttempt && itemLimits?.attempts !== 1;
    return !skipBad || (hasAnotherAttempt && NOT_STARTED_STATUSES.includes(exitStatus));
  }

  #giveUp(file: InputFile, failure: ItemFailure, tries: number): Findings {
    const { skipBad } = this.#task;
    if (!skipBad) throw this.#errorOf(file, failure, tries);
    if (++this.#rejectCount <= skipBad.limit)
      return { rejects: [this.#rejectOf(file, failure)], emptyPieces: 1 };
    const advice = ` More items are bad than the ${skipBad.limit} that --skip-bad allows. Raise it, or mend the command or its input.`;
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
      text: this.#runner.readLine(file).toString('utf8', 0, SHORT_REJECT_BYTES),
    };
    return new TaskError(
      tries === undefined ? 'retry' : 'stop',
      `On ${printable(item).replaceAll('\n', '\\n')}, the command ${quote(text)} ${cause}.${advice}`,
      { exitStatus, line, item: { tries, stderr } },
    );
  }

  #rejectOf(file: InputFile, { cause, exitStatus, isHang, stderr }: ItemFailure): Reject {
    const ending = exitStatus === undefined ? `the command ${cause}` : `exit status ${exitStatus}`;
    // The folder differs from one attempt to the next, and the list must not.
    const folders = ['in', 'out'].map((name) => `${join(this.#attempt.folder, name)}/`);
    const lastLine = stderr.split(/[\r\n]/).findLast((each) => each.trim() !== '');
    const detail = lastLine && folders.reduce((text, folder) => text.replaceAll(folder, ''), lastLine.trim());
    const line = this.#program.each.takesLines && this.#runner.readLine(file);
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
