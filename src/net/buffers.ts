// Keeps the buffers of bulk traffic away from the garbage collector. V8 answers every few tens of MiB of dead
// buffers with a full collection, which costs more than decrypting them did.

import type { OnReadOpts, Socket } from 'node:net';
import { KIB } from '../base/index.ts';

/** Nobody may look at `bytes` afterwards: it is empty. A view of some larger memory is left alone. */
export function freeBuffer({ buffer, byteLength }: ArrayBufferView): void {
  if (buffer instanceof ArrayBuffer && byteLength > 0 && byteLength === buffer.byteLength) buffer.transfer(0);
}

/**
 * For sockets that only an HTTP parser reads. The parser copies what it keeps, so while it takes bytes as they
 * come, they need no buffer of their own.
 */
export function readIntoOneBuffer(): OnReadOpts {
  const buffer = Buffer.allocUnsafe(64 * KIB);
  return {
    buffer,
    callback(this: Socket, length: number): boolean {
      const bytes = buffer.subarray(0, length);
      if (!this.readableFlowing || this.readableLength > 0) return this.push(Buffer.from(bytes));
      this.emit('data', bytes);
      return true;
    },
  };
}
