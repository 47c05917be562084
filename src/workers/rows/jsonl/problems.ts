// Says why a line is no row of JSON Lines, and recognises a file that is JSON of another kind.

import { formatSize, quote } from '../../../base/index.ts';
import { decode } from '../../formats/decode.ts';
import { FileReader } from '../../io/file-reader.ts';
import { MAX_FIELDS, MAX_LINE_BYTES, MAX_NESTING } from '../../limits.ts';
import { TaskError } from '../../task.ts';
import type { SourceInput } from '../source.ts';
import type { RowScanner } from './scanner.ts';

const HEAD_BYTES = 4096;
/** A message shows this much of the line on each side of a fault. */
const CONTEXT_CHARACTERS = 20;

export const NOT_UTF8 =
  'The line is not UTF-8. Name its encoding, as in --encoding latin1; --encoding utf-8 replaces the invalid bytes.';

export const TOO_LONG = `The line is longer than ${formatSize(MAX_LINE_BYTES)}, which is the limit for a row.`;

export function describeRepeat(name: string): string {
  return `The row has two fields named ${quote(name)}. Rename one, or read only other fields with --select.`;
}

function describeNoObject(line: string, isStageOutput: boolean): string {
  if (isStageOutput)
    return 'The line is not a JSON object. The stage before must emit each row alone, as in emit(row).';
  if (line.startsWith('[')) return 'The line is a JSON array, and a row must be an object.';
  if (/^[^{"]*[,;\t|]/.test(line))
    return 'The line is not a JSON object. If the file is CSV, add --format csv.';
  return 'The line is not a JSON object.';
}

/** `before` and `after` are the line's text on each side of the place where the scanner stopped. */
export function describeFault(
  before: string,
  after: string,
  { passedLimit }: RowScanner,
  isStageOutput: boolean,
): string {
  if (passedLimit === 'fields') return `The row has more than ${MAX_FIELDS} fields, which is the limit.`;
  if (passedLimit === 'nesting')
    return `The row has more than ${MAX_NESTING} levels of nesting, which is the limit.`;
  if (before === '') return describeNoObject(after, isStageOutput);
  if (after === '')
    return 'The line ends before its JSON object does. A row must be whole and on one line, with \\n for a line break in text.';
  const [near, found] = [before.slice(-CONTEXT_CHARACTERS), after.slice(0, CONTEXT_CHARACTERS)];
  const fault = `The line is not valid JSON: it has ${quote(found.toWellFormed())} after ${quote(near.toWellFormed())}.`;
  if (/^(NaN|Infinity)/.test(after)) return `${fault} JSON has no NaN or Infinity: write null.`;
  if (after < ' ') return `${fault} In text, a control character must be escaped.`;
  if (after.startsWith('\\')) return `${fault} In text, a backslash must be doubled.`;
  if (after.startsWith("'")) return `${fault} Names and text need double quotes.`;
  if (/^,?\s*(\{|$)/.test(after) && near.trimEnd().endsWith('}'))
    return `${fault} Each row needs a line of its own, with no comma after it.`;
  return fault;
}

async function headOf({ piece: { file }, attempt, onRead }: SourceInput): Promise<string> {
  const reader = new FileReader(file, attempt);
  try {
    const stored = reader.chunks(file.textStart, file.sizeBytes, () => onRead(0));
    let head = '';
    for await (const bytes of decode(file, stored)) {
      head += bytes.toString('latin1', 0, HEAD_BYTES);
      if (head.length >= HEAD_BYTES) break;
    }
    return head;
  } finally {
    reader.close();
  }
}

/** Throws if the file is one array, or is indented. Each of its lines would be a bad row, but none is to blame. */
export async function refuseOtherJson(input: SourceInput): Promise<void> {
  const { name, isStageOutput } = input.piece.file;
  if (isStageOutput) return;
  const head = await headOf(input);
  const isArray = /^\s*\[\s*\{/.test(head);
  if (!isArray && !/^\s*\{[ \t]*[\r\n]\s*"/.test(head)) return;
  const line = head.slice(0, head.search(/\S/)).split('\n').length;
  const [form, filter] = isArray ? ['is one JSON array', "'.[]'"] : ['has objects of several lines', '.'];
  throw new TaskError(
    'stop',
    `${name}, line ${line}: The file ${form}, and JSON Lines has one object on each line. Convert it with: jq -c ${filter}`,
  );
}
