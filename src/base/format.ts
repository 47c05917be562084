// Sizes, durations and quoted text, as users write and read them.

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;

const PREFIXES = ['', 'K', 'M', 'G', 'T'];

/** Reads `512M`, `1.5g`, `2GiB` or a plain number of bytes. Units are powers of 1,024. */
export function parseSize(text: string): number | undefined {
  const [, amount, prefix = ''] = /^(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?$/.exec(text.toUpperCase()) ?? [];
  return amount === undefined ? undefined : Math.floor(Number(amount) * KIB ** PREFIXES.indexOf(prefix));
}

export function formatSize(bytes: number): string {
  if (bytes < KIB) return `${Math.round(bytes)} B`;
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), PREFIXES.length - 1);
  const amount = bytes / KIB ** power;
  return `${amount.toFixed(amount < 100 ? 1 : 0)} ${PREFIXES[power]}iB`;
}

export function formatDuration(durationMs: number): string {
  const seconds = Math.round(durationMs / 1000);
  if (seconds < 60) return `${(durationMs / 1000).toFixed(seconds < 10 ? 2 : 1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${seconds % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const PERIOD_UNITS = [
  { letter: 'd', noun: 'day', unitMs: 86_400_000 },
  { letter: 'h', noun: 'hour', unitMs: 3_600_000 },
  { letter: 'm', noun: 'minute', unitMs: 60_000 },
  { letter: 's', noun: 'second', unitMs: 1000 },
] as const;

/** Reads `7d`, `1.5h`, `30 minutes` or `0` as milliseconds. Any other number needs its unit. */
export function parsePeriod(text: string): number | undefined {
  if (text === '0') return 0;
  const [, amount, word] = /^(\d+(?:\.\d+)?) ?([a-z]+)$/.exec(text.toLowerCase()) ?? [];
  const unit = PERIOD_UNITS.find(({ letter, noun }) => [letter, noun, `${noun}s`].includes(word ?? ''));
  return unit && Math.round(Number(amount) * unit.unitMs);
}

/** Uses the largest unit that the period fills, to one decimal: `7 days`, `1.5 hours`. */
export function formatPeriod(periodMs: number): string {
  const { noun, unitMs } = PERIOD_UNITS.find((unit) => periodMs >= unit.unitMs) ?? PERIOD_UNITS[3];
  return formatCount(Math.round((10 * periodMs) / unitMs) / 10, noun);
}

export function formatCount(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

// Quoting shows users' text in messages and commands without letting a terminal or a shell act on it.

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

/** Quotes the text as one word of a bash command. */
export function shellWord(text: string): string {
  if (/^[\w@%+=:,./-]+$/.test(text)) return text;
  if (!/\p{Cc}/u.test(text)) return `'${text.replaceAll("'", "'\\''")}'`;
  const escapeBytes = (character: string): string =>
    Buffer.from(character).toString('hex').replace(/../g, '\\x$&');
  return `$'${text.replace(/[\p{Cc}'\\]/gu, escapeBytes)}'`;
}
