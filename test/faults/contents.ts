// Files whose first line says what all their bytes must be, so that any read can be checked.

import { createCipheriv, createHash } from 'node:crypto';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import type { Connection } from '../../src/client/connection.ts';
import { readFile } from '../../src/client/files/get-file.ts';
import { putFile } from '../../src/client/files/put-file.ts';
import { fail } from './reporting.ts';

/** A label is a unique word, a colon, and how many bytes follow the line. */
export function contentOf(label: string): Buffer {
  const cipher = createCipheriv('aes-128-ctr', createHash('md5').update(label).digest(), Buffer.alloc(16));
  return Buffer.concat([Buffer.from(`${label}\n`), cipher.update(Buffer.alloc(Number(label.split(':')[1])))]);
}

export async function putBytes(connection: Connection, name: string, bytes: Buffer): Promise<void> {
  await putFile(connection, Readable.from([bytes]), name, { force: true });
}

export async function getBytes(connection: Connection, name: string): Promise<Buffer> {
  return buffer((await readFile(connection, name)).bytes);
}

export async function getLabel(connection: Connection, name: string): Promise<string> {
  const bytes = await getBytes(connection, name);
  const [label] = /^\w+:\d{1,8}(?=\n)/.exec(bytes.toString('latin1', 0, 100)) ?? [];
  if (!label || !bytes.equals(contentOf(label))) fail(`A read of ${name} gave bytes that nobody wrote.`);
  return label;
}
