// The envelope of everything in a run file. Each block, and each run's index, is one frame:
//
//   u32 little-endian   the body's length
//   u32 little-endian   the body's CRC-32
//   bytes               the body

import { crc32 } from 'node:zlib';
import { TaskError } from '../task-error.ts';

export const FRAME_HEADER_BYTES = 8;

/** Fills in the header of a frame whose body is in place. */
export function sealFrame(frame: Buffer): Buffer {
  frame.writeUInt32LE(frame.length - FRAME_HEADER_BYTES, 0);
  frame.writeUInt32LE(crc32(frame.subarray(FRAME_HEADER_BYTES)), 4);
  return frame;
}

/** The body of the frame that `bytes` start with, or undefined if it is cut short or damaged. */
export function openFrame(bytes: Buffer): Buffer | undefined {
  if (bytes.length <= FRAME_HEADER_BYTES) return undefined;
  const length = bytes.readUInt32LE(0);
  const body = bytes.subarray(FRAME_HEADER_BYTES, FRAME_HEADER_BYTES + length);
  return length > 0 && body.length === length && crc32(body) === bytes.readUInt32LE(4) ? body : undefined;
}

export function damagedRun(path: string, position: number): TaskError {
  return new TaskError(
    'stop',
    `The temporary file ${path} is damaged near byte ${position}. Check that disk, or name another folder with --tmp.`,
    { badInput: path },
  );
}
