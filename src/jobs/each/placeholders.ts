// Turns the placeholders in the command of `each` into references to variables, so that no name or line is ever a part
// of the text that bash parses. How a reference must be quoted depends on where it stands, so this follows bash's
// grammar as far as that decides the quoting.
//
// Bash evaluates a variable's value in two places. In arithmetic, a placeholder stands for a variable that is set only
// for a whole number. In the code that is given to `sh -c`, `eval` or `trap`, the inner shell expands the variable.
// In another language's code, it stands for a variable that has the value in a form that is only data there.

import { basename } from 'node:path';
import { UsageError, shellWord } from '../../base/index.ts';
import { variableOfForm, type Form } from '../../workers/each/forms.ts';
import { PLACEHOLDERS, variableOf, type Placeholder } from '../../workers/each/names.ts';
import { languageAfter, languageOfStdin, type Language } from './languages.ts';

const PLACEHOLDER = new RegExp(`\\{(${PLACEHOLDERS.join('|')})\\}`, 'y');
const ANY_PLACEHOLDER = new RegExp(`(?<!\\$)${PLACEHOLDER.source}`);
const ONLY_PLACEHOLDER = new RegExp(`^${PLACEHOLDER.source}$`);
const MAX_NESTING = 100;

const WORD_END = /[ \t\n;&|()<>]/;
const REDIRECTION = /<<<|<<-?|&>>?|[<>][>&|]?/y;
const VARIABLE = /\$(?:[A-Za-z_]\w*|[\d$?!#@*-])/y;
/** A command comes after each of these. */
const RESERVED_WORD = /^(?:[!{]|if|then|elif|else|while|until|do|time|command|builtin)$/;
const ASSIGNMENT = /^\w+(?:\[.*\])?\+?=/s;
const TAKES_CODE = /^(?:(?:ba|da|a|z|k)?sh|su|flock)$/;
const COMPARISON = /^-(?:eq|ne|lt|le|gt|ge)$/;
/** No command holds a NUL, so in a word's value it can stand for an expansion. */
const EXPANSION = '\0';

/** `escapes` is the quoting of `$'...'`. A here-document quotes as double quotes do. */
type Quoting = 'none' | 'double' | 'single' | 'escapes';

const QUOTES: Record<Quoting, [before: string, after: string]> = {
  none: ['"', '"'],
  double: ['', ''],
  single: [`'"`, `"'`],
  escapes: [`'"`, `"$'`],
};

interface Span {
  start: number;
  end: number;
}

interface Use extends Span {
  name: Placeholder;
  quoting: Quoting;
  /** Where it is in its word's value. */
  offset: number;
  form?: Form | undefined;
}

interface Word extends Span {
  /** Its text without the quotes, and with an `EXPANSION` for each of the `expansions`. */
  value: string;
  expansions: Span[];
  /** Its placeholders, except those in a command that it substitutes. */
  uses: Use[];
}

interface HereDocument {
  delimiter: string;
  isQuoted: boolean;
  stripsTabs: boolean;
  /** Those of the command that reads it. */
  words: Word[];
}

export interface RewrittenCommand {
  command: string;
  placeholders: Placeholder[];
}

function referenceOf({ name, quoting, form }: Use): string {
  const [before, after] = QUOTES[quoting];
  const variable = form === undefined ? variableOf(name) : variableOfForm(name, form);
  if (form !== 'number') return `${before}\${${variable}}${after}`;
  const number = `\${${variable}?the ${name} is not a whole number}`;
  return quoting === 'none' ? number : before + number + after;
}

/** A command's words from its program on. */
function commandOf(words: Word[]): string[] {
  const values = words.map(({ value }) => value);
  return values.slice(
    Math.max(
      0,
      values.findIndex((value) => !ASSIGNMENT.test(value)),
    ),
  );
}

/** `{in}` and `{out}` are plain already. */
function markAsCode({ value, uses }: Pick<Word, 'value' | 'uses'>, language: Language | undefined): void {
  for (const use of uses)
    if (use.name !== 'in' && use.name !== 'out')
      use.form ??= language?.formAt(value.slice(0, use.offset), value);
}

/** Finds the code that a command gets on its stdin, from a here-string or from `echo` in a pipeline. */
function markPipedCode(words: Word[], hereStrings: Word[], feeding: Word[]): void {
  const language = languageOfStdin(commandOf(words));
  const printed = /^(?:echo|printf)$/.test(feeding[0]?.value ?? '') ? feeding.slice(1) : [];
  for (const texts of [hereStrings, printed]) {
    // With `echo {line} | sh` the user asks for each line to be run.
    if (texts.length === 1 && ONLY_PLACEHOLDER.test(texts[0]?.value ?? '')) continue;
    // Only a here-string reaches the program as it is, with any backslashes.
    const isExact = texts === hereStrings;
    for (const word of texts)
      markAsCode(word, language && (isExact ? language : { ...language, formAt: () => 'plain' }));
  }
}

class Rewriter {
  readonly #text: string;
  readonly #found: Set<Placeholder>;
  #depth: number;
  #at = 0;
  #edits: (Use | (Span & { text: string }))[] = [];
  readonly #pendingDocuments: HereDocument[] = [];
  firstWord: Word | undefined;

  constructor(text: string, found: Set<Placeholder>, depth = 0) {
    this.#text = text;
    this.#found = found;
    this.#depth = depth;
  }

  rewrite(): string {
    this.#readCommands(false);
    return this.#render({ start: 0, end: this.#text.length });
  }

  #render({ start, end }: Span): string {
    let [text, at] = ['', start];
    for (const edit of this.#edits.toSorted((a, b) => a.start - b.start)) {
      if (edit.start < start || edit.end > end) continue;
      text += this.#text.slice(at, edit.start) + ('text' in edit ? edit.text : referenceOf(edit));
      at = edit.end;
    }
    return text + this.#text.slice(at, end);
  }

  #replace({ start, end }: Span, text: string): void {
    this.#edits = this.#edits.filter((edit) => edit.start < start || edit.end > end);
    this.#edits.push({ start, end, text });
  }

  #rewriteInner(code: string): string {
    return new Rewriter(code, this.#found, this.#depth + 1).rewrite();
  }

  #take(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#at;
    const [text] = pattern.exec(this.#text) ?? [];
    this.#at += text?.length ?? 0;
    return text;
  }

  #newWord(): Word {
    return { start: this.#at, end: this.#at, value: '', expansions: [], uses: [] };
  }

  #enter(): void {
    if (++this.#depth > MAX_NESTING)
      throw new UsageError(`The command is nested more than ${MAX_NESTING} deep. Put it in a script.`);
  }

  /** If `isSubstituted`, it stops after the `)` that closes the commands. */
  #readCommands(isSubstituted: boolean): void {
    this.#enter();
    let [words, hereStrings, feeding]: [Word[], Word[], Word[]] = [[], [], []];
    let [openCount, caseCount] = [0, 0];
    while (this.#at < this.#text.length) {
      if (this.#take(/[ \t]+|\\\n|#[^\n]*/y) !== undefined || this.#readRedirection(words, hereStrings))
        continue;
      const character = this.#text[this.#at] as string;
      if (this.#startsArithmetic(this.#at)) {
        this.#readArithmetic(this.#newWord(), '(', ')');
      } else if (!WORD_END.test(character)) {
        const word = this.#readWord();
        this.firstWord ??= word;
        if (words.length === 0) caseCount += Number(word.value === 'case') - Number(word.value === 'esac');
        if (words.length > 0 || !RESERVED_WORD.test(word.value)) words.push(word);
      } else {
        this.#at++;
        if (character === '\n') this.#readHereDocuments();
        if (character === '(') openCount++;
        // The patterns of a `case` end in a `)` that closes nothing.
        if (character === ')' && openCount === 0 && caseCount <= 0 && isSubstituted) break;
        if (character === ')' && openCount > 0) openCount--;
        if (words[0]?.value === '[[' && words.at(-1)?.value !== ']]') continue;
        this.#endCommand(words);
        markPipedCode(words, hereStrings, feeding);
        if (words.length > 0 || character !== '\n') feeding = character === '|' ? words : [];
        [words, hereStrings] = [[], []];
      }
    }
    this.#endCommand(words);
    markPipedCode(words, hereStrings, feeding);
    this.#depth--;
  }

  #readRedirection(words: Word[], hereStrings: Word[]): boolean {
    const operator = this.#take(REDIRECTION);
    if (operator === undefined) return false;
    this.#take(/[ \t]*/y);
    const word = this.#readWord();
    const { start, end, value } = word;
    if (operator === '<<<') hereStrings.push(word);
    if (operator !== '<<' && operator !== '<<-') return true;
    const isQuoted = /['"\\]/.test(this.#text.slice(start, end));
    this.#pendingDocuments.push({ delimiter: value, isQuoted, stripsTabs: operator === '<<-', words });
    return true;
  }

  #readHereDocuments(): void {
    for (const { delimiter, isQuoted, stripsTabs, words } of this.#pendingDocuments.splice(0)) {
      const start = this.#at;
      let end = start;
      for (; this.#at < this.#text.length; end = this.#at) {
        const line = this.#take(/[^\n]*\n?/y) as string;
        if (line.replace(stripsTabs ? /^\t+|\n/g : '\n', '') === delimiter) break;
      }
      const after = this.#at;
      const [placeholder, name] = ANY_PLACEHOLDER.exec(this.#text.slice(start, end)) ?? [];
      if (isQuoted && placeholder !== undefined) {
        throw new UsageError(
          `${placeholder} stands in a here-document whose delimiter is quoted, where nothing is expanded. ` +
            `Take the quotes off ${delimiter}, or pass {${name}} to the program as an argument.`,
        );
      }
      const word = this.#newWord();
      for (this.#at = start; !isQuoted && this.#at < end;) this.#readPart(word, 'double');
      markAsCode(word, languageOfStdin(commandOf(words)));
      this.#at = after;
    }
  }

  /** Finds the words of a simple command that bash evaluates once more. */
  #endCommand(words: Word[]): void {
    const values = words.map(({ value }) => value);
    const first = values.findIndex((value) => !ASSIGNMENT.test(value));
    const program = values[first] ?? '';
    const declaresNumbers =
      /^(?:declare|local|typeset)$/.test(program) && values.some((v) => /^-\w*i/.test(v));
    for (const [index, word] of words.entries()) {
      if (word.uses.length === 0) continue;
      const [before = '', after = ''] = [values[index - 1], values[index + 1]];
      const isCompared = program === '[[' && (COMPARISON.test(before) || COMPARISON.test(after));
      const subscript = /^\w+\[.*?\]\+?=/s.exec(this.#text.slice(word.start, word.end))?.[0] ?? '';
      const isArithmetic = isCompared || declaresNumbers || program === 'let';
      for (const use of word.uses)
        if (isArithmetic || use.start < word.start + subscript.length) use.form = 'number';
      markAsCode(word, languageAfter(commandOf(words.slice(0, index)), ONLY_PLACEHOLDER.test(word.value)));
      const followsShell = values.slice(0, index).some((value) => TAKES_CODE.test(basename(value)));
      const isCode = /^(?:eval|trap)$/.test(program)
        ? index > first
        : followsShell && /^-\w*c\w*$/.test(before);
      // With `sh -c {line}` the user asks for each line to be run.
      const isAllOfCode = ONLY_PLACEHOLDER.test(word.value) && (program !== 'eval' || words.length === 2);
      const isRemote = word.uses.some(({ form }) => form === 'plain');
      if (isCode && !isAllOfCode && !isRemote) this.#rewriteCode(word);
    }
  }

  #rewriteCode(word: Word): void {
    const expansions = word.expansions.map((span) => `"${this.#render(span)}"`);
    const parts = this.#rewriteInner(word.value).split(EXPANSION);
    this.#replace(word, parts.map((part, index) => shellWord(part) + (expansions[index] ?? '')).join(''));
  }

  #readWord(): Word {
    const word = this.#newWord();
    while (this.#at < this.#text.length && !WORD_END.test(this.#text[this.#at] as string))
      this.#readPart(word, 'none');
    word.end = this.#at;
    return word;
  }

  #readPlaceholder(word: Word, quoting: Quoting): boolean {
    const start = this.#at;
    const text = this.#take(PLACEHOLDER);
    if (text === undefined) return false;
    const name = text.slice(1, -1) as Placeholder;
    const use = { start, end: this.#at, name, quoting, offset: word.value.length };
    this.#found.add(use.name);
    this.#edits.push(use);
    word.uses.push(use);
    word.value += text;
    return true;
  }

  /** Reads one character, placeholder, expansion or quoted string. */
  #readPart(word: Word, quoting: 'none' | 'double'): void {
    if (this.#readPlaceholder(word, quoting)) return;
    const start = this.#at;
    if (this.#readExpansion(word, quoting)) {
      word.expansions.push({ start, end: this.#at });
      word.value += EXPANSION;
      return;
    }
    const quote = quoting === 'none' ? this.#take(/\$?['"]/y) : undefined;
    if (quote?.endsWith('"')) {
      while (this.#at < this.#text.length && this.#take(/"/y) === undefined) this.#readPart(word, 'double');
    } else if (quote !== undefined) {
      this.#readSingleQuoted(word, quote === "'" ? 'single' : 'escapes');
    } else {
      const text = this.#take(/\\?[^]/y) as string;
      const isEscape = text.length === 2 && (quoting === 'none' || /^.[$`"\\\n]/.test(text));
      word.value += isEscape ? text.slice(1).replace('\n', '') : text;
    }
  }

  #readSingleQuoted(word: Word, quoting: 'single' | 'escapes'): void {
    const next = quoting === 'single' ? /\$\{|[^]/y : /\$\{|\\?[^]/y;
    while (this.#at < this.#text.length && this.#take(/'/y) === undefined) {
      if (this.#readPlaceholder(word, quoting)) continue;
      const start = this.#at;
      const text = this.#take(next) as string;
      if (quoting === 'single' || !text.startsWith('\\')) {
        word.value += text;
        continue;
      }
      word.value += ({ n: '\n', t: '\t' } as Record<string, string>)[text.slice(1)] ?? this.#text[start + 1];
    }
  }

  #readExpansion(word: Word, quoting: 'none' | 'double'): boolean {
    const inner = this.#newWord();
    const start = this.#at;
    if (this.#text[start] === '$' && this.#startsArithmetic(start + 1)) {
      this.#at++;
      this.#readArithmetic(inner, '(', ')');
    } else if (this.#take(/\$(?=\[)/y)) this.#readArithmetic(inner, '[', ']');
    else if (this.#take(/\$\(/y)) this.#readCommands(true);
    else if (this.#take(/\$\{/y)) this.#readParameter(inner, quoting);
    else if (this.#text[start] === '`') this.#readBackticks(quoting);
    else this.#take(VARIABLE);
    for (const use of inner.uses) use.offset = word.value.length;
    word.uses.push(...inner.uses);
    return this.#at > start;
  }

  /** `((a); (b))` starts as arithmetic does, but is a subshell. */
  #startsArithmetic(start: number): boolean {
    if (!this.#text.startsWith('((', start)) return false;
    let at = start + 2;
    for (let openCount = 1; openCount > 0 && at < this.#text.length; at++)
      openCount += Number(this.#text[at] === '(') - Number(this.#text[at] === ')');
    return this.#text[at] === ')';
  }

  #readArithmetic(word: Word, open: string, close: string): void {
    this.#enter();
    let openCount = 0;
    do {
      openCount += Number(this.#text[this.#at] === open) - Number(this.#text[this.#at] === close);
      this.#readPart(word, 'double');
    } while (openCount > 0 && this.#at < this.#text.length);
    for (const use of word.uses) use.form = 'number';
    this.#depth--;
  }

  /** Reads what follows `${`. A subscript, an offset and a length are arithmetic. */
  #readParameter(word: Word, quoting: 'none' | 'double'): void {
    this.#enter();
    this.#take(/[#!]?\w*/y);
    if (this.#text[this.#at] === '[') this.#readArithmetic(word, '[', ']');
    const isSubstring = this.#take(/:(?![-=?+])/y) !== undefined;
    while (this.#at < this.#text.length && this.#take(/\}/y) === undefined) {
      // Quotes nest here even inside double quotes, and keep a value from being taken for a pattern.
      if (quoting === 'none' || this.#take(/'/y) === undefined) this.#readPart(word, 'none');
    }
    if (isSubstring) for (const use of word.uses) use.form = 'number';
    this.#depth--;
  }

  /** Backticks take one level of backslashes off their command, so one with a placeholder is written as `$(...)`. */
  #readBackticks(quoting: 'none' | 'double'): void {
    const start = this.#at;
    const body = (this.#take(/`(?:[^`\\]|\\[^]?)*/y) as string).slice(1);
    if (this.#take(/`/y) === undefined) return;
    const code = body.replace(quoting === 'none' ? /\\([$`\\])/g : /\\([$`\\"])/g, '$1');
    const rewritten = this.#rewriteInner(code);
    if (rewritten !== code) this.#replace({ start, end: this.#at }, `$( ${rewritten}\n)`);
  }
}

/** A command that bash would refuse is rewritten all the same, and bash then says what is wrong with it. */
export function rewritePlaceholders(text: string): RewrittenCommand {
  const found = new Set<Placeholder>();
  const command = new Rewriter(text, found).rewrite();
  return { command, placeholders: PLACEHOLDERS.filter((name) => found.has(name)) };
}

/** The word that the command starts with, without its quotes, unless that has a placeholder or an expansion. */
export function firstWordOf(text: string): (Span & { value: string }) | undefined {
  const rewriter = new Rewriter(text, new Set());
  rewriter.rewrite();
  const word = rewriter.firstWord;
  if (word === undefined || word.uses.length + word.expansions.length > 0) return undefined;
  return text.slice(0, word.start).trim() === '' ? word : undefined;
}
