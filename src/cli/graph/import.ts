// `maplejuice graph import`: reads edge lists, and sends them to a server in batches, a few at a time.

import { json } from 'node:stream/consumers';
import { OperationError, formatCount } from '../../base/index.ts';
import { BULK_EDGES, EdgeListReader, parseColumns, type Columns } from '../../graph/index.ts';
import { Scratch } from '../../jobs/index.ts';
import type { InputFile } from '../../workers/index.ts';
import { countSkips, type Skips } from '../../sdfs/index.ts';
import type { Invocation } from '../command-entry.ts';
import { withDisplay, type Display } from '../files/display.ts';
import { reportDone } from '../terminal.ts';
import { describeSkips } from '../run/messages.ts';
import { ApiClient } from './api-client.ts';
import { gatherFiles, textOf } from './edge-files.ts';

/** So that one is parsed while another is written. */
const BATCHES_AT_ONCE = 4;

class Importer {
  edgeCount = 0;
  addedCount = 0;
  selfLoopCount = 0;
  hasSent = false;
  readonly #client: ApiClient;
  /** Each is a pair, as JSON. */
  readonly #unsent: string[] = [];
  readonly #sending: Promise<void>[] = [];

  constructor(client: ApiClient) {
    this.#client = client;
  }

  /** A self-loop goes too, as the server makes its node of it. */
  readonly add = (a: string, b: string): void => {
    if (a === b) this.selfLoopCount++;
    else this.edgeCount++;
    this.#unsent.push(`["${a}","${b}"]`);
  };

  async sendFullBatches(): Promise<void> {
    while (this.#unsent.length >= BULK_EDGES) await this.#sendBatch();
  }

  async finish(): Promise<void> {
    if (this.#unsent.length > 0) await this.#sendBatch();
    await Promise.all(this.#sending);
  }

  async #sendBatch(): Promise<void> {
    if (this.#sending.length === BATCHES_AT_ONCE) await this.#sending.shift();
    this.hasSent = true;
    const sending = this.#post(`{"edges":[${this.#unsent.splice(0, BULK_EDGES).join()}]}`);
    // Its failure is seen when its turn comes.
    sending.catch(() => undefined);
    this.#sending.push(sending);
  }

  async #post(body: string): Promise<void> {
    const { added } = (await json(await this.#client.post('import', body))) as { added: number };
    this.addedCount += added;
  }
}

async function load(
  files: InputFile[],
  columns: Columns | undefined,
  importer: Importer,
  display: Display,
): Promise<void> {
  const totalBytes = files.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  let doneBytes = 0;
  for (const [doneFiles, file] of files.entries()) {
    const reader = new EdgeListReader(file.name, columns, importer.add);
    const onRead = (bytes: number): void =>
      display.onProgress({
        doneBytes: (doneBytes += bytes),
        totalBytes,
        doneFiles,
        totalFiles: files.length,
      });
    for await (const text of textOf(file, onRead)) {
      display.signal.throwIfAborted();
      reader.write(text);
      await importer.sendFullBatches();
    }
    reader.end();
  }
  await importer.finish();
}

export async function importEdges(invocation: Invocation): Promise<void> {
  const { flags, signal } = invocation;
  const columns = typeof flags.columns === 'string' ? parseColumns(flags.columns) : undefined;
  const client = new ApiClient(String(flags.server), signal);
  const importer = new Importer(client);
  const skips: Skips = {};
  await using scratch = new Scratch(flags.tmp as string | undefined);
  try {
    // A wrong --server shows before any long download.
    (await client.post('import', '{"edges":[]}')).resume();
    const files = await gatherFiles(invocation, scratch.folder, skips);
    await withDisplay('import', signal, (display) => load(files, columns, importer, display));
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof OperationError && importer.hasSent)
      error.message += ' Some edges may have been added. Importing them again does no harm.';
    throw error;
  } finally {
    client.close();
  }
  const { edgeCount, addedCount, selfLoopCount } = importer;
  const repeatedCount = edgeCount - addedCount;
  const sentences = [
    `Added ${formatCount(addedCount, 'edge')}.`,
    ...(repeatedCount > 0
      ? [`${repeatedCount} more ${repeatedCount > 1 ? 'were' : 'was'} there already.`]
      : []),
    ...(selfLoopCount > 0 ? [`Skipped ${formatCount(selfLoopCount, 'self-loop')}.`] : []),
  ];
  const skippedFiles = countSkips(skips);
  const counts = {
    edges: edgeCount,
    added: addedCount,
    repeated: repeatedCount,
    self_loops: selfLoopCount,
    ...(skippedFiles > 0 && { skippedFiles }),
  };
  await reportDone(flags, counts, [sentences.join(' '), ...describeSkips(skips)].join('\n'));
}
