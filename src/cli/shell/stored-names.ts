// The SDFS names that begin with what was typed. A Tab must not hang or complain, so any failure gives none.

import { parseArgs } from 'node:util';
import type { Connection } from '../../client/connection.ts';
import { deriveKeys } from '../../net/secret.ts';
import { listChildren, listTrashChildren } from '../../sdfs/methods.ts';
import { folderName, folderPrefix } from '../../sdfs/names.ts';
import { connectAsUser, targetOf } from '../connection.ts';

const MAX_WAIT_MS = 1500;
const MAX_TRASHED_NAMES = 1000;
const TAKE_DELETED_NAMES = ['restore', 'versions', 'get-versions', 'trash'];

/** `words` are those of the command line, which may name a node and a secret. */
export async function storedNames(typed: string, words: string[]): Promise<string[]> {
  let cluster: Connection | undefined;
  try {
    const options = { node: { type: 'string' }, 'secret-file': { type: 'string' } } as const;
    const { values } = parseArgs({ args: words, options, strict: false });
    const { address, secret } = targetOf({
      node: values.node?.toString(),
      secretFile: values['secret-file']?.toString(),
    });
    const signal = AbortSignal.timeout(MAX_WAIT_MS);
    cluster = connectAsUser({ address, keys: deriveKeys(secret), signal }, true);
    const folder = typed.slice(0, typed.lastIndexOf('/') + 1);
    const prefix = folderPrefix(folderName(folder));
    const start = prefix + typed.slice(folder.length);
    const member = await cluster.member();
    const request = { name: folder, stale: true };
    const { files, next } = await cluster.rpc.call(
      member,
      listChildren,
      { ...request, after: start },
      { signal },
    );
    const trashed = TAKE_DELETED_NAMES.includes(words[0]!)
      ? await cluster.rpc.call(
          member,
          listTrashChildren,
          { ...request, start, maxCount: MAX_TRASHED_NAMES },
          { signal },
        )
      : [];
    // With only some of the names, the shell would fill in what just those have in common.
    if ([next, trashed[MAX_TRASHED_NAMES - 1]?.name].some((name) => name?.startsWith(start))) return [];
    const names = [...files, ...trashed]
      .map(({ kind, name }) => folder + name.slice(prefix.length) + (kind === 'folder' ? '/' : ''))
      .filter((name) => name.startsWith(typed));
    return [...new Set(names)];
  } catch {
    return [];
  } finally {
    cluster?.close();
  }
}
