// Puts each line's byte offset before it. This comes before line ends are made alike, which changes lengths.

import { ByteWriter } from '../pairs/byte-writer.ts';
import type { Chunks } from './decode.ts';
import { CR, LF } from './line-cutter.ts';

/** `chunks` start a line at `offset`. If that follows a byte order mark, the line is still the one at 0. */
export async function* withOffsets(
  chunks: Chunks,
  offset: number,
  textStart: number,
  joint: string,
): AsyncGenerator<Buffer> {
  const out = new ByteWriter();
  let previous = LF;
  for await (const bytes of chunks) {
    let copied = 0;
    for (let at = 0; at < bytes.length; previous = bytes[at++] as number) {
      if (previous !== LF && (previous !== CR || bytes[at] === LF)) continue;
      out.add(bytes, copied, at);
      out.add(Buffer.from(`${offset + at === textStart ? 0 : offset + at}${joint}`));
      copied = at;
    }
    out.add(bytes, copied);
    offset += bytes.length;
    yield out.take();
  }
}
