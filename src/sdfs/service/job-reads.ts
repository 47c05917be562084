// Tells clients what jobs read, and what they leave. A keyed set's keys are in the blocks, where only clients look.

import { quote } from '../../base/index.ts';
import { isRpcError } from '../../net/index.ts';
import type { SdfsHost } from '../host.ts';
import { fileName, folderName } from '../names.ts';
import { findPrefixes, listSource, lookupKeyed, type PrefixMatch } from '../object-methods.ts';
import { refusal, type FileTree } from '../state/file-tree.ts';
import { serveRead } from './forwarding.ts';

const PARTS_PER_PAGE = 256;
const FILES_PER_PAGE = 5000;

function prefixesOf(files: FileTree, name: string): PrefixMatch[] {
  const matches: PrefixMatch[] = [];
  for (const { index } of name.matchAll(/_/g)) {
    try {
      const file = files.get(folderName(name.slice(0, index)));
      if (file?.keying) matches.unshift({ prefix: file.name, keyStart: index + 1 });
    } catch (error) {
      // A key need not be fit for a name.
      if (!isRpcError(error, 'bad-name')) throw error;
    }
  }
  return matches;
}

export function serveJobReads(host: SdfsHost): void {
  const { namespace } = host;

  serveRead(host, listSource, ({ source, kinds, firstIndex = 0 }) => {
    const { files } = namespace.jobData.expand(source, kinds);
    return { files: files.slice(firstIndex, firstIndex + FILES_PER_PAGE), fileCount: files.length };
  });

  serveRead(host, findPrefixes, ({ name }) => prefixesOf(namespace.files, name));

  serveRead(host, lookupKeyed, ({ prefix, firstPart }) => {
    const name = fileName(prefix);
    const set = namespace.jobData.keyed(name);
    if (!set)
      throw refusal('not-found', `${quote(name)} is not the PREFIX of a maple. \`ls\` shows what there is.`);
    const { parts } = set;
    return { ...set, partCount: parts.length, parts: parts.slice(firstPart, firstPart + PARTS_PER_PAGE) };
  });
}
