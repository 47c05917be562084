// `ls` and `store`. They print page by page, so a listing of any length takes little memory.

import { OperationError, formatSize, printable, quote } from '../../base/index.ts';
import { folderName, listFiles, listStored, type FileInfo, type Page } from '../../sdfs/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { writeOutput } from '../output.ts';
import { formatJson } from '../terminal.ts';

const SIZE_WIDTH = 9;

interface Listing<File> {
  fetchPage: (after: string | undefined) => Promise<Page<File>>;
  toJson: (file: File) => object;
  toLine: (file: File) => string;
  /** Without it, an empty listing is no error. */
  whenEmpty?: Error | undefined;
}

async function printListing<File>(asJson: boolean, listing: Listing<File>): Promise<void> {
  let count = 0;
  const format = (file: File): string => {
    const isFirst = count++ === 0;
    return asJson
      ? (isFirst ? '[' : ',') + formatJson(listing.toJson(file))
      : `${printable(listing.toLine(file))}\n`;
  };
  let after: string | undefined;
  do {
    const page = await listing.fetchPage(after);
    await writeOutput(page.files.map(format).join(''));
    after = page.next;
  } while (after !== undefined);
  if (count === 0 && listing.whenEmpty) throw listing.whenEmpty;
  if (asJson) await writeOutput(count === 0 ? '[]\n' : ']\n');
}

function summarize({ name, sizeBytes, modifiedMs }: FileInfo): {
  name: string;
  size: number;
  modified: string;
} {
  return { name, size: sizeBytes, modified: new Date(modifiedMs).toISOString() };
}

function describe(file: FileInfo): string {
  const time = summarize(file).modified.replace(/\.\d+/, '');
  return `${formatSize(file.sizeBytes).padStart(SIZE_WIDTH)}  ${time}  ${file.name}`;
}

export function ls({ cluster, operands, flags }: ClusterInvocation): Promise<void> {
  const name = folderName(operands[0] ?? '');
  const absence = `There is no file or folder ${quote(name)} in SDFS. \`ls\` alone shows what there is.`;
  return printListing(flags.json === true, {
    fetchPage: (after) => cluster.call(listFiles, { name, after, stale: flags.stale === true }),
    toJson: (file) => ({ ...summarize(file), replicas: file.addresses }),
    toLine: (file) => `${describe(file)}  [${file.addresses.join(' ')}]`,
    whenEmpty: name === '' ? undefined : new OperationError(absence),
  });
}

export function store({ cluster, flags }: ClusterInvocation): Promise<void> {
  return printListing(flags.json === true, {
    fetchPage: (after) => cluster.callNode(listStored, { after }),
    toJson: summarize,
    toLine: describe,
  });
}
