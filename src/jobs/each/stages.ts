// Compiles `each` to two stages. The first runs the command for each item and packs the outputs into lines, so that all
// of kept work and bad records applies to them. The second unpacks those into the result.

import { UsageError, shellWord } from '../../base/index.ts';
import type { Placeholder } from '../../workers/each/names.ts';
import type { EachProgram } from '../../workers/task.ts';
import { RESULT_OPTIONS, type JobOptions } from '../options.ts';
import type { EachNames, ProgramFinder, StageSpec } from '../stages.ts';
import { firstWordOf, rewritePlaceholders } from './placeholders.ts';

function checkPlaceholders(used: Placeholder[], { takesLines, template }: EachNames['items']): void {
  if (used.includes('out') && template === undefined) {
    const example = takesLines ? 'out/{line}.txt' : 'out/{path}.jpg';
    throw new UsageError(`{out} is an item's own output, so -o must be a template, such as '${example}'.`);
  }
  if (used.includes('line') && !takesLines)
    throw new UsageError('{line} needs --lines. A file is {in}, and its name is {name}.');
  const ofFile = used.find((name) => name !== 'line' && name !== 'out');
  if (takesLines && ofFile !== undefined)
    throw new UsageError(`With --lines an item is a line, so there is no {${ofFile}}. Write {line}.`);
}

/**
 * Ships the script that the command is or starts with. An absolute path with arguments names an installed program, and
 * so does a bare word, unless a script here has that name.
 */
function withShippedScript(text: string, finder: ProgramFinder): { text: string; script?: string } {
  const isAllOfIt = finder.isProgram(text);
  const word = isAllOfIt ? { value: text, end: text.length } : firstWordOf(text);
  if (word === undefined || (!isAllOfIt && (word.value.startsWith('/') || !finder.isProgram(word.value))))
    return { text };
  const script = finder.shipProgram(word.value);
  return { text: shellWord(`./${script}`) + text.slice(word.end), script };
}

export function stagesOfEach(
  { each: typed, items }: EachNames,
  options: JobOptions,
  finder: ProgramFinder,
): StageSpec[] {
  const { text, script } = withShippedScript(typed, finder);
  const { command, placeholders } = rewritePlaceholders(text);
  checkPlaceholders(placeholders, items);
  const maple: EachProgram = { kind: 'command', command, each: { text: typed, script, ...items } };
  const { attempts, taskTimeout } = options;
  // A line may run on from one item's output into the next, so only a single task sees whole lines.
  const needsLines = RESULT_OPTIONS.some((name) => options[name] !== undefined);
  return [
    // A backup attempt would repeat a command's side effects.
    { maple, options: { speculation: false, ...options, juices: 0 } },
    {
      maple: { kind: 'unpack', makesFiles: items.template !== undefined },
      options: { attempts, taskTimeout, juices: 0, ...(needsLines && { maples: 1 }) },
    },
  ];
}
