// Reads the options of KeyFieldBasedComparator and KeyFieldBasedPartitioner, such as `-k1,1 -k2,2nr`.

import { UsageError, quote } from '../../base/index.ts';
import type { FieldRange } from '../../workers/index.ts';

const RANGE = /^-k([1-9]\d{0,8})(?:\.([1-9]\d{0,8}))?[nr]*(?:,(\d{1,9})(?:\.(\d{1,9}))?[nr]*)?$/;

/** The others, such as `-rn`, are silently skipped by Hadoop. */
const GLOBAL_OPTIONS = ['-n', '-r', '-nr'];

export const WHOLE_KEY: FieldRange = {
  first: 1,
  firstByte: 1,
  last: 0,
  lastByte: 0,
  isNumeric: false,
  isReversed: false,
};

function orderOf(letters: string): Pick<FieldRange, 'isNumeric' | 'isReversed'> {
  return { isNumeric: letters.includes('n'), isReversed: letters.includes('r') };
}

/** `note` is told of each word that has no effect. */
export function readKeyOptions(property: string, text: string, note: (text: string) => void): FieldRange[] {
  if (text === '') return [];
  const words = text.replace(/(?<=(^|\s)-k)\s+/g, '').match(/\S+/g) ?? [];
  const global = words.filter((word) => GLOBAL_OPTIONS.includes(word)).join('');
  const ranges: FieldRange[] = [];
  for (const word of words) {
    if (!word.startsWith('-k')) {
      if (!GLOBAL_OPTIONS.includes(word))
        note(
          `${quote(word)} in ${property} is ignored, as it is in Hadoop. The options are -k, -n, -r and -nr.`,
        );
      continue;
    }
    const [, first, firstByte = 1, last = 0, lastByte = 0] = RANGE.exec(word) ?? [];
    if (first === undefined)
      throw new UsageError(
        `${quote(word)} in ${property} is not a range of fields, such as -k2,2nr or -k1.3,1.6.`,
      );
    ranges.push({
      first: Number(first),
      firstByte: Number(firstByte),
      last: Number(last),
      lastByte: Number(lastByte),
      ...orderOf(/[nr]/.test(word) ? word : global),
    });
  }
  return ranges.length > 0 ? ranges : [{ ...WHOLE_KEY, ...orderOf(global) }];
}
