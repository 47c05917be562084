// Carries the outputs of `each` from its first stage to its second. Kept work is made of lines, so the first stage packs
// any bytes into lines: an output's name, a TAB and a chunk of the output, both in base64. The second unpacks them.

import { KIB } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { LF, LineCutter } from '../formats/lines.ts';
import { OutputFiles } from '../io/output-files.ts';
import { PieceReader } from '../io/piece-reader.ts';
import { openLineSink, type Sink } from '../io/sinks.ts';
import type { LinesOutput, MapleTask, TaskResult } from '../task.ts';

/** Such a chunk and its name fill less than `CHUNK_BYTES` as a line. */
export const PACKED_CHUNK_BYTES = 45 * KIB;
const TAB = 0x09;

/**
 * Returns the output's size. Joined stdouts have no name. An output with a name gets a line even if it is empty, so that
 * its file is made.
 */
export function pack(
  name: string | undefined,
  chunks: Iterable<Buffer>,
  sink: Pick<Sink, 'addLines'>,
): number {
  const key = Buffer.from(name ?? '').toString('base64');
  const add = (text: string): void => sink.addLines(Buffer.from(`${key}\t${text}\n`, 'latin1'));
  let sizeBytes = 0;
  for (const chunk of chunks) {
    add(chunk.toString('base64'));
    sizeBytes += chunk.length;
  }
  if (sizeBytes === 0 && name !== undefined) add('');
  return sizeBytes;
}

async function unpack(
  { pieces }: MapleTask,
  attempt: Attempt,
  take: (key: string, bytes: Buffer) => void,
): Promise<void> {
  for (const [index, piece] of pieces.entries()) {
    attempt.progress.piece = index;
    const reader = new PieceReader(piece, 'lf', (bytes) => attempt.addProgress(bytes), attempt);
    try {
      if (!(await reader.open(false))) continue;
      for await (const lines of reader.lines()) {
        for (let at = 0; at < lines.length;) {
          const [tab, end] = [lines.indexOf(TAB, at), lines.indexOf(LF, at)];
          take(
            lines.toString('latin1', at, tab),
            Buffer.from(lines.toString('latin1', tab + 1, end), 'base64'),
          );
          at = end + 1;
        }
      }
    } finally {
      reader.close();
    }
  }
  attempt.progress.piece = undefined;
}

export async function unpackFiles(task: MapleTask, attempt: Attempt): Promise<TaskResult> {
  const files = new OutputFiles(attempt);
  let lastKey: string | undefined;
  await unpack(task, attempt, (key, bytes) => {
    if (key !== lastKey) files.start(Buffer.from(key, 'base64').toString());
    lastKey = key;
    files.write(bytes);
  });
  return files.close();
}

export async function unpackJoined(task: MapleTask, attempt: Attempt): Promise<TaskResult> {
  const format = task.output as LinesOutput;
  const sink = openLineSink(format, task.settings, attempt);
  // Only a limit looks at lines. Without one, a sink stores whatever bytes it is given.
  const cutter = format.limit && new LineCutter('lf', "The commands' output");
  await unpack(task, attempt, (_key, bytes) => {
    for (const lines of cutter?.cut(bytes) ?? [bytes]) sink.addLines(lines);
  });
  for (const lines of cutter?.finish() ?? []) sink.addLines(lines);
  return sink.close();
}
