// A job's dealings with SDFS, from within the log's entries: finding its input, and publishing its output.
// Whatever throws has changed nothing.

import { quote } from '../../../base/index.ts';
import { RpcError } from '../../../net/index.ts';
import { RUN_SOURCE_KINDS, fileName, mergeSkips, type JobData } from '../../../sdfs/index.ts';
import {
  KEYED_VERSION,
  appendedFormat,
  keyingOf,
  runsOfKeyed,
  type KeyedFormat,
} from '../../cluster/keyed.ts';
import type { JobView, PrefixMatch } from '../../cluster/methods.ts';
import type { JobSpec } from '../../cluster/spec.ts';
import { SUCCESS_FILE } from '../../folder-destination.ts';
import { describeClash } from '../../side-files.ts';
import { newlineOf, type StageSpec } from '../../stages.ts';
import type { ActiveJob } from './active-job.ts';
import { checkBase, hasUnlistedSources, keyedSourcesOf, leaveOutHeld } from './appending.ts';
import type { JobCommand, PinnedInput, Sources } from './records.ts';

const MAX_MATCHES_NAMED = 10;
const MAX_SOURCES_NAMED = 100;

export function keyedFormatOf(stage: StageSpec, header?: string): KeyedFormat {
  const { options, combine } = stage;
  const { separator = '\t', sortValues = false } = options;
  return {
    version: KEYED_VERSION,
    separator,
    newline: newlineOf(stage),
    sortValues,
    combinedBy: combine?.kind === 'fold' ? combine.fold : undefined,
    hasRawPairs: combine === undefined,
    header,
  };
}

export function outputNameOf(spec: JobSpec): string | undefined {
  return spec.command === 'maple' ? spec.prefix : spec.output;
}

export function makesFolder(spec: JobSpec): boolean {
  return spec.command === 'run' && spec.stages.at(-1)?.parts !== undefined;
}

export function checkOutput(data: JobData, spec: JobSpec): void {
  if (spec.command === 'maple') {
    data.checkPublishKeyed(spec.prefix, spec);
    const base = spec.append ? data.keyed(spec.prefix) : undefined;
    if (base) appendedFormat(base, keyedFormatOf(spec.stage));
  } else if (spec.output !== undefined) {
    data.checkPublishFile(spec.output, { force: spec.force && !makesFolder(spec) });
  }
}

function findKeyed(data: JobData, prefix: string): Sources {
  const set = data.keyed(prefix);
  if (set === undefined) {
    throw new RpcError(
      'not-found',
      `No maple has left keys under ${quote(prefix)}. Run maple with that PREFIX first.`,
    );
  }
  const { id, name, sizeBytes, modifiedMs } = set;
  return { inputs: [], keyed: { ...runsOfKeyed(set), version: { id, name, sizeBytes, modifiedMs } } };
}

/** `owners` hold the objects that the client uploaded. */
export function findSources(
  data: JobData,
  spec: JobSpec,
  owners: string[],
): Sources & Pick<JobView, 'matches' | 'skips'> {
  if (spec.command === 'juice') return findKeyed(data, spec.prefix);
  const uploaded = new Map(
    owners.flatMap((owner) => data.heldBy(owner)).map((object) => [object.id, object]),
  );
  const isRun = spec.command === 'run';
  const matches: PrefixMatch[] = [];
  let skips = { ...spec.skips };
  const inputs = spec.inputs.flatMap((input): PinnedInput[] => {
    if ('fileId' in input) {
      const sizeBytes = input.fileId === '' ? 0 : uploaded.get(input.fileId)?.sizeBytes;
      if (sizeBytes !== undefined) return [{ ...input, sizeBytes }];
      throw new RpcError('bad-request', `${quote(input.name)} is in none of the job's uploads.`);
    }
    const expansion = data.expand(input.source, isRun ? RUN_SOURCE_KINDS : undefined, spec.rule);
    const { kind, files } = expansion;
    skips = mergeSkips([skips, expansion.skips]);
    if (kind === 'prefix' && matches.length < MAX_SOURCES_NAMED) {
      const names = files.slice(0, MAX_MATCHES_NAMED).map(({ name }) => name);
      matches.push({ source: input.source, count: files.length, names });
    }
    return files.map(({ id, name, sizeBytes }) => ({
      name: isRun ? `sdfs:${name}` : name,
      fileId: id,
      sizeBytes,
    }));
  });
  const takesEmptyFiles = isRun && spec.stages[0]?.splitRule?.takesEmptyFiles;
  const filled = inputs.filter(({ sizeBytes }) => sizeBytes > 0 || takesEmptyFiles);
  const sources = isRun ? { inputs: filled } : leaveOutHeld(data, spec, filled, skips);
  return { ...sources, matches, skips };
}

/** Returns the result, if the client is to fetch it. The job still holds that. */
export function publish(
  data: JobData,
  { id, spec, sources }: ActiveJob,
  { output, nowMs, keepsReplaced }: Extract<JobCommand, { type: 'jobs.succeed' }>,
): JobView['result'] {
  const origin = keepsReplaced && { by: id, atMs: nowMs };
  if ('runs' in output) {
    if (spec.command !== 'maple') throw new Error(`A ${spec.command} leaves no runs`);
    const { prefix, force, append } = spec;
    checkBase(data, sources);
    const base = append ? data.keyed(prefix) : undefined;
    const format = base ? appendedFormat(base, output.format) : output.format;
    if (base && spec.recipe !== undefined && hasUnlistedSources(base)) format.hasUnlistedSources = true;
    const keying = { ...keyingOf(format, output.runs), sources: keyedSourcesOf(data, spec, sources.inputs) };
    return void data.publishKeyed(id, prefix, keying, { force, append, nowMs, origin });
  }
  const name = outputNameOf(spec);
  if ('parts' in output) {
    const { parts, sideFiles = [] } = output;
    const clash = describeClash(sideFiles.map((file) => file.name));
    if (clash !== undefined) throw new RpcError('failed', clash);
    if (name === undefined) return [...parts, ...sideFiles];
    checkOutput(data, spec);
    for (const file of sideFiles) data.checkPublishFile(fileName(`${name}/${file.name}`), {});
    for (const part of [...parts, ...sideFiles, { name: SUCCESS_FILE, fileId: '' }])
      data.publishFile(id, `${name}/${part.name}`, [part.fileId], { nowMs });
    return undefined;
  }
  if (name === undefined) {
    const { id: fileId, sizeBytes } = data.join(id, output.fileIds);
    return sizeBytes === 0 ? [] : [{ fileId, sizeBytes }];
  }
  data.publishFile(id, name, output.fileIds, { force: spec.force, nowMs, origin });
  if (spec.command === 'juice' && spec.deleteInput && sources.keyed)
    data.deleteIfUnchanged(sources.keyed.version);
  return undefined;
}
