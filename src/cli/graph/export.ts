// `maplejuice graph export`: copies a server's stream of edges to stdout, a file or SDFS.

import { OperationError, UsageError, alreadyExists, formatCount } from '../../base/index.ts';
import { appendFile, putFile } from '../../client/index.ts';
import {
  compressionOfOutput,
  isSdfsName,
  isStandardOutput,
  openDestination,
  recompress,
  withoutSdfsMark,
} from '../../jobs/index.ts';
import { isRpcError } from '../../net/index.ts';
import { describeName } from '../../sdfs/index.ts';
import { withCluster } from '../connection.ts';
import type { Invocation } from '../command-entry.ts';
import { withDisplay, type Display } from '../files/display.ts';
import { refuseFolderOutput } from '../jobs/order.ts';
import { printJson, printWarning, reportDone } from '../terminal.ts';
import { ApiClient } from './api-client.ts';

const LF = 0x0a;

async function saveLocally(
  { flags, signal }: Invocation,
  name: string | undefined,
  lines: AsyncIterable<Buffer>,
): Promise<void> {
  const destination = await openDestination(name, flags.force === true);
  try {
    await destination.add(lines, signal);
    await destination.publish(signal);
  } finally {
    await destination.close();
  }
}

function saveInSdfs(invocation: Invocation, output: string, lines: AsyncIterable<Buffer>): Promise<void> {
  const name = withoutSdfsMark(output);
  return withCluster(invocation, async ({ cluster, flags, signal }) => {
    const options = { signal, onWarning: printWarning };
    if (flags.force) {
      await putFile(cluster, lines, name, { ...options, force: true });
      return;
    }
    const refuseTaken = async (): Promise<void> => {
      if ((await cluster.call(describeName, { name }))?.kind === 'file')
        throw new UsageError(alreadyExists(output));
    };
    await refuseTaken();
    // The commit checks the name again, since a file may be made while the export runs.
    await appendFile(cluster, lines, name, { ...options, expects: 'nothing' }).catch(
      async (error: unknown) => {
        if (isRpcError(error, 'name-taken')) await refuseTaken();
        throw error;
      },
    );
  });
}

export async function exportEdges(invocation: Invocation): Promise<void> {
  const { flags, signal } = invocation;
  const output = flags.output as string | undefined;
  const compression = compressionOfOutput(output ?? '');
  const client = new ApiClient(String(flags.server), signal);
  const counts = { lines: 0, size: 0 };

  async function* fetchLines(onProgress?: Display['onProgress']): AsyncGenerator<Buffer> {
    const request = { isolated: flags.isolated === true, salvage: flags.salvage === true };
    const response = await client.post('export', JSON.stringify(request));
    try {
      for await (const chunk of response as AsyncIterable<Buffer>) {
        for (let at = -1; (at = chunk.indexOf(LF, at + 1)) >= 0;) counts.lines++;
        counts.size += chunk.length;
        onProgress?.({ doneBytes: counts.size, totalBytes: undefined, doneFiles: 0, totalFiles: 1 });
        yield chunk;
      }
    } catch {
      signal.throwIfAborted();
      throw new OperationError(
        `The export broke off after ${formatCount(counts.lines, 'line')}: ${client.name} stopped, or lost a partition. Run it again.`,
      );
    }
  }

  if (output !== undefined && isSdfsName(output)) refuseFolderOutput(output);
  const isShown = isStandardOutput(output) && process.stdout.isTTY;
  try {
    await withDisplay('export', signal, ({ onProgress }) => {
      const text = fetchLines(isShown ? undefined : onProgress);
      const lines = recompress(text, undefined, compression);
      return output && isSdfsName(output)
        ? saveInSdfs(invocation, output, lines)
        : saveLocally(invocation, output, lines);
    });
  } finally {
    client.close();
  }
  if (!isStandardOutput(output))
    await reportDone(flags, counts, `Wrote ${formatCount(counts.lines, 'line')} to ${output}.`);
  else if (flags.json) printJson(counts, process.stderr);
}
