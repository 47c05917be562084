// Reads a shell command far enough to tell which of its words may name something that it reads, and which name a file
// that it only writes. A word that is in doubt counts as read, because that costs a rerun and never a wrong result.

import { basename } from 'node:path';

export interface Variables {
  /** All that the command's shell starts with. */
  values: Readonly<Record<string, string | undefined>>;
  /** The names of those that `--env` sets. */
  given: ReadonlySet<string>;
}

/** Each word has its quotes removed and its variables expanded. A variable that is not known becomes `*`. */
export interface CommandWords {
  read: string[];
  written: string[];
  /** The words that stand where a program does, and the files that are sourced. */
  started: string[];
  /** The operands of `cd`. */
  folders: string[];
}

interface Word {
  text: string;
  usesGivenVariable: boolean;
}

const TOKEN =
  /(?<comment>(?<=^|\s)#[^\n]*)|(?<redirection>\d*&?>[>|&]?|<)|(?<end>[;|&()`\n])|(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s;|&()<>`'"\\])+/gs;
const WORD_PART = /'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|[^'"\\]+/gs;
const VARIABLE = /(?<!\\)\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::?[-=]([^}]*))?\})/g;
const ASSIGNMENT = /^([A-Za-z_]\w*)=(.*)$/s;

/** How inline Python and JavaScript open a file to write it. */
const WRITING_CALL =
  /\b(?:open|openSync)\((\\?["'])[^"']*\1, *(?:mode *= *)?\\?["'][awx][bt]?\\?["']|\b(?:(?:append|write)File(?:Sync)?|createWriteStream)\((\\?["'])[^"']*\2/g;

/** A test of whether a file exists. */
const FLAG = String.raw`(?:\[\[? +|test +)(?:! +)?-[ef] +[^\s;&|()<>\x60]+(?: +\]\]?)?`;
const MORE_TESTS = String.raw`(?: *&& *\[[^\]\n]*\]\]?)*`;
const PAUSE = String.raw`sleep [\d.]+`;
const FAILURE = String.raw`(?:echo [^;&|\n]*>&2\s*;\s*)?exit [1-9]\d?\s*(?:[;\n]|$)`;
/** A flag that only makes a command wait, or fail, has no part in the output of a task that has succeeded. */
const WAITING_FLAG = new RegExp(
  String.raw`(?<=\b(?:while|until) +)${FLAG}(?=\s*;\s*do\s+${PAUSE}\s*;\s*done\b)|(?<=(?:^|[;\n])\s*)${FLAG}(?=${MORE_TESTS} *(?:&&|\|\|) *${PAUSE}\s*;)`,
  'g',
);
const FAILING_FLAG = new RegExp(
  String.raw`${FLAG}(?=${MORE_TESTS} *(?:(?:&&|\|\|) *(?:\{\s+)?|;\s*then\s+)${FAILURE})`,
  'g',
);
/** In a command with one of these, an `exit` may end only a part of the command. */
const SUBSHELL =
  /(?:\}|\bdone|\bfi|\besac)[^;\n]*[|&]|(?<!\|)\|&?\s*(?:\{|(?:while|until|for|if|case)\b)|\btrap\b|\bfunction\b|\(\)/;
const CLOSED_PART = /'[^']*'|"(?:[^"\\]|\\.)*"|\$\([^()]*\)/gs;

/** A quoted word may be a command or a program itself, as for `sh -c` and `awk`. */
const MAX_NESTING = 3;

/** The program comes after these. */
const PREFIX = /^(?:[!{]|if|then|elif|else|while|until|do|time|exec|command|env|nice|nohup|xargs)$/;
/** These read none of their operands. */
const WRITER = /^(?:tee|touch|mkdir|mktemp|mkfifo|rm|rmdir|truncate|chmod)$/;
/** These write their last operand. */
const COPIER = /^(?:cp|mv|ln)$/;
/** A file that `--env` names is often a log or a signal, so it counts only as the operand of one of these. */
const READER = /^(?:cat|zcat|[ef]?grep|rg|sed|join|comm|paste|jq)$/;

function withoutFlags(command: string): string {
  if (!/ -[ef] /.test(command)) return command;
  const text = command.replace(WAITING_FLAG, ':');
  if (SUBSHELL.test(text)) return text;
  const isNested = (offset: number): boolean => /['"(`]/.test(text.slice(0, offset).replace(CLOSED_PART, ''));
  return text.replace(FAILING_FLAG, (test, offset: number) => (isNested(offset) ? test : ':'));
}

export class CommandReader {
  readonly words: CommandWords = { read: [], written: [], started: [], folders: [] };
  readonly #variables: Variables;
  readonly #assigned = new Map<string, Word>();

  constructor(variables: Variables) {
    this.#variables = variables;
  }

  addCommand(command: string, depth: number = 0): void {
    let words: Word[] = [];
    let redirection: string | undefined;
    const text = (depth === 0 ? withoutFlags(command) : command).replace(WRITING_CALL, '(');
    for (const { 0: token, groups = {} } of `${text}\n`.matchAll(TOKEN)) {
      if (groups.comment !== undefined) {
        // In another language, a `#` need not start a comment.
        if (depth > 0) this.#addNested(token.replace(/^#+/, ' '), depth);
      } else if (groups.redirection !== undefined) {
        redirection = token;
      } else if (groups.end !== undefined) {
        this.#addSimpleCommand(words, depth);
        [words, redirection] = [[], undefined];
      } else {
        const word = this.#expand(token);
        if (redirection === undefined) words.push(word);
        else this.words[redirection === '<' ? 'read' : 'written'].push(word.text);
        if (redirection !== undefined) this.#addNested(word.text, depth);
        redirection = undefined;
      }
    }
  }

  /** Takes the words of a program that is started with no shell. */
  addWords(texts: string[]): void {
    this.#addSimpleCommand(
      texts.map((text) => ({ text, usesGivenVariable: false })),
      0,
    );
  }

  #addNested(text: string, depth: number): void {
    if (depth < MAX_NESTING && /[\s"'(<>`$]/.test(text)) this.addCommand(text, depth + 1);
  }

  #addSimpleCommand(words: Word[], depth: number): void {
    const { read, written, started, folders } = this.words;
    const start = words.findIndex(({ text }) => !ASSIGNMENT.test(text) && !PREFIX.test(text));
    const program = basename(words[start]?.text ?? '');
    for (const [index, word] of words.entries()) {
      const { text } = word;
      const previous = words[index - 1]?.text ?? '';
      const [, name, value = ''] = ASSIGNMENT.exec(text) ?? [];
      if (name !== undefined) this.#assigned.set(name, { ...word, text: value });
      const isOperand = start >= 0 && index > start;
      const isWritten =
        WRITER.test(program) ||
        (COPIER.test(program) && index === words.length - 1) ||
        (program === 'sort' && /^-[oT]$/.test(previous)) ||
        (program === 'dd' && name === 'of') ||
        (program === 'flock' && index === start + 1);
      const isSurelyRead = READER.test(program) || (program.endsWith('awk') && previous === '-f');
      if (index === start || (isOperand && /^(?:source|\.)$/.test(previous))) started.push(text);
      if (isOperand && isWritten) written.push(text);
      else if (isOperand && program === 'cd') folders.push(text);
      // A variable that the shell only sets for itself counts where it is used.
      else if (start < 0 && depth === 0) this.#addNested(text, depth);
      else if (!word.usesGivenVariable || isSurelyRead || index === start) read.push(text);
      if (start >= 0 || depth > 0) this.#addNested(text, depth);
    }
  }

  #expand(token: string): Word {
    const { values, given } = this.#variables;
    let usesGivenVariable = false;
    const valueOf = (_all: string, plain?: string, braced?: string, fallback?: string): string => {
      const name = plain ?? braced ?? '';
      const assigned = this.#assigned.get(name);
      usesGivenVariable ||= assigned?.usesGivenVariable ?? given.has(name);
      return assigned?.text ?? values[name] ?? fallback?.replace(VARIABLE, valueOf) ?? '*';
    };
    const text = token
      .replace(/(?<=^|^[\w-]+=)~(?=\/|$)/, '${HOME}')
      .replace(WORD_PART, (part, single?: string, double?: string, escaped?: string) => {
        const literal = single ?? escaped;
        return literal ?? (double ?? part).replace(VARIABLE, valueOf).replace(/\\(["$`\\])/g, '$1');
      });
    return { text, usesGivenVariable };
  }
}

/** The word itself, and what may be a path inside it, as in `--table=PATH`, `-fPATH` and `PATH:PATH`. */
export function pathsInWord(word: string): string[] {
  const parts = [word.replace(/^-\w|^[^=/]*=/, ''), ...word.split(/[=,:@+[\]{}]/)];
  return [...new Set([word, ...parts])].filter((path) => path !== '');
}
