// `maplejuice completion`: prints a shell's script, and answers that script when the user presses Tab.

import { builtinNames } from '../../workers/index.ts';
import type { Invocation } from '../command-entry.ts';
import { argumentOf, readWords, type Word } from '../console/words.ts';
import { writeOutput } from '../output.ts';
import { buildProgram } from '../program.ts';
import { SCRIPTS } from './scripts.ts';
import { suggest, type Candidate } from './suggestions.ts';

/** Nothing in a stored name may mean something to the shell. `quote` is the one that the user has left open. */
function escapeForBash(text: string, quote: string): string {
  if (quote === '') return text.replace(/[^\w@%+=:,./\P{ASCII}-]/gu, '\\$&');
  const escaped = text.replace(quote === '"' ? /["\\$`!]/g : /'/g, `${quote}\\$&${quote}`);
  // Bash closes the quote itself, unless the word seems to have done so.
  return escaped.endsWith(quote) ? escaped + quote : escaped;
}

function describeForZsh({ word, description }: Candidate): string {
  return word.replace(/[:\\]/g, '\\$&') + (description ? `:${description.replace(/\s+/g, ' ')}` : '');
}

/** The last word is the one that is being typed, and may be empty. */
function wordsOf(line: string): { words: Word[]; quote: string } {
  for (const quote of ['', "'", '"']) {
    try {
      // A letter keeps the last word in being, and is cut off again.
      const words = readWords(`${line}x${quote}`);
      const last = words.pop() ?? { text: '', typed: '' };
      return { words: [...words, { ...last, text: last.text.slice(0, -1) }], quote };
    } catch {
      // The line ends inside another quote.
    }
  }
  return { words: [], quote: '' };
}

async function answer(shell: string, line: string): Promise<string[]> {
  const { words, quote } = wordsOf(line);
  const typed = words.pop()?.text ?? '';
  const earlier = words.slice(1).map(argumentOf);
  const { candidates, localPaths, storedNameStart } = suggest(
    buildProgram(false),
    earlier,
    typed,
    builtinNames,
  );
  if (storedNameStart !== undefined) {
    const { storedNames } = await import('./stored-names.ts');
    for (const name of await storedNames(typed.slice(storedNameStart), earlier))
      candidates.push({ word: typed.slice(0, storedNameStart) + name });
  }
  const lines = candidates.map((candidate) =>
    shell === 'zsh' ? describeForZsh(candidate) : escapeForBash(candidate.word.slice(typed.length), quote),
  );
  return [localPaths ?? 'none', ...lines];
}

export async function completion({ operands, flags }: Invocation): Promise<void> {
  const shell = operands[0] as keyof typeof SCRIPTS;
  if (typeof flags.line !== 'string') return writeOutput(SCRIPTS[shell]);
  await writeOutput((await answer(shell, flags.line)).map((line) => `${line}\n`).join(''));
}
