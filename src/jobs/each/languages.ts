// Knows which words of a command are programs in other languages, such as that in `awk '{print "{name}"}'`, and in what
// form a value is only data there. Where it cannot tell, the form is `plain`, which an item with an awkward name lacks.

import { basename } from 'node:path';
import type { Form } from '../../workers/each/forms.ts';

export interface Language {
  program: RegExp;
  /** Is given the words between the program and the one in question. */
  isCodeAfter(words: string[]): boolean;
  /** `before` is the part of `code` that comes before the placeholder. */
  formAt(before: string, code: string): Form;
  /** With no more operands than this, the program takes its stdin for code. */
  stdinOperands?: number;
}

/** These run the command that their later words make. */
const WRAPPER = /^(?:env|exec|find|ionice|nice|nohup|stdbuf|sudo|timeout|uv|xargs)$/;
/** A program with one of these may run a string as a command, or as more code. */
const RUNS_STRINGS = /\b(?:system|popen\d?|exec(?:Sync)?|eval|qx|get(?:status)?output)\b|\bshell *[=:]/;

/** The quote of the string that is open at the end of `before`, after the letters that stand in front of it. */
function openQuoteOf(before: string, quotes: string): string {
  const closed = `([${quotes}])(?:\\\\[^]|(?!\\1)[^\\\\])*\\1`;
  const rest = before.replace(
    new RegExp(`${closed}|([${quotes}])[^]*`, 'g'),
    (_all, _closed, open?: string) => (open === undefined ? ' ' : open),
  );
  return new RegExp(`[a-zA-Z]{0,2}[${quotes}]$`).exec(rest)?.[0] ?? '';
}

/** `escaping` matches the openings of the strings in which a backslash starts an escape. */
function inStrings(quotes: string, escaping: RegExp, form: Form, runs?: RegExp): Language['formAt'] {
  return (before, code) =>
    escaping.test(openQuoteOf(before, quotes)) && !RUNS_STRINGS.test(code) && !runs?.test(code)
      ? form
      : 'plain';
}

function afterOption(option: RegExp): Language['isCodeAfter'] {
  return (words) => option.test(words.at(-1) ?? '');
}

/** `takingValues[n]` matches the options that take n + 1 values. There is no such operand after one that is `givingCode`. */
function isFirstOperandAfter(words: string[], givingCode: RegExp, ...takingValues: RegExp[]): boolean {
  let at = 0;
  while (words[at]?.startsWith('-') && !givingCode.test(words[at] as string))
    at += 2 + takingValues.findIndex((option) => option.test(words[at] as string));
  return at === words.length;
}

/** Matches one command of sed up to its end, or to the end of the text. Its groups are the delimiter, the
 * replacement and the flags of an `s`, and the first character of a text or of an open address. */
const SED_COMMAND =
  /(?:[\s\d$,;!{}]|\/(?:\\[^]|[^\\/])*\/)*(?:s(.)(?:\\[^]|(?!\1)[^\\])*(\1(?:\\[^]|(?!\1)[^\\])*(\1\w*)?)?|([aic/])(?:\\[^]|[^\n])*|[^]|$)/g;

function formInSed(before: string, code: string): Form {
  const runsText = [...code.matchAll(SED_COMMAND)].some(([text, delimiter, , flags, letter]) =>
    delimiter === undefined ? letter === undefined && text.endsWith('e') : flags?.includes('e'),
  );
  // The placeholder is in the last command: in a part of an `s`, in an address, or in the text of `a`, `i` or `c`.
  const [, delimiter, replacement, flags, letter] = [...before.matchAll(SED_COMMAND)].at(-2) ?? [];
  if (runsText || flags !== undefined) return 'plain';
  if (replacement !== undefined) return 'replacement';
  return delimiter === '/' || letter !== undefined ? 'slashes' : 'plain';
}

const LANGUAGES: Language[] = [
  {
    program: /^[gmn]?awk$/,
    isCodeAfter: (words) => words.at(-1) === '-e' || isFirstOperandAfter(words, /^-[ef]/, /^-[vFil]$/),
    formAt: inStrings('"', /"/, 'octal', /(?<!\|)\|&? *(?:"|getline)/),
  },
  {
    program: /^sed$/,
    isCodeAfter: (words) =>
      /^(?:-[nErsuz]*e|--expression)$/.test(words.at(-1) ?? '') ||
      isFirstOperandAfter(words, /^(?:-[nErsuz]*[ef]|--expression|--file)/),
    formAt: formInSed,
  },
  {
    program: /^jq$/,
    isCodeAfter: (words) =>
      isFirstOperandAfter(words, /^(?:-f|--from-file)$/, /^(?:-L|--indent)$/, /^--(?:arg|argjson|\w+file)$/),
    formAt: (before) => (openQuoteOf(before, '"') ? 'unicode' : 'plain'),
  },
  {
    program: /^python[\d.]*$/,
    isCodeAfter: (words) =>
      afterOption(/^-[a-zA-Z]*c$/)(words) && !words.some((word) => word.endsWith('.py')),
    formAt: inStrings(`'"`, /^(?![rR][bBfF]?.$|[bBfF][rR])./, 'octal'),
    stdinOperands: 0,
  },
  {
    program: /^(?:perl|ruby)$/,
    isCodeAfter: afterOption(/^-\w*[eE]$/),
    formAt: inStrings(`'"`, /"/, 'octal', /`|%x|\bopen\b|\bspawn\b/),
    stdinOperands: 0,
  },
  {
    program: /^node$/,
    isCodeAfter: afterOption(/^(?:-e|-pe?|--eval|--print)$/),
    formAt: inStrings('\'"`', /./, 'unicode'),
    stdinOperands: 0,
  },
  {
    program: /^(?:sqlite3|duckdb|psql)$/,
    isCodeAfter: (words) => words.at(-1) === '-c' || /^[^-]/.test(words.at(-1) ?? ''),
    formAt: (before) => (before.split("'").length % 2 === 0 ? 'sql' : 'plain'),
    stdinOperands: 1,
  },
  { program: /^(?:php|Rscript|lua)$/, isCodeAfter: afterOption(/^-[er]$/), formAt: () => 'plain' },
];

/** A shell that reads the text parses the value with it, and one on another machine has none of our variables. */
const SSH: Language = { program: /^ssh$/, isCodeAfter: () => true, formAt: () => 'plain', stdinOperands: 1 };
const PIPED_SHELL: Language = { ...SSH, program: /^(?:ba|da|a|z|k)?sh$/, stdinOperands: 0 };

/** The language of the program that the words run, and the words that come after that program. */
function interpreterOf(words: string[], languages: Language[]): [Language, string[]] | undefined {
  const names = words.map((word) => basename(word));
  for (const [index, name] of names.entries()) {
    const language = languages.find(({ program }) => program.test(name));
    if (language) return [language, words.slice(index + 1)];
    if (!WRAPPER.test(names[0] as string)) break;
  }
  return undefined;
}

/** The language of the word that comes after these words of a command, if that word is code. */
export function languageAfter(words: string[], isOnlyPlaceholder: boolean): Language | undefined {
  const [language, between = []] = interpreterOf(words, [...LANGUAGES, SSH]) ?? [];
  // With `python3 -c {line}` the user asks for each line to be run.
  if (isOnlyPlaceholder && language !== SSH) return undefined;
  return language?.isCodeAfter(between) ? language : undefined;
}

/** The language of a command's stdin, if the command takes that for code. */
export function languageOfStdin(words: string[]): Language | undefined {
  const [language, rest = []] = interpreterOf(words, [...LANGUAGES, SSH, PIPED_SHELL]) ?? [];
  const end = rest.findIndex((word) => word === '-' || word === '-s');
  const operands = rest.slice(0, end < 0 ? undefined : end).filter((word) => !word.startsWith('-'));
  return operands.length <= (language?.stdinOperands ?? -1) ? language : undefined;
}
