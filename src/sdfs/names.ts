// What an SDFS name may be, and how names are ordered.

import { USAGE_STATUS, quote } from '../base/index.ts';
import { RpcError } from '../net/method.ts';

export const MAX_NAME_BYTES = 1024;
export const ATTRIBUTES_FILE = '.maplejuice-attributes';
/** The empty file by which WebHDFS keeps a folder that has no other. */
export const FOLDER_MARKER = '.maplejuice-folder';

/** The file that holds a folder's attributes counts as a marker too. */
export function isMarker(name: string): boolean {
  return [FOLDER_MARKER, ATTRIBUTES_FILE].includes(name.slice(name.lastIndexOf('/') + 1));
}

function badName(text: string, cause: string): RpcError {
  const shown = quote(text).replace(/\p{Cc}/gu, '?');
  return new RpcError('bad-name', `${shown} cannot be an SDFS name: ${cause}.`, { exitStatus: USAGE_STATUS });
}

export function notAFolder(name: string, isFile: boolean): RpcError {
  const message = isFile
    ? `${quote(name)} is a file, not a folder.`
    : `There is nothing named ${quote(name)} in SDFS. \`ls\` shows what there is.`;
  return new RpcError('not-found', message);
}

/** Normalizes a path, or throws `bad-name`: `/a//./b/` becomes `a/b`, and the root becomes the empty text. */
export function folderName(text: string): string {
  if (/\p{Cc}/u.test(text)) throw badName(text, 'it has a control character');
  if (!text.isWellFormed()) throw badName(text, 'it is not valid Unicode');
  const parts = text.split('/').filter((part) => part !== '' && part !== '.');
  if (parts.includes('..')) throw badName(text, 'it has ".." as a part. Give the name from the root');
  const name = parts.join('/');
  const lengthBytes = Buffer.byteLength(name);
  if (lengthBytes > MAX_NAME_BYTES) {
    throw badName(text, `it is ${lengthBytes} bytes long, and the limit is ${MAX_NAME_BYTES}`);
  }
  return name;
}

/** Normalizes a path as `folderName` does, but refuses the root. */
export function fileName(text: string): string {
  const name = folderName(text);
  if (name === '') throw badName(text, 'it stands for the root. Name a file or a folder');
  return name;
}

/** Returns the text with which the names of a folder's files begin. */
export function folderPrefix(folder: string): string {
  return folder === '' ? '' : `${folder}/`;
}

/** The empty file that holds a folder's attributes, once any are set. */
export function attributesFileOf(folder: string): string {
  return folderPrefix(folder) + ATTRIBUTES_FILE;
}

/** Normalizes a prefix of names. It may end in the middle of a part, so only the folder before that is normalized. */
export function namePrefix(text: string): string {
  const cut = text.lastIndexOf('/') + 1;
  return folderPrefix(folderName(text.slice(0, cut))) + text.slice(cut);
}

/** Yields the folders that hold a name: `a` and `a/b` for `a/b/c`. */
export function* foldersAbove(name: string): Generator<string> {
  for (let end = name.indexOf('/'); end !== -1; end = name.indexOf('/', end + 1)) yield name.slice(0, end);
}

/** A file's name below the folder that an input names, or below the part of a pattern that it matches literally. */
export function nameBelow(inputParts: string[], name: string): string {
  const parts = name.split('/');
  const start = parts.findIndex((part, at) => part !== inputParts[at] || at === parts.length - 1);
  return parts.slice(start).join('/');
}

/** Surrogates stand for code points above all other units, so they sort last in UTF-8. */
function rankOf(unit: number): number {
  return unit >= 0xd800 && unit <= 0xdfff ? unit + 0x10000 : unit;
}

/** Compares names in the order of their UTF-8 bytes. */
export function compareNames(a: string, b: string): number {
  const length = Math.min(a.length, b.length);
  for (let index = 0; index < length; index++) {
    const left = a.charCodeAt(index);
    const right = b.charCodeAt(index);
    if (left !== right) return rankOf(left) - rankOf(right);
  }
  return a.length - b.length;
}

const SLASH = 0x2f;

/** Compares folder by folder, as a local disk is read: `a/z` comes before `a.txt`, although `/` is the greater byte. */
export function comparePaths(a: string, b: string): number {
  const length = Math.min(a.length, b.length);
  for (let index = 0; index < length; index++) {
    const left = a.charCodeAt(index);
    const right = b.charCodeAt(index);
    if (left !== right) return (left === SLASH ? 0 : rankOf(left)) - (right === SLASH ? 0 : rankOf(right));
  }
  return a.length - b.length;
}
