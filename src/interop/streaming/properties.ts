// The properties (-D) of a streaming job, under their current names. It records which of them are read, so that the
// user can be told about the rest.

import { UsageError, parseSize, quote } from '../../base/index.ts';

const OLDER_NAMES = new Map([
  ['mapreduce.job.id', 'mapred.job.id'],
  ['mapreduce.job.name', 'mapred.job.name'],
  ['mapreduce.job.priority', 'mapred.job.priority'],
  ['mapreduce.job.maps', 'mapred.map.tasks'],
  ['mapreduce.job.reduces', 'mapred.reduce.tasks'],
  ['mapreduce.job.output.key.comparator.class', 'mapred.output.key.comparator.class'],
  ['mapreduce.job.cache.files', 'mapred.cache.files'],
  ['mapreduce.job.cache.archives', 'mapred.cache.archives'],
  ['mapreduce.task.id', 'mapred.tip.id'],
  ['mapreduce.task.attempt.id', 'mapred.task.id'],
  ['mapreduce.task.ismap', 'mapred.task.is.map'],
  ['mapreduce.task.partition', 'mapred.task.partition'],
  ['mapreduce.task.timeout', 'mapred.task.timeout'],
  ['mapreduce.map.input.file', 'map.input.file'],
  ['mapreduce.task.output.dir', 'mapred.work.output.dir'],
  ['mapreduce.map.input.start', 'map.input.start'],
  ['mapreduce.map.input.length', 'map.input.length'],
  ['mapreduce.map.env', 'mapred.map.child.env'],
  ['mapreduce.reduce.env', 'mapred.reduce.child.env'],
  ['mapreduce.input.lineinputformat.linespermap', 'mapred.line.input.format.linespermap'],
  ['mapreduce.map.maxattempts', 'mapred.map.max.attempts'],
  ['mapreduce.map.speculative', 'mapred.map.tasks.speculative.execution'],
  ['mapreduce.map.output.key.field.separator', 'map.output.key.field.separator'],
  ['mapreduce.reduce.maxattempts', 'mapred.reduce.max.attempts'],
  ['mapreduce.reduce.speculative', 'mapred.reduce.tasks.speculative.execution'],
  ['mapreduce.partition.keycomparator.options', 'mapred.text.key.comparator.options'],
  ['mapreduce.partition.keypartitioner.options', 'mapred.text.key.partitioner.options'],
  ['mapreduce.input.fileinputformat.split.minsize', 'mapred.min.split.size'],
  ['mapreduce.input.keyvaluelinerecordreader.key.value.separator', 'key.value.separator.in.input.line'],
  ['mapreduce.input.linerecordreader.line.maxlength', 'mapred.linerecordreader.maxlength'],
  ['mapreduce.output.textoutputformat.separator', 'mapred.textoutputformat.separator'],
  ['mapreduce.output.fileoutputformat.outputdir', 'mapred.output.dir'],
  ['mapreduce.output.fileoutputformat.compress', 'mapred.output.compress'],
  ['mapreduce.output.fileoutputformat.compress.codec', 'mapred.output.compression.codec'],
  ['dfs.blocksize', 'dfs.block.size'],
]);

const CURRENT_NAMES = new Map([...OLDER_NAMES].map(([current, older]) => [older, current]));

/** Any other name is the user's own, for the programs to read. */
const HADOOP_NAME = /^(mapred|mapreduce|stream|yarn|hadoop|dfs|fs|io|ipc|num\.key)\./;

const PUBLIC_NAME = /^stream\.[\w.]+\.(separator|fields)$|^mapreduce\.[\w.]+\.(vcores|limit|mb)$/;

/** Each of these would change the result, unless it is empty or has the default that is given here. */
const FIXED_VALUES = new Map([
  ['stream.stderr.reporter.prefix', 'reporter:'],
  ['textinputformat.record.delimiter', ''],
  ['aggregate.max.num.unique.values', '9223372036854775807'],
  ['mapreduce.job.cache.files', ''],
  ['mapreduce.job.cache.archives', ''],
  ['mapreduce.input.linerecordreader.line.maxlength', '2147483647'],
  ['mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs', 'false'],
  ['mapreduce.fileoutputcommitter.marksuccessfuljobs', 'true'],
]);

/** For each property that names a class, this is the class that a streaming job has by default. */
const DEFAULT_CLASSES: [property: RegExp, simpleName: string][] = [
  [/\.input\.?format\.class$/, 'TextInputFormat'],
  [/\.output\.?format\.class$/, 'TextOutputFormat'],
  [/\.partitioner\.class$/, 'HashPartitioner'],
  [/output\.(key|value)\.class$/, 'Text'],
  [/\.(groupfn|comparator)\.class$/, 'Text$Comparator'],
  [/^mapred\.mapper\.class$/, 'IdentityMapper'],
  [/^mapred\.reducer\.class$/, 'IdentityReducer'],
  [/\.committer\.class$/, 'FileOutputCommitter'],
  [/\.outputcommitter\.factory\.class$/, 'FileOutputCommitterFactory'],
  [/\.map\.output\.collector\.class$/, 'MapTask$MapOutputBuffer'],
  [/\.shuffle\.consumer\.plugin\.class$/, 'Shuffle'],
  [/\.input\.writer\.class$/, 'TextInputWriter'],
  [/\.output\.reader\.class$/, 'TextOutputReader'],
  [/\.identifier\.resolver\.class$/, 'IdentifierResolver'],
];

/**
 * Matches the properties that name a class of the job itself. The classes of Hadoop's servers cannot change a result.
 */
const JOB_CLASS_NAME =
  /^(mapred|mapreduce|stream)\.(?!jobhistory\.|jobtracker\.|tasktracker\.|shuffle\.).*\.class$/;

/**
 * Whether a property's value may be shown to the other users of a cluster. Every property reaches the programs as a
 * variable, so only the settings that are known to hold no credential may.
 */
export function isPublicProperty(typed: string): boolean {
  const name = CURRENT_NAMES.get(typed) ?? typed;
  return !name.includes('env') && (OLDER_NAMES.has(name) || PUBLIC_NAME.test(name));
}

/** A class of Hadoop's may be named without its package. */
export function simpleNameOf(className: string): string {
  return className.trim().replace(/^org\.apache\.hadoop\.([a-z]+\.)+/, '');
}

function isDefaultClass(name: string, value: string): boolean {
  const given = simpleNameOf(value);
  return given === '' || DEFAULT_CLASSES.some(([property, usual]) => property.test(name) && given === usual);
}

export function unsupportedClass(source: string, name: string, advice: string): UsageError {
  return new UsageError(`${source} names the Java class ${name}, and MapleJuice runs no Java. ${advice}`);
}

/**
 * Returns the properties as environment variables, under both their current and their older names, with `_` for each
 * character that is not a letter or a digit.
 */
export function asVariables(properties: Iterable<[name: string, value: string]>): Record<string, string> {
  return Object.fromEntries(
    [...properties].flatMap(([name, value]) =>
      [name, OLDER_NAMES.get(name) ?? name].map((each) => [each.replace(/[^A-Za-z0-9]/g, '_'), value]),
    ),
  );
}

export class Properties {
  readonly values = new Map<string, string>();
  readonly notes: string[] = [];
  /** Maps the current name of each unread property to the name as the user typed it. */
  readonly #unread = new Map<string, string>();

  /** If a property is assigned twice, the later value wins. */
  constructor(assignments: [name: string, value: string][]) {
    for (const [typed, value] of assignments) {
      const name = CURRENT_NAMES.get(typed) ?? typed;
      this.values.set(name, value);
      this.#unread.set(name, typed);
    }
  }

  text(name: string): string | undefined {
    this.#unread.delete(name);
    return this.values.get(name);
  }

  /** Reads a property that only tunes a job. If `read` makes nothing of its value, it stays unread and has no effect. */
  hint<Value>(name: string, read: (text: string) => Value | undefined): Value | undefined {
    const text = this.values.get(name);
    const value = text === undefined ? undefined : read(text.trim());
    if (value !== undefined) this.#unread.delete(name);
    return value;
  }

  /** Returns the properties whose names start with `prefix`, with that prefix taken off. */
  under(prefix: string): [rest: string, value: string][] {
    const names = [...this.values.keys()].filter((name) => name.startsWith(prefix));
    return names.map((name) => [name.slice(prefix.length), this.text(name) ?? '']);
  }

  flag(name: string, fallback: boolean): boolean {
    const text = this.text(name)?.trim().toLowerCase() ?? String(fallback);
    if (text === 'true' || text === 'false') return text === 'true';
    throw new UsageError(`${name} must be true or false, not ${quote(text)}.`);
  }

  count(name: string, max: number = Number.MAX_SAFE_INTEGER): number | undefined {
    const text = this.text(name)?.trim();
    if (text === undefined || (/^\d+$/.test(text) && Number(text) <= max))
      return text ? Number(text) : undefined;
    const range = max === Number.MAX_SAFE_INTEGER ? '' : ` from 0 to ${max}`;
    throw new UsageError(`${name} must be a whole number${range}, not ${quote(text)}.`);
  }

  size(name: string): number | undefined {
    const text = this.text(name)?.trim();
    const bytes = text === undefined ? undefined : parseSize(text);
    if (text === undefined || bytes !== undefined) return bytes;
    throw new UsageError(`${name} must be a size such as 134217728 or 128m, not ${quote(text)}.`);
  }

  /** Reads a property that gives the text to write between a key and its value. */
  joint(name: string): string {
    const text = this.text(name) ?? '\t';
    if (/[\r\n]/.test(text)) throw new UsageError(`${name} cannot hold a line end.`);
    if (text === '\\t')
      this.notes.push(
        `${name} is a backslash and a t, as it is in Hadoop. For a TAB, leave it out or write $'\\t'.`,
      );
    return text;
  }

  separator(name: string): string {
    const text = this.joint(name);
    if (text === '') throw new UsageError(`${name} is empty. Give the text that separates fields.`);
    return text;
  }

  /** Call it last. It refuses what would have changed the result, and notes what would only have tuned Hadoop. */
  checkUnread(): void {
    const ignored: string[] = [];
    for (const [name, typed] of this.#unread) {
      const value = this.values.get(name) ?? '';
      if (FIXED_VALUES.has(name)) {
        const fixed = FIXED_VALUES.get(name) ?? '';
        if (value === '' || (fixed !== '' && value.trim().toLowerCase() === fixed)) continue;
        const advice = /cache/.test(name) ? 'Use -files.' : 'Leave it out.';
        throw new UsageError(
          `${typed}=${value} is not supported, and ignoring it could change the result. ${advice}`,
        );
      }
      if (!HADOOP_NAME.test(name)) continue;
      if (!JOB_CLASS_NAME.test(name)) ignored.push(typed);
      else if (!isDefaultClass(name, value)) throw unsupportedClass(typed, value, 'Leave it out.');
    }
    if (ignored.length > 0)
      this.notes.push(`No effect on this job, but passed to its programs: ${ignored.join(', ')}.`);
  }
}
