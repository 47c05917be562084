// sum, min and max in full: integers of any size, and fractions. The kernel does the common case first.

import { quote, type Fold } from '../../base/index.ts';
import type { Groups } from '../runs/groups.ts';
import { LineWriter } from '../runs/line-writer.ts';
import type { Sink } from '../runs/sinks.ts';
import { TaskError } from '../task-error.ts';

type Numeric = number | bigint;

const INTEGER = /^[ \t]*[-+]?\d+[ \t\r]*$/;
const FRACTION = /^[ \t]*[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?[ \t\r]*$/i;
const BLANK = /^[ \t\r]*$/;

function parseNumeric(text: string): Numeric | undefined {
  if (INTEGER.test(text)) return BigInt(text);
  return FRACTION.test(text) && Number.isFinite(Number(text)) ? Number(text) : undefined;
}

function foldPair(fold: Fold, a: Numeric, b: Numeric): Numeric {
  if (fold !== 'sum') return (fold === 'min' ? b < a : b > a) ? b : a;
  return typeof a === 'bigint' && typeof b === 'bigint' ? a + b : Number(a) + Number(b);
}

/** A whole number is spelled in full, so that equal numbers are spelled alike whichever came first. */
function formatNumeric(value: Numeric): string {
  return String(Number.isInteger(value) ? BigInt(value) : value);
}

function quoteBinary(text: string): string {
  return quote(Buffer.from(text, 'latin1').toString());
}

/** `groups` must be read as Latin-1, so that keys of any bytes pass through. */
export function foldGroups(fold: Fold, groups: Groups, separatorText: string, sink: Sink): void {
  const separator = Buffer.from(separatorText).toString('latin1');
  const writer = new LineWriter(sink);
  for (let key; (key = groups.nextKey()) !== undefined;) {
    let total: Numeric | undefined;
    for (let tail; (tail = groups.nextTail()) !== undefined;) {
      const text = tail.slice(separator.length);
      const value = parseNumeric(text);
      if (value === undefined) {
        // An empty row has nothing to add.
        if (BLANK.test(key + text)) continue;
        const found = tail === '' ? 'no value' : `the value ${quoteBinary(text)}`;
        throw new TaskError(
          'stop',
          `${fold} needs numbers, but the key ${quoteBinary(key)} has ${found}. ` +
            `Write each record as the key, ${quote(separatorText)} and a number such as 12 or -3.5.`,
        );
      }
      total = total === undefined ? value : foldPair(fold, total, value);
    }
    if (total === Infinity || total === -Infinity) {
      throw new TaskError('stop', `The sum for the key ${quoteBinary(key)} is too large to have a fraction.`);
    }
    if (total !== undefined) writer.write(key + separator + formatNumeric(total), 'latin1');
  }
  writer.flush();
}
