// Tells clients what jobs read, and what they leave. A keyed set's keys are in the blocks, where only clients look.

import { quote } from '../../base/index.ts';
import type { SdfsHost } from '../host.ts';
import { fileName } from '../names.ts';
import { findPrefixes, listSource, lookupKeyed } from '../object-methods.ts';
import { prefixesOf } from '../state/expansion.ts';
import { refusal } from '../state/file-tree.ts';
import { serveRead } from './forwarding.ts';

const PARTS_PER_PAGE = 256;
const FILES_PER_PAGE = 5000;

export function serveJobReads(host: SdfsHost): void {
  const { namespace } = host;

  serveRead(host, listSource, ({ source, kinds, rule, firstIndex = 0 }) => {
    const { files, skips } = namespace.jobData.expand(source, kinds, rule);
    return { files: files.slice(firstIndex, firstIndex + FILES_PER_PAGE), fileCount: files.length, skips };
  });

  serveRead(host, findPrefixes, ({ name }) => prefixesOf(namespace.files, name));

  serveRead(host, lookupKeyed, ({ prefix, firstPart, version }) => {
    const name = fileName(prefix);
    const set = namespace.jobData.keyed(name, version);
    if (!set)
      throw refusal('not-found', `${quote(name)} is not the PREFIX of a maple. \`ls\` shows what there is.`);
    const { parts, sources: _, ...head } = set;
    return { ...head, partCount: parts.length, parts: parts.slice(firstPart, firstPart + PARTS_PER_PAGE) };
  });
}
