// What the `maple` command leaves under its PREFIX, as the metadata of a keyed set. It is a stored format,
// described in docs/sdfs-internals.md.

import { OperationError, quote, type Fold } from '../base/index.ts';
import { RpcError } from '../net/method.ts';
import type { Keying } from '../sdfs/methods.ts';
import type { NewKeying } from '../sdfs/state/job-data.ts';
import type { ModuleInput, RecordFormat, Run } from '../workers/task.ts';

/** Covers this metadata, and the runs' frames, blocks and indexes. Every earlier version is read too. */
export const KEYED_VERSION = 2;

export interface KeyedFormat extends RecordFormat {
  /** It is missing in Raft entries of version 1. */
  version?: number | undefined;
  /** The order of values that a juice takes unless it names its own. The runs are not in it. */
  sortValuesBy?: string | undefined;
  /** The fold that every run was combined with, which a merge may go on applying. */
  combinedBy?: Fold | undefined;
  /** A fold that only some runs were combined with. */
  partlyCombinedBy?: Fold | undefined;
  /** Set if some runs went through no combiner, so that a module's juice must run its own first. */
  hasRawPairs?: boolean | undefined;
  /** It is set if some sources went into the PREFIX before releases kept a list of them. */
  hasUnlistedSources?: true;
  /** The first input's header, for the juice's `MAPLEJUICE_HEADER`. */
  header?: string | undefined;
  /** The inputs and their fields, if the maple's module declares them. */
  inputs?: ModuleInput[] | undefined;
}

type SetMetadata = KeyedFormat & { version: number };

/** Its offsets count from the start of its part. It is sorted by key alone, never cut by hash. */
type StoredRun = Omit<Run, 'path' | 'partitions'>;

export interface KeyedRuns {
  format: KeyedFormat;
  /** In input order. Their path is the set's id, and their offsets are in the set. */
  runs: Run[];
}

function formatOf(prefix: string, metadata: unknown): KeyedFormat {
  const format = metadata as SetMetadata;
  const { version } = format;
  if (version <= KEYED_VERSION) return format;
  throw new OperationError(
    `The keys of ${quote(prefix)} have format ${version}, and this release reads up to format ${KEYED_VERSION}. ` +
      'Upgrade MapleJuice.',
  );
}

export function runsOfKeyed(set: Keying & { id: string; name: string }): KeyedRuns {
  const format = formatOf(set.name, set.metadata);
  const runs = set.parts.flatMap(({ start: offset, metadata }) =>
    (metadata as StoredRun[]).map((run): Run => ({
      ...run,
      path: set.id,
      start: offset + run.start,
      end: offset + run.end,
      indexEnd: offset + run.indexEnd,
      partitions: [],
    })),
  );
  return { format, runs };
}

/** The format of a set once runs of the format `added` follow its own. It throws if they cannot be merged. */
export function appendedFormat(set: Keying & { name: string }, added: KeyedFormat): KeyedFormat {
  const old = formatOf(set.name, set.metadata);
  const refuse = (made: string): never => {
    const wayOut = 'Append with the same, or choose another PREFIX.';
    throw new RpcError('name-taken', `The keys of ${quote(set.name)} were made ${made}. ${wayOut}`);
  };
  if (old.inputs !== undefined) refuse('by a module that takes its inputs in order');
  if (old.separator !== added.separator) refuse(`with --separator ${quote(old.separator)}`);
  if (old.sortValues !== added.sortValues) refuse(`${old.sortValues ? 'with' : 'without'} --sort-values`);
  if ((old.newline === 'lf') !== (added.newline === 'lf')) refuse(`with --newline ${old.newline}`);
  // Lines that were cut at every CR hold none, so they read the same under `auto`.
  const newline = old.newline === added.newline ? old.newline : 'auto';
  const combinedBy = old.combinedBy === added.combinedBy ? old.combinedBy : undefined;
  const format = {
    ...old,
    newline,
    combinedBy,
    header: old.header ?? added.header,
    sortValuesBy: added.sortValuesBy ?? old.sortValuesBy,
  };
  if (added.version === undefined) return format;
  return {
    ...format,
    version: added.version,
    partlyCombinedBy: combinedBy ? undefined : (old.combinedBy ?? old.partlyCombinedBy ?? added.combinedBy),
    hasRawPairs: old.hasRawPairs || added.hasRawPairs,
  };
}

/** For `publishKeyed`. The runs are in input order, and each one's path is the id of its object. */
export function keyingOf(format: KeyedFormat, runs: readonly Run[]): NewKeying {
  const metadata: SetMetadata = { ...format, version: format.version ?? 1 };
  const parts = [...Map.groupBy(runs, ({ path }) => path)].map(([objectId, own]) => ({
    objectId,
    metadata: own.map(({ path: _path, partitions: _partitions, ...stored }): StoredRun => stored),
  }));
  return { metadata, parts };
}
