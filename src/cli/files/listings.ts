// `ls` and `store`. They print page by page, so a listing of any length takes little memory.

import { OperationError, UsageError, formatSize, printable, quote } from '../../base/index.ts';
import { findKeyViews, keyName, listKeys, lookupKeys, measureKeyView } from '../../client/index.ts';
import { isRpcError } from '../../net/index.ts';
import {
  allPages,
  folderName,
  listFiles,
  listStored,
  type FileInfo,
  type ListedFile,
  type ReadOptions,
} from '../../sdfs/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { writeOutput } from '../output.ts';
import { formatJson } from '../terminal.ts';
import { shownTime } from './display.ts';

export const SIZE_WIDTH = 9;

type Cluster = ClusterInvocation['cluster'];

interface Listing<File> {
  pages: AsyncIterable<File[]>;
  toJson: (file: File) => object;
  toLine: (file: File) => string;
}

export async function printListing<File>(asJson: boolean, listing: Listing<File>): Promise<void> {
  let count = 0;
  const format = (file: File): string => {
    const isFirst = count++ === 0;
    return asJson
      ? (isFirst ? '[' : ',') + formatJson(listing.toJson(file))
      : `${printable(listing.toLine(file))}\n`;
  };
  for await (const files of listing.pages) await writeOutput(files.map(format).join(''));
  if (asJson) await writeOutput(count === 0 ? '[]\n' : ']\n');
}

function summarize({ name, sizeBytes, modifiedMs, isKeyed }: FileInfo): {
  name: string;
  size: number;
  modified: string;
  keyed: true | undefined;
} {
  return { name, size: sizeBytes, modified: new Date(modifiedMs).toISOString(), keyed: isKeyed };
}

function describe(file: FileInfo): string {
  return `${formatSize(file.sizeBytes).padStart(SIZE_WIDTH)}  ${shownTime(file.modifiedMs)}  ${file.name}${file.isKeyed ? ' (keys)' : ''}`;
}

function toJson(file: ListedFile): object {
  return { ...summarize(file), replicas: file.addresses };
}

/** A key's file has the time and the nodes of its PREFIX. */
async function keyTemplate(cluster: Cluster, prefix: string, { stale }: ReadOptions): Promise<ListedFile> {
  const [set] = (await cluster.call(listFiles, { name: prefix, stale })).files;
  if (!set) throw new OperationError(`${quote(prefix)} was deleted while it was listed.`);
  return { ...set, isKeyed: undefined };
}

async function* filesNamed(
  cluster: Cluster,
  text: string,
  options: ReadOptions,
): AsyncGenerator<ListedFile[]> {
  let absence: unknown;
  try {
    const name = folderName(text);
    let isFound = name === '';
    for await (const files of allPages((after) =>
      cluster.call(listFiles, { name, after, stale: options.stale }),
    )) {
      isFound ||= files.length > 0;
      yield files;
    }
    if (isFound) return;
    absence = new OperationError(
      `There is no file or folder ${quote(name)} in SDFS. \`ls\` alone shows what there is.`,
    );
  } catch (error) {
    if (!isRpcError(error, 'bad-name')) throw error;
    absence = error;
  }
  const views = await findKeyViews(cluster, text, options);
  if (views.length === 0) throw absence;
  const { prefix, key, sizeBytes } = await measureKeyView(cluster, views, options);
  yield [{ ...(await keyTemplate(cluster, prefix, options)), name: keyName(prefix, key), sizeBytes }];
}

async function lsKeys(
  cluster: Cluster,
  prefix: string,
  asJson: boolean,
  options: ReadOptions,
): Promise<void> {
  if (prefix === '') throw new UsageError('--keys needs the PREFIX of a maple, as in `ls --keys wc`.');
  const keys = await lookupKeys(cluster, prefix, options);
  const template = toJson(await keyTemplate(cluster, keys.name, options));
  return printListing(asJson, {
    pages: listKeys(cluster, keys, options),
    toJson: ({ key, sizeBytes }) => ({ ...template, name: keyName(keys.name, key), size: sizeBytes }),
    toLine: ({ key }) => keyName(keys.name, key),
  });
}

export function ls({ cluster, operands: [name = ''], flags, signal }: ClusterInvocation): Promise<void> {
  const options = { stale: flags.stale === true, signal };
  if (flags.keys) return lsKeys(cluster, name, flags.json === true, options);
  return printListing(flags.json === true, {
    pages: filesNamed(cluster, name, options),
    toJson,
    toLine: (file) => `${describe(file)}  [${file.addresses.join(' ')}]`,
  });
}

export function store({ cluster, flags }: ClusterInvocation): Promise<void> {
  return printListing(flags.json === true, {
    pages: allPages((after) => cluster.callNode(listStored, { after })),
    toJson: summarize,
    toLine: describe,
  });
}
