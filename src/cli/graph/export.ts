// `maplejuice graph export`: copies a server's stream of edges to stdout, a file or SDFS.

import { OperationError, formatCount } from '../../base/index.ts';
import {
  STANDARD_OUTPUT,
  checkFileName,
  compressionOfOutput,
  isStandardOutput,
  parseLocation,
  recompress,
  type Location,
} from '../../storage/index.ts';
import type { Invocation } from '../command-entry.ts';
import { withDisplay, type Display } from '../files/display.ts';
import { printJson, reportDone } from '../terminal.ts';
import { ApiClient } from './api-client.ts';
import { withStorage } from './edge-files.ts';

const LF = 0x0a;

function save(invocation: Invocation, output: Location, lines: AsyncIterable<Buffer>): Promise<void> {
  const { flags, signal } = invocation;
  return withStorage(invocation, [output], async (storage) => {
    const destination = await storage.createFile(output, { mayReplace: flags.force === true, signal });
    try {
      await destination.add(lines, signal);
      await destination.commit(signal);
    } finally {
      await destination.close();
    }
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
        for (let at = chunk.indexOf(LF); at >= 0; at = chunk.indexOf(LF, at + 1)) counts.lines++;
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

  const location = output === undefined ? STANDARD_OUTPUT : parseLocation(output);
  checkFileName(location);
  const isShown = isStandardOutput(output) && process.stdout.isTTY;
  try {
    await withDisplay('export', signal, ({ onProgress }) => {
      const text = fetchLines(isShown ? undefined : onProgress);
      return save(invocation, location, recompress(text, undefined, compression));
    });
  } finally {
    client.close();
  }
  if (!isStandardOutput(output))
    await reportDone(flags, counts, `Wrote ${formatCount(counts.lines, 'line')} to ${output}.`);
  else if (flags.json) printJson(counts, process.stderr);
}
