// Finds and decodes the files to import, by the same rules as a job's inputs.

import { StringDecoder } from 'node:string_decoder';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { KIB, OperationError } from '../../base/index.ts';
import { Mirror } from '../../client/index.ts';
import {
  inputRuleOf,
  isSdfsName,
  listSources,
  openInputs,
  readOptions,
  withSdfsMark,
  withoutSdfsMark,
} from '../../jobs/index.ts';
import type { Skips } from '../../sdfs/index.ts';
import { FileReader, TaskError, decode, type InputFile } from '../../workers/index.ts';
import { withCluster } from '../connection.ts';
import type { Invocation } from '../command-entry.ts';

const READ_BYTES = 256 * KIB;

/** Pipes and SDFS files are first saved in the scratch folder. */
export async function gatherFiles(
  invocation: Invocation,
  scratchFolder: string,
  skips: Skips,
): Promise<InputFile[]> {
  const { operands, flags, signal } = invocation;
  const { exclude } = readOptions({ exclude: flags.exclude }, () => '--exclude');
  const options = { exclude, tmp: flags.tmp as string | undefined, scratchFolder, skips };
  const rule = inputRuleOf(operands, options);
  const names = operands.filter((operand) => !isSdfsName(operand));
  let copies: ReadonlyMap<string, string> | undefined;
  if (names.length < operands.length) {
    await withCluster(invocation, async ({ cluster }) => {
      const mirror = new Mirror(cluster, scratchFolder, signal);
      copies = mirror.copies;
      for (const source of operands.filter(isSdfsName)) {
        for (const name of (await mirror.expand(withoutSdfsMark(source), { rule, skips })).map(
          withSdfsMark,
        )) {
          await mirror.addFile(name);
          names.push(name);
        }
      }
    });
  }
  return openInputs(
    await listSources(names, signal, { ...options, copies }),
    undefined,
    scratchFolder,
    signal,
  );
}

export async function* textOf(file: InputFile, onRead: (bytes: number) => void): AsyncGenerator<string> {
  const stored = new FileReader(file, undefined);
  const decoder = new StringDecoder();
  try {
    for await (const bytes of decode(
      file,
      stored.chunks(file.textStart, file.sizeBytes, onRead, READ_BYTES),
    )) {
      yield decoder.write(bytes);
      // Reading is synchronous, and requests and signals need their turn.
      await nextTurn();
    }
    stored.checkUnchanged();
  } catch (error) {
    throw error instanceof TaskError ? new OperationError(error.message) : error;
  } finally {
    stored.close();
  }
  yield decoder.end();
}
