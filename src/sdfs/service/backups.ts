// Answers the methods in `backup-methods.ts`.

import { quote } from '../../base/index.ts';
import { addKeying, readKeying, updateAttributes, type TracedSource } from '../backup-methods.ts';
import type { SdfsHost } from '../host.ts';
import { fileName } from '../names.ts';
import type { KeyedSource } from '../object-methods.ts';
import { refusal } from '../state/file-tree.ts';
import { commitOrRefuse } from './changes.ts';
import { serveRead } from './forwarding.ts';

const PARTS_PER_PAGE = 256;
const SOURCES_PER_PAGE = 2000;

export function serveBackups(host: SdfsHost): void {
  const { namespace } = host;

  function traced(source: KeyedSource): TracedSource {
    const file = namespace.blocks.fileOf(source.fileId);
    if (!file || namespace.files.get(file.name) !== file) return source;
    return { ...source, storedAs: { name: file.name, sizeBytes: file.sizeBytes, digest: file.digest } };
  }

  serveRead(host, readKeying, ({ prefix, firstPart, firstSource }) => {
    const set = namespace.jobData.keyed(fileName(prefix));
    if (!set) throw refusal('not-found', `${quote(prefix)} was deleted or replaced while it was read.`);
    const { parts, sources = [], ...head } = set;
    return {
      ...head,
      partCount: parts.length,
      sourceCount: sources.length,
      parts: parts.slice(firstPart, firstPart + PARTS_PER_PAGE),
      sources: sources.slice(firstSource, firstSource + SOURCES_PER_PAGE).map(traced),
    };
  });

  host.handleOnMaster(addKeying, async ({ requestId, uploadId, ...keying }) => {
    await commitOrRefuse(host, { type: 'sdfs.add-keying', uploadId, keying }, requestId);
    return null;
  });

  host.handleOnMaster(updateAttributes, async ({ requestId, updates }) => {
    const named = updates.map((update) => ({ ...update, name: fileName(update.name) }));
    await commitOrRefuse(host, { type: 'sdfs.update-attributes', updates: named }, requestId);
    return null;
  });
}
