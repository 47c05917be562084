// Patterns of names: `*`, `?`, `[a-z]`, `[!a-z]`, `{a,b}`, `**` for any folders, and `\` before a literal.
// Every node matches them on its main thread and must get the same answer, so they are not made into regular
// expressions: a match takes at most the pattern's length times the name's.

import { USAGE_STATUS, quote } from '../base/index.ts';
import { RpcError } from '../net/method.ts';

const MAX_GLOB_ALTERNATIVES = 256;

const ANY_RUN = Symbol('any run');
type Step<Item> = typeof ANY_RUN | ((item: Item) => boolean);

interface Part {
  text: string;
  isVisible: boolean;
}

/** A token is an escape, a class, or one character. */
const TOKEN = /\\.|\[[!^]?.[^\]]*\]|./gsu;

/** Hadoop's rule for the names that a job does not read. */
export function startsWithDotOrUnderscore(part: string): boolean {
  return part.startsWith('.') || part.startsWith('_');
}

/** Finds the first braces that hold a comma, and returns the indexes of the `{`, the commas and the `}`. */
function findBraces(tokens: string[]): number[] | undefined {
  const open: number[][] = [];
  for (const [at, token] of tokens.entries()) {
    if (token === '{') open.push([at]);
    if (token === ',') open.at(-1)?.push(at);
    const cuts = token === '}' ? open.pop() : undefined;
    if (cuts && cuts.length > 1) return [...cuts, at];
  }
  return undefined;
}

/** Expands the pattern's braces, and returns the patterns that result. */
export function alternativesOf(pattern: string): string[] {
  const alternatives: string[] = [];
  const unopened = [pattern];
  while (unopened.length > 0) {
    const alternative = unopened.pop()!;
    const tokens = [...(alternative.match(TOKEN) ?? [])];
    const cuts = findBraces(tokens);
    if (!cuts) {
      alternatives.push(alternative);
      continue;
    }
    const [head, tail] = [tokens.slice(0, cuts[0]), tokens.slice(cuts.at(-1)! + 1)];
    for (const [index, end] of cuts.slice(1).entries())
      unopened.push([...head, ...tokens.slice(cuts[index]! + 1, end), ...tail].join(''));
    if (alternatives.length + unopened.length <= MAX_GLOB_ALTERNATIVES) continue;
    const cause = `The braces of ${quote(pattern)} make more than ${MAX_GLOB_ALTERNATIVES} patterns`;
    throw new RpcError('bad-name', `${cause}. Use * or [a-z] instead.`, { exitStatus: USAGE_STATUS });
  }
  return alternatives;
}

function classStep(token: string): Step<string> {
  const isNegated = /^\[[!^]./su.test(token.slice(0, -1));
  const ranges = [...token.slice(isNegated ? 2 : 1, -1).matchAll(/(.)(?:-(.))?/gsu)].map(
    ([, low = '', high = low]) => [low.codePointAt(0)!, high.codePointAt(0)!] as const,
  );
  return (character) => {
    const point = character.codePointAt(0)!;
    return ranges.some(([low, high]) => low <= point && point <= high) !== isNegated;
  };
}

function characterStep(token: string): Step<string> {
  if (token === '*') return ANY_RUN;
  if (token === '?') return () => true;
  if (token.startsWith('[') && token.length > 1) return classStep(token);
  const literal = token.replace(/^\\(?=.)/su, '');
  return (character) => character === literal;
}

/** On a mismatch only the latest `*` or `**` has to take one more item, so there is no deeper backtracking. */
function matches<Item>(steps: Step<Item>[], items: Item[], mayRunOver: (item: Item) => boolean): boolean {
  let run: { stepAt: number; itemAt: number } | undefined;
  let stepAt = 0;
  for (let itemAt = 0; itemAt < items.length;) {
    const step = steps[stepAt++];
    if (step === ANY_RUN) run = { stepAt, itemAt };
    else if (step?.(items[itemAt]!)) itemAt++;
    else if (run && mayRunOver(items[run.itemAt]!)) [stepAt, itemAt] = [run.stepAt, ++run.itemAt];
    else return false;
  }
  return steps.slice(stepAt).every((step) => step === ANY_RUN);
}

function partStep(pattern: string): Step<Part> {
  if (pattern === '**') return ANY_RUN;
  const steps = (pattern.match(TOKEN) ?? []).map(characterStep);
  // Most names differ from the plain text at the pattern's two ends, which is much quicker to compare.
  const plainTexts = pattern.split(/[*?[\]\\]/);
  const [head = '', tail = ''] = [plainTexts[0], plainTexts.at(-1)];
  const findsHidden = startsWithDotOrUnderscore(pattern);
  return ({ text, isVisible }) =>
    (findsHidden || isVisible) &&
    text.startsWith(head) &&
    text.endsWith(tail) &&
    matches(steps, [...text], () => true);
}

function matchesAny(
  alternatives: Step<Part>[][],
  name: string,
  isHidden: (part: string) => boolean,
): boolean {
  const parts = name.split('/').map((text) => ({ text, isVisible: !isHidden(text) }));
  return alternatives.some((steps) => matches(steps, parts, (part) => part.isVisible));
}

/** Returns the pattern that matches this name and no other. */
export function escapeGlob(name: string): string {
  return name.replace(/[*?[{\\]/g, '\\$&');
}

export class Glob {
  /** Every name that the pattern selects begins with this text. */
  readonly prefix: string;
  readonly #alternatives: Step<Part>[][];
  readonly #withContents: Step<Part>[][];

  constructor(pattern: string) {
    this.prefix = /^[^*?[{\\]*/.exec(pattern)![0].replace(/\/$/, '');
    this.#alternatives = alternativesOf(pattern).map((each) => each.split('/').map(partStep));
    this.#withContents = this.#alternatives.map((steps) => [...steps, ANY_RUN]);
  }

  /**
   * Whether the pattern matches the name, or a folder that holds it. Only a literal `.` or `_` matches a hidden part.
   */
  selects(name: string, isHidden: (part: string) => boolean = startsWithDotOrUnderscore): boolean {
    return matchesAny(this.#withContents, name, isHidden);
  }

  /** As `selects`, but a match of a folder that holds the name does not count. */
  matchesName(name: string, isHidden: (part: string) => boolean): boolean {
    return matchesAny(this.#alternatives, name, isHidden);
  }

  /** Returns false only if no name in the folder can be selected. */
  mayMatchIn(folder: string): boolean {
    const parts = folder.split('/');
    return this.#withContents.some((steps) => {
      for (const [index, text] of parts.entries()) {
        const step = steps[index]!;
        if (step === ANY_RUN) return true;
        if (!step({ text, isVisible: true })) return false;
      }
      return true;
    });
  }

  /** Whether it matches the whole path, in which nothing counts as hidden. */
  matchesPath(path: readonly string[]): boolean {
    const parts = path.map((text) => ({ text, isVisible: true }));
    return this.#alternatives.some((steps) => matches(steps, parts, () => true));
  }
}
