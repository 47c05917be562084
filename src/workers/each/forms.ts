// The forms in which a placeholder's value travels. Bash needs none but the value itself. Where the value becomes a part
// of arithmetic or of another language's program, the command names a variable that holds it in a form that is only data.

import { variableOf, type Placeholder } from './names.ts';

/** No language takes a text of these for more than a word. Bytes above ASCII are letters. */
const NOT_PLAIN = /[^\w.,:+=/\x80-\xff-]/g;

function codeOf(character: string, radix: number, digits: number): string {
  return character.charCodeAt(0).toString(radix).padStart(digits, '0');
}

/** Each takes and gives a character for each byte. It gives undefined for a value that has no such form. */
const FORMS = {
  number: (text) => (/^ *[-+]?\d+ *$/.test(text) ? text : undefined),
  plain: (text) => (text.replaceAll('@', '').search(NOT_PLAIN) < 0 ? text : undefined),
  /** For a string of awk, Perl, Python or Ruby. */
  octal: (text) => text.replace(NOT_PLAIN, (character) => `\\${codeOf(character, 8, 3)}`),
  /** For a string of JavaScript or jq. */
  unicode: (text) => text.replace(NOT_PLAIN, (character) => `\\u${codeOf(character, 16, 4)}`),
  sql: (text) => text.replaceAll("'", "''"),
  /** For a script of sed whose only delimiter is `/`. */
  slashes: (text) => text.replace(/[\\/&\n]/g, '\\$&'),
  /** For the replacement of sed's `s`, whatever its delimiter. */
  replacement: (text) => text.replace(/[^a-zA-Z\d\x80-\xff]/g, '\\$&'),
} satisfies Record<string, (text: string) => string | undefined>;

export type Form = keyof typeof FORMS;

export function variableOfForm(placeholder: Placeholder, form: Form): string {
  return `${variableOf(placeholder)}_${form.toUpperCase()}`;
}

/** The forms of the placeholder that a rewritten command uses. */
export function formsIn(command: string, placeholder: Placeholder): Form[] {
  return (Object.keys(FORMS) as Form[]).filter((form) => command.includes(variableOfForm(placeholder, form)));
}

export function inForm(value: Buffer | string, form: Form): Buffer | undefined {
  const text = FORMS[form](Buffer.from(value).toString('latin1'));
  return text === undefined ? undefined : Buffer.from(text, 'latin1');
}
