// The task that looks for more damaged files after one has failed the job. It decodes its files, and runs no program.

import type { Attempt } from '../attempt.ts';
import { decode } from '../formats/decode.ts';
import { FORMAT_HEAD_BYTES, formatOf } from '../formats/detect.ts';
import { FileReader } from '../io/file-reader.ts';
import { TaskError, toFailure, type MapleTask, type Piece, type TaskFailure } from '../task.ts';
import { checkParquet, readsRows } from './maple.ts';

async function findDamage(
  piece: Piece,
  task: MapleTask,
  attempt: Attempt,
): Promise<TaskFailure['damagedFiles']> {
  const listed = piece.file;
  const reader = new FileReader(listed, attempt);
  try {
    const file = { ...listed, ...formatOf(reader.read(0, FORMAT_HEAD_BYTES), undefined, listed.name) };
    if (file.isParquet && readsRows({ ...piece, file }, task, attempt)) {
      await checkParquet({ ...piece, file }, task, attempt, () => attempt.noteActivity());
      return undefined;
    }
    if (file.compression === undefined) return undefined;
    const stored = reader.chunks(0, file.sizeBytes, (bytes) => attempt.addProgress(bytes));
    for await (const text of decode(file, stored, true)) if (text.length > 0) attempt.noteActivity();
    return undefined;
  } catch (error) {
    const { remedy, damagedFiles } = toFailure(error);
    if (remedy === 'retry') throw error;
    // A file that has changed may fail to decode without being damaged.
    reader.checkUnchanged();
    return damagedFiles;
  } finally {
    reader.close();
  }
}

/** It always throws `message`, with the damaged files that it has found. */
export async function checkFiles(task: MapleTask, message: string, attempt: Attempt): Promise<never> {
  const damagedFiles: TaskFailure['damagedFiles'] = [];
  for (const [index, piece] of task.pieces.entries()) {
    if (piece.file.isSplittable && !piece.file.isParquet) continue;
    attempt.enterPiece(index);
    damagedFiles.push(...((await findDamage(piece, task, attempt)) ?? []));
  }
  attempt.enterPiece(undefined);
  throw new TaskError('stop', message, { damagedFiles });
}
