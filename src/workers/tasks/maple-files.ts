// The maple of a module that takes whole files.

import type { Attempt } from '../attempt.ts';
import { WholeFileReader } from '../input/whole-file.ts';
import { ModuleSession, type ModuleProgram } from '../modules/session.ts';
import type { Sink } from '../runs/sinks.ts';
import type { MapleTask } from '../task.ts';

export async function mapleFiles(
  program: ModuleProgram,
  task: MapleTask,
  attempt: Attempt,
  sink: Sink,
): Promise<undefined> {
  const { pieces, settings, sniff } = task;
  const reader = new WholeFileReader(attempt);
  let session: ModuleSession | undefined;
  for (const [index, { file, start }] of pieces.entries()) {
    // Should a file have been cut, it belongs to the piece that starts it.
    if (start > 0) continue;
    // A message for each small file costs as much as its words do. Only a user's module might hang on one.
    if (program.source.kind === 'builtin') attempt.progress.piece = index;
    else attempt.enterPiece(index);
    session ??= await ModuleSession.start(program, 'maple', settings, attempt, sink, { file: file.name });
    await session.mapleFile(file.name, reader.chunksOf(file, (sniff ?? file).encoding));
  }
  attempt.enterPiece(undefined);
  await session?.finish();
}
