// Adds the stages that shape a job's result after the user's own. They are stages like any other, so they are retried,
// resumed and freed in the same way, on one machine and on a cluster.

import { UsageError, quote } from '../base/index.ts';
import { compressionOfOutput } from '../storage/compression.ts';
import type { OutputFormat } from '../workers/write/spec.ts';
import type { JobOptions } from './options.ts';
import { fieldsOf, hasRows, withOrderStages } from './ordering.ts';
import type { JobRequest } from './request.ts';
import { wholeJobOptions } from './spec.ts';
import type { StageSpec } from './stages.ts';

const MAX_SHOWN_FIELDS = 20;

function formatOfName(name: string): OutputFormat | undefined {
  const [, ending] = /\.(csv|tsv|jsonl|ndjson)(?:\.(?:gz|gzip|zst|zstd))?$/.exec(name.toLowerCase()) ?? [];
  return ending === 'ndjson' ? 'jsonl' : (ending as OutputFormat | undefined);
}

/** A module's own `outputColumns` only name its fields, for whenever a format is wanted. */
function outputFormatOf(
  options: JobOptions,
  request: JobRequest,
  named: OutputFormat | undefined,
): OutputFormat | undefined {
  const format = options.outputFormat ?? (options.outputColumns && named);
  if (format !== undefined || request.options.outputColumns === undefined) return format;
  throw new UsageError(
    '--output-columns names the fields of rows. Say which kind with --output-format csv, tsv or jsonl.',
  );
}

/** The stage that write-plan.ts plans, if the result needs it. It takes none of the options for the user's input. */
function writeStagesOf(stages: StageSpec[], options: JobOptions, request: JobRequest): StageSpec[] {
  const { output, folder, isolation, rerun } = request;
  // A task that runs alone prints its lines as they are.
  if (isolation ?? rerun) return [];
  const { shards, outputColumns, rawCells, attempts, taskTimeout, speculation } = options;
  const hasKeys = folder?.template.includes('{key}');
  // The request has had the command line's --shards checked, but not a module's.
  if (shards !== undefined && (folder === undefined || hasKeys))
    throw new UsageError(
      `The option shards writes ${shards} numbered files. Name a folder for them, as in -o out/.`,
    );
  const named = formatOfName(folder?.template ?? output.text);
  const outputFormat = outputFormatOf(options, request, named);
  const impliedFormat =
    outputFormat === undefined && named !== 'jsonl' && hasRows(stages) ? named : undefined;
  if ((shards ?? outputFormat ?? impliedFormat) === undefined && !hasKeys) return [];
  const { outputFields } = (stages.at(-1) as StageSpec).options;
  const own = {
    shards,
    outputFormat,
    outputColumns,
    outputFields,
    rawCells,
    attempts,
    taskTimeout,
    speculation,
  };
  return [{ purpose: 'write', options: own, ...(impliedFormat && { impliedFormat }) }];
}

/** Where the result's fields are known, a slip in one of them is refused before any work. */
function checkFields(
  { options: { outputFields } }: StageSpec,
  { orderBy, outputColumns = [] }: JobOptions,
): void {
  if (outputFields === undefined) return;
  const known = new Set(outputFields);
  const named = [
    ...fieldsOf(orderBy).map(({ field }) => ({ flag: '--order-by', field })),
    ...outputColumns.map((field) => ({ flag: '--output-columns', field })),
  ];
  const slip = named.find(({ field }) =>
    typeof field === 'string' ? !known.has(field) : field > known.size,
  );
  if (slip === undefined) return;
  const field = typeof slip.field === 'string' ? `the field ${quote(slip.field)}` : `field ${slip.field}`;
  const shown = outputFields
    .slice(0, MAX_SHOWN_FIELDS)
    .map((name) => quote(name))
    .join(', ');
  const more = known.size > MAX_SHOWN_FIELDS ? ' and more' : '';
  throw new UsageError(
    `${slip.flag} names ${field}, but the rows of the result have ${shown}${more}. Name one of them.`,
  );
}

/** Only a result of lines is shaped: not a PREFIX, Hadoop's folder or an index. */
export function withResultStages(stages: StageSpec[], request: JobRequest): StageSpec[] {
  const { programs, destination, output, folder } = request;
  const makesPrefix = 'command' in programs && programs.command === 'maple';
  if (makesPrefix || 'stage' in programs || destination) return stages;
  // Each file of `each` is what a command wrote, whatever its name says.
  if (folder?.isShared) return stages.with(-1, { ...(stages.at(-1) as StageSpec), folder });
  const compression = compressionOfOutput(folder?.template ?? output.text);
  const options = wholeJobOptions({ stages });
  checkFields(stages.at(-1) as StageSpec, options);
  const ordered = withOrderStages(stages, options, folder?.template.includes('{key}') ?? false);
  const all = [...ordered, ...writeStagesOf(stages, options, request)];
  const last = all.at(-1) as StageSpec;
  return all.with(-1, { ...last, ...(compression && { compression }), ...(folder && { folder }) });
}
