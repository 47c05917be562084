// Keys are any bytes, and names are text. In a name, `\xNN` stands for a byte that text cannot show.
// Keys are "binary" strings here, one character a byte.

import { isUtf8 } from 'node:buffer';

const ESCAPE = /\\x([0-9a-f]{2})/gi;
const PLAIN_ASCII = /^[ -[\]-~]*$/;
/** A control character, or a backslash that would be read as an escape. */
const UNSHOWABLE = /\p{Cc}|\\(?=x[0-9a-fA-F]{2})/gu;

function escape(bytes: Buffer): string {
  return bytes.toString('hex').replace(/../g, '\\x$&');
}

function spell(key: string): string {
  if (PLAIN_ASCII.test(key)) return key;
  const bytes = Buffer.from(key, 'latin1');
  const encoding = isUtf8(bytes) ? 'utf8' : 'latin1';
  const escapeCharacter = (character: string): string => escape(Buffer.from(character, encoding));
  const text = bytes.toString(encoding).replace(UNSHOWABLE, escapeCharacter);
  return encoding === 'utf8' ? text : text.replace(/[^ -~]/g, escapeCharacter);
}

export function keyName(prefix: string, key: string): string {
  return `${prefix}_${spell(key)}`;
}

/** The keys that the text may mean: with its escapes read, and else just as it is. */
export function keysSpelled(text: string): string[] {
  const literal = Buffer.from(text).toString('latin1');
  const unescaped = literal.replace(ESCAPE, (_escape, hex: string) => String.fromCharCode(parseInt(hex, 16)));
  return [...new Set([unescaped, literal])];
}
