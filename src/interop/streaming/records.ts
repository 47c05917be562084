// Works out how a streaming job's lines are cut into keys and values, sorted, partitioned and joined again.

import { UsageError, quote } from '../../base/index.ts';
import type { StageSpec } from '../../jobs/stages.ts';
import type { FieldRange, Pairing, Program, Recut } from '../../workers/task.ts';
import type { StreamingArguments } from './arguments.ts';
import { simpleNameOf, unsupportedClass, type Properties } from './properties.ts';

const RANGE = /^-k([1-9]\d{0,8})(?:\.([1-9]\d{0,8}))?[nr]*(?:,(\d{1,9})(?:\.(\d{1,9}))?[nr]*)?$/;

/** Hadoop knows only these options, and silently skips others such as `-rn`. */
const GLOBAL_OPTIONS = ['-n', '-r', '-nr'];

const WHOLE_KEY: FieldRange = {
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

/**
 * Reads the options of KeyFieldBasedComparator or KeyFieldBasedPartitioner, such as `-k1,1 -k2,2nr`. `note` is called
 * for each word that has no effect.
 */
function readKeyOptions(property: string, text: string, note: (text: string) => void): FieldRange[] {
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

type Cut = Pick<Recut, 'separator' | 'keyFields'>;
type Joining = Pick<Recut, 'joint' | 'keeps'>;
type Programs = Pick<StageSpec, 'maple' | 'combine' | 'juice'>;

const INPUT_FORMATS = ['TextInputFormat', 'KeyValueTextInputFormat', 'NLineInputFormat'] as const;

/** No line holds a CR, so all of a line is its key. */
const WHOLE_LINE: Cut = { separator: '\r', keyFields: 1 };
const KEY_ALONE: Joining = { joint: '', keeps: 'key' };

/** Returns which of the supported classes is named, with Hadoop's package or without. */
export function chooseClass<Name extends string>(source: string, given: string, supported: Name[]): Name {
  const simpleName = simpleNameOf(given);
  const found = supported.find((name) => name === simpleName);
  if (found !== undefined) return found;
  throw unsupportedClass(source, given, `It has its own ${new Intl.ListFormat('en-GB').format(supported)}.`);
}

function isKeyOnly(end: `${'map' | 'reduce'}.${'input' | 'output'}`, properties: Properties): boolean {
  const given = properties.text(`stream.${end}`) ?? 'text';
  const format = given.trim().toLowerCase();
  if (format === 'text' || format === 'keyonlytext') return format === 'keyonlytext';
  throw new UsageError(
    `stream.${end}=${given} is not supported. Records are lines: use text or keyonlytext.`,
  );
}

/** In a file, a key with no value is written alone. A program that expects values gets `(null)`, as in Hadoop. */
function toFile(cut: Cut, joint: string): Recut {
  return { ...cut, joint: cut === WHOLE_LINE ? '' : joint };
}

function toProgram(cut: Cut, joining: Joining): Recut {
  const lacksValue = cut === WHOLE_LINE && joining.keeps === undefined;
  return { ...cut, ...joining, ...(lacksValue && { joint: `${joining.joint}(null)` }) };
}

function outputCutOf(side: 'map' | 'reduce', properties: Properties): Cut {
  if (isKeyOnly(`${side}.output`, properties)) return WHOLE_LINE;
  return {
    separator: properties.separator(`stream.${side}.output.field.separator`),
    keyFields: properties.count(`stream.num.${side}.output.key.fields`) || 1,
  };
}

function keyOptionsOf(name: string, properties: Properties): FieldRange[] {
  return readKeyOptions(name, properties.text(name) ?? '', (note) => properties.notes.push(note));
}

function sortByOf(properties: Properties): Pairing['sortBy'] {
  const name = 'mapreduce.job.output.key.comparator.class';
  const given = properties.text(name);
  if (!given) return undefined;
  if (chooseClass(name, given, ['KeyFieldBasedComparator', 'Text$Comparator']) === 'Text$Comparator')
    return undefined;
  const ranges = keyOptionsOf('mapreduce.partition.keycomparator.options', properties);
  return ranges.length > 0 ? ranges : undefined;
}

function partitionByOf(args: StreamingArguments, properties: Properties): Pairing['partitionBy'] {
  const property = properties.text('mapred.partitioner.class');
  const given = args.first('partitioner') ?? (property || 'HashPartitioner');
  if (
    chooseClass('-partitioner', given, ['KeyFieldBasedPartitioner', 'HashPartitioner']) === 'HashPartitioner'
  )
    return undefined;
  const last = properties.count('num.key.fields.for.partition');
  if (last === undefined) return keyOptionsOf('mapreduce.partition.keypartitioner.options', properties);
  return last === 0 ? [] : [{ ...WHOLE_KEY, last }];
}

export function inputFormatOf(args: StreamingArguments): (typeof INPUT_FORMATS)[number] {
  return chooseClass('-inputformat', args.first('inputformat') ?? 'TextInputFormat', [...INPUT_FORMATS]);
}

/** Returns how input lines are cut into keys and values, or undefined if the keys are byte offsets. */
function inputCutOf(args: StreamingArguments, properties: Properties): Cut | undefined {
  if (inputFormatOf(args) !== 'KeyValueTextInputFormat') return undefined;
  const name = 'mapreduce.input.keyvaluelinerecordreader.key.value.separator';
  const separator = properties.separator(name).charAt(0);
  if (Buffer.byteLength(separator) > 1) throw new UsageError(`${name} must be one ASCII character.`);
  return { separator, keyFields: 1 };
}

/** What the mapper reads, and how its output is cut. */
function mapSideOf(
  maple: Program | undefined,
  isMapOnly: boolean,
  args: StreamingArguments,
  properties: Properties,
): Pick<Pairing, 'input' | 'offsetJoint'> & { cut: Cut } {
  const inputCut = inputCutOf(args, properties);
  if (maple === undefined) {
    if (inputCut !== undefined) return { cut: inputCut };
    if (isMapOnly) return { offsetJoint: '\t', cut: { separator: '\t', keyFields: 1 } };
    throw new UsageError(
      'With no mapper command the keys are byte offsets, which are not sorted here. To pass lines through, use -mapper cat.',
    );
  }
  const cut = outputCutOf('map', properties);
  if (isKeyOnly('map.input', properties)) {
    const offsetJoint = inputCut === undefined ? '\t' : undefined;
    return { offsetJoint, input: { separator: '\t', keyFields: 1, ...inputCut, ...KEY_ALONE }, cut };
  }
  if (properties.flag('stream.map.input.ignoreKey', inputFormatOf(args) === 'TextInputFormat'))
    return { input: inputCut && { ...inputCut, joint: '', keeps: 'value' }, cut };
  const joint = properties.joint('stream.map.input.field.separator');
  return inputCut === undefined ? { offsetJoint: joint, cut } : { input: { ...inputCut, joint }, cut };
}

/**
 * Adds the pairing to the programs. Each program's output is joined straight into the form that its next reader wants.
 */
export function withPairing(
  { maple, combine, juice }: Programs,
  reduction: 'none' | 'aggregate' | 'programs',
  args: StreamingArguments,
  properties: Properties,
): Programs & { pairing: Pairing } {
  const { cut, ...reading } = mapSideOf(maple, reduction === 'none', args, properties);
  const outputJoint = properties.joint('mapreduce.output.textoutputformat.separator');
  if (reduction === 'none')
    return { maple, pairing: { ...reading, maple: toFile(cut, outputJoint), fieldSeparator: '\t' } };
  const common = {
    ...reading,
    fieldSeparator: properties.separator('mapreduce.map.output.key.field.separator'),
    sortBy: sortByOf(properties),
    partitionBy: partitionByOf(args, properties),
  };
  if (reduction === 'aggregate') {
    // A key may hold a TAB unless it ends at the first one. Then CR separates it from its value, since no line holds a
    // CR.
    const separator = cut.separator === '\t' && cut.keyFields === 1 ? '\t' : '\r';
    const program: Program = { kind: 'aggregate', separator, joint: outputJoint };
    const recuts = {
      maple: { ...cut, joint: separator },
      combine: { separator, keyFields: 1, joint: separator },
    };
    return { maple, combine: program, juice: program, pairing: { ...common, ...recuts } };
  }
  if ((combine ?? juice) === undefined)
    return { maple, pairing: { ...common, maple: toFile(cut, outputJoint) } };
  // A combiner reads and writes as a reducer does.
  const joining = isKeyOnly('reduce.input', properties)
    ? KEY_ALONE
    : { joint: properties.joint('stream.reduce.input.field.separator') };
  const reduceCut = outputCutOf('reduce', properties);
  const recuts = {
    maple: toProgram(cut, joining),
    combine: combine && (juice ? toProgram(reduceCut, joining) : toFile(reduceCut, outputJoint)),
    juice: juice && toFile(reduceCut, outputJoint),
  };
  return { maple, combine, juice, pairing: { ...common, ...recuts } };
}
