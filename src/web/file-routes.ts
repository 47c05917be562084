// Browsing, previews and downloads. They go by this node's copy of the file list, so they need no master.

import { basename } from 'node:path/posix';
import { Readable } from 'node:stream';
import * as z from 'zod';
import { KIB, quote } from '../base/index.ts';
import { bytesOf, members, readName } from '../client/index.ts';
import { isLive } from '../membership/index.ts';
import { HttpError, isSameToken, type HttpApp, type HttpTokens } from '../net/index.ts';
import { describeName, folderPrefix, listChildren, listFiles, lookupFile } from '../sdfs/index.ts';
import type { OwnNode } from './own-node.ts';
import { NO_TOKEN, whileWanted } from './requests.ts';
import type { FileView, FolderView, Preview } from './views.ts';

const ENTRIES_PER_PAGE = 100;
const MAX_BLOCKS_SHOWN = 64;
const PREVIEW_BYTES = 32 * KIB;
const stale = true;

const ofName = z.object({ name: z.string().default('') });
/** `start` and `from` are relative to the folder: how the names begin, and where the page does. */
const ofPage = ofName.extend({ start: z.string().default(''), from: z.string().optional() });

async function viewFolder(node: OwnNode, { name, start, from }: z.infer<typeof ofPage>): Promise<FolderView> {
  const prefix = folderPrefix(name);
  const { files } = await node.call(listChildren, { name, after: prefix + (from ?? start), stale });
  const entries = files.filter((entry) => entry.name.startsWith(prefix + start));
  const following = entries[ENTRIES_PER_PAGE];
  const next = following && following.name.slice(prefix.length) + (following.kind === 'folder' ? '/' : '');
  return { kind: 'folder', name, entries: entries.slice(0, ENTRIES_PER_PAGE), next };
}

async function viewFile(node: OwnNode, name: string): Promise<FileView | undefined> {
  const [{ files }, { blocks, blockCount }, listed] = await Promise.all([
    node.call(listFiles, { name, stale }),
    node.call(lookupFile, { name, stale }),
    node.shared(members, {}),
  ]);
  const liveIds = listed.filter(isLive).map(({ nodeId }) => nodeId);
  const shown = blocks.slice(0, MAX_BLOCKS_SHOWN).map(({ sizeBytes, holders }) => ({
    sizeBytes,
    holders: holders
      .map(({ id, address }) => ({ address, isLive: liveIds.includes(id) }))
      .sort((a, b) => a.address.localeCompare(b.address)),
  }));
  return files[0] && { ...files[0], kind: 'file', blockCount, blocks: shown };
}

/** A PREFIX reads as its lines, as it does for `cat`. */
async function openFile(
  node: OwnNode,
  name: string,
  options: { signal: AbortSignal; end?: number },
): Promise<{ sizeBytes?: number; bytes: AsyncGenerator<Buffer> }> {
  const { signal } = options;
  const file = await node.call(lookupFile, { name, stale }, { signal });
  if (file.isKeyed) return readName(node, name, { signal, stale });
  return { sizeBytes: file.sizeBytes, bytes: bytesOf(node, file, { ...options, stale }) };
}

async function preview(node: OwnNode, name: string, signal: AbortSignal): Promise<Preview> {
  const pieces: Buffer[] = [];
  let sizeBytes = 0;
  for await (const piece of (await openFile(node, name, { signal, end: PREVIEW_BYTES + 1 })).bytes) {
    pieces.push(piece);
    sizeBytes += piece.length;
    if (sizeBytes > PREVIEW_BYTES) break;
  }
  const head = Buffer.concat(pieces, Math.min(sizeBytes, PREVIEW_BYTES));
  const isWhole = sizeBytes <= PREVIEW_BYTES;
  return { text: head.includes(0) ? null : new TextDecoder().decode(head, { stream: !isWhole }), isWhole };
}

export function serveFiles(app: HttpApp, node: OwnNode): void {
  app.get('/dashboard/files', async ({ query }): Promise<FolderView | FileView> => {
    const page = ofPage.parse(query);
    const entry = await node.call(describeName, { name: page.name, stale });
    if (entry?.kind === 'folder') return viewFolder(node, { ...page, name: entry.name });
    const file = entry && (await viewFile(node, entry.name));
    if (!file) throw new HttpError(404, `There is nothing named ${quote(page.name)}.`);
    return file;
  });
  app.get('/dashboard/preview', ({ query }, reply) =>
    preview(node, ofName.parse(query).name, whileWanted(reply)),
  );
}

function asAttachment(name: string): string {
  const escape = (character: string): string => `%${character.charCodeAt(0).toString(16)}`;
  return `attachment; filename*=UTF-8''${encodeURIComponent(basename(name)).replace(/['()*]/g, escape)}`;
}

/** A link can carry no header, and would leave the token in the browser's history. So a form is posted. */
export function serveDownloads(app: HttpApp, node: OwnNode, tokens: HttpTokens): void {
  app.addContentTypeParser(
    'application/x-www-form-urlencoded',
    { parseAs: 'string' },
    (_request, body, done) => done(null, Object.fromEntries(new URLSearchParams(body as string))),
  );
  app.post('/dashboard/download', async ({ body }, reply) => {
    const { name, token } = ofName.extend({ token: z.string().default('') }).parse(body ?? {});
    if (!Object.values(tokens).some((each) => isSameToken(token, each))) throw new HttpError(401, NO_TOKEN);
    const { sizeBytes, bytes } = await openFile(node, name, { signal: whileWanted(reply) });
    // A file that cannot be read at all gets a sentence, and not a download that breaks off.
    const first = await bytes.next();
    const stream = Readable.from(bytes, { objectMode: false });
    if (!first.done) stream.unshift(first.value);
    if (sizeBytes !== undefined) reply.header('content-length', sizeBytes);
    return reply
      .type('application/octet-stream')
      .header('content-disposition', asAttachment(name))
      .send(stream);
  });
}
