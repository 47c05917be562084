// Shows users' text in messages and commands so that it stays text.

const MAX_QUOTED_CHARACTERS = 120;

/** Spells out control characters, which a terminal would obey. TAB and LF stay. */
export function printable(text: string): string {
  return text.replace(
    /[^\P{Cc}\t\n]/gu,
    (character: string): string => `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`,
  );
}

/** A short excerpt in double quotes. */
export function quote(text: string): string {
  const isLong = text.length > MAX_QUOTED_CHARACTERS;
  return JSON.stringify(text.slice(0, MAX_QUOTED_CHARACTERS)) + (isLong ? '...' : '');
}

/** One word of a bash command. */
export function shellWord(text: string): string {
  if (/^[\w@%+=:,./-]+$/.test(text)) return text;
  if (!/\p{Cc}/u.test(text)) return `'${text.replaceAll("'", "'\\''")}'`;
  const escapeBytes = (character: string): string =>
    Buffer.from(character).toString('hex').replace(/../g, '\\x$&');
  return `$'${text.replace(/[\p{Cc}'\\]/gu, escapeBytes)}'`;
}
