// Finds and decodes the files to import, by the same rules as a job's inputs.

import { StringDecoder } from 'node:string_decoder';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { KIB, OperationError } from '../../base/index.ts';
import { openInputs, readOptions } from '../../jobs/index.ts';
import type { Skips } from '../../sdfs/index.ts';
import {
  clusterStorage,
  fetchSource,
  listSources,
  localFileSystem,
  needsCluster,
  parseLocations,
  type Location,
  type SourceFile,
  type Storage,
} from '../../storage/index.ts';
import { FileReader, TaskError, decode, type InputFile } from '../../workers/index.ts';
import { withCluster } from '../connection.ts';
import type { Invocation } from '../command-entry.ts';
import { printWarning } from '../terminal.ts';

const READ_BYTES = 256 * KIB;

/** Connects to a cluster, for as long as `use` runs, only if one of the locations needs it. */
export function withStorage(
  invocation: Invocation,
  locations: Location[],
  use: (storage: Storage) => Promise<void>,
): Promise<void> {
  if (!locations.some(needsCluster)) return use(localFileSystem);
  return withCluster(invocation, ({ cluster }) => use(clusterStorage(cluster, printWarning)));
}

/** Local files come first. Pipes and SDFS files are saved in the scratch folder. */
export async function gatherFiles(
  invocation: Invocation,
  scratchFolder: string,
  skips: Skips,
): Promise<InputFile[]> {
  const { operands, flags, signal } = invocation;
  const { exclude } = readOptions({ exclude: flags.exclude }, () => '--exclude');
  const options = { exclude, tmp: flags.tmp as string | undefined, scratchFolder, skips, signal };
  const inputs = parseLocations(operands).sort((a, b) => Number(needsCluster(a)) - Number(needsCluster(b)));
  const sources: SourceFile[] = [];
  await withStorage(invocation, inputs, async (storage) => {
    for (const source of await listSources(storage, inputs, options))
      sources.push(await fetchSource(storage, source, scratchFolder, signal));
  });
  return openInputs(sources, undefined, scratchFolder, signal);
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
