// Hadoop's `aggregate`: a juice for keys written FUNCTION:ID, which prints each ID with that function of its values.
// It reads and writes numbers as Java does, because its results must equal Hadoop's.

import { quote } from '../../base/index.ts';
import { LineWriter, type Sink } from '../io/sinks.ts';
import { TaskError, type Program } from '../task.ts';

const LONG = /^[-+]?\d+$/;
const DOUBLE = /^\s*([-+]?(?:NaN|Infinity)|[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)[dDfF]?\s*$/;

function parseLong(text: string): bigint {
  const value = LONG.test(text) ? BigInt(text) : undefined;
  if (value !== undefined && value === BigInt.asIntN(64, value)) return value;
  throw new TaskError('stop', `${quote(text)} is not a whole number of 64 bits`);
}

export function parseDouble(text: string): number {
  const digits = DOUBLE.exec(text)?.[1];
  if (digits !== undefined) return Number(digits);
  throw new TaskError('stop', `${quote(text)} is not a number`);
}

/** Formats a number as Java's Double.toString does, such as `3.0`, `0.001` and `1.0E7`. */
export function formatDouble(value: number): string {
  if (!Number.isFinite(value)) return String(value);
  const size = Math.abs(value);
  const isPlain = size === 0 || (size >= 1e-3 && size < 1e7);
  const [digits = '', exponent] = (isPlain ? String(value) : value.toExponential()).split('e');
  return `${digits}${digits.includes('.') ? '' : '.0'}${exponent ? `E${Number(exponent)}` : ''}`;
}

interface Aggregator {
  add(value: string): void;
  /** Returns what a combiner prints: values that give the same report as all those that were added. */
  partials(): Iterable<string>;
  report(): string;
}

function folding<Value>(
  parse: (text: string) => Value,
  fold: (a: Value, b: Value) => Value,
  format: (value: Value) => string = String,
): () => Aggregator {
  return () => {
    let total: Value | undefined;
    const report = (): string => format(total as Value);
    return {
      add: (text) => {
        total = total === undefined ? parse(text) : fold(total, parse(text));
      },
      partials: () => [report()],
      report,
    };
  };
}

const greater = <Value>(a: Value, b: Value): Value => (b > a ? b : a);
const lesser = <Value>(a: Value, b: Value): Value => (b < a ? b : a);

function countingDistinct(): Aggregator {
  const values = new Set<string>();
  return {
    add: (value) => {
      values.add(value);
    },
    partials: () => values,
    report: () => String(values.size),
  };
}

/** A value may end in a TAB and a count. The report is about the counts: how many, and how they spread. */
function histogram(): Aggregator {
  const countOf = new Map<string, bigint>();
  return {
    add: (text) => {
      const tab = text.lastIndexOf('\t');
      const value = tab < 0 ? text : text.slice(0, tab);
      countOf.set(value, (countOf.get(value) ?? 0n) + (tab < 0 ? 1n : parseLong(text.slice(tab + 1))));
    },
    partials: () => [...countOf].map(([value, count]) => `${value}\t${count}`),
    report: () => {
      const counts = BigInt64Array.from(countOf.values()).sort();
      const { length } = counts;
      const mean = Number(counts.reduce((total, count) => total + count)) / length;
      const squares = counts.reduce((total, count) => total + (Number(count) - mean) ** 2, 0);
      const spread = [mean, Math.sqrt(squares / length)].map(formatDouble);
      return [length, counts[0], counts[length >> 1], counts.at(-1), ...spread].join('\t');
    },
  };
}

const AGGREGATORS = new Map<string, () => Aggregator>([
  ['LongValueSum', folding(parseLong, (a, b) => BigInt.asIntN(64, a + b))],
  ['LongValueMax', folding(parseLong, greater)],
  ['LongValueMin', folding(parseLong, lesser)],
  ['DoubleValueSum', folding(parseDouble, (a, b) => a + b, formatDouble)],
  ['StringValueMax', folding<string>(String, greater)],
  ['StringValueMin', folding<string>(String, lesser)],
  ['UniqValueCount', countingDistinct],
  ['ValueHistogram', histogram],
]);

function aggregatorFor(key: string): Aggregator {
  const create = AGGREGATORS.get(key.slice(0, Math.max(key.indexOf(':'), 0)));
  if (create !== undefined) return create();
  throw new TaskError(
    'stop',
    `aggregate needs keys written FUNCTION:ID, not ${quote(key)}. The functions are ${[...AGGREGATORS.keys()].join(', ')}.`,
  );
}

const NOT_ASCII = /[^\0-\x7f]/;

function recoded(text: string, from: BufferEncoding, to: BufferEncoding): string {
  return NOT_ASCII.test(text) ? Buffer.from(text, from).toString(to) : text;
}

/** `bytes` has one character a byte. As in Hadoop, what is not UTF-8 becomes U+FFFD. */
const textOf = (bytes: string): string => recoded(bytes, 'latin1', 'utf8');
const bytesOf = (text: string): string => recoded(text, 'utf8', 'latin1');

/** Aggregates sorted lines. Each must hold the program's separator. */
export function aggregateLines(
  { separator, joint }: Extract<Program, { kind: 'aggregate' }>,
  phase: 'combine' | 'juice',
  chunks: Iterable<Buffer>,
  sink: Sink,
): void {
  const writer = new LineWriter(sink);
  // The key is kept as bytes, which decide its group and its part. Decoding could turn two invalid keys into one.
  let key = '';
  let aggregator: Aggregator | undefined;
  const endKey = (): void => {
    if (aggregator === undefined) return;
    if (phase === 'juice')
      writer.write(textOf(key.slice(key.indexOf(':') + 1)) + joint + aggregator.report(), 'utf8');
    else for (const value of aggregator.partials()) writer.write(key + separator + bytesOf(value), 'latin1');
  };
  for (const chunk of chunks) {
    const text = chunk.toString('latin1');
    for (let at = 0, end; at < text.length; at = end + 1) {
      const keyEnd = text.indexOf(separator, at);
      end = text.indexOf('\n', keyEnd);
      if (aggregator === undefined || keyEnd - at !== key.length || !text.startsWith(key, at)) {
        endKey();
        key = text.slice(at, keyEnd);
        aggregator = aggregatorFor(textOf(key));
      }
      try {
        aggregator.add(textOf(text.slice(keyEnd + separator.length, end)));
      } catch (error) {
        throw new TaskError(
          'stop',
          `Cannot aggregate the key ${quote(textOf(key))}: ${(error as Error).message}.`,
        );
      }
    }
  }
  endKey();
  writer.flush();
}
