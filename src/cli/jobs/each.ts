// `maplejuice each`: runs a command for each file or line, on this machine or on a cluster.

import { UsageError } from '../../base/index.ts';
import { RESULT_OPTIONS } from '../../jobs/options.ts';
import { parseOutput } from '../../jobs/output-template.ts';
import type { JobRequest } from '../../jobs/request.ts';
import { STANDARD_OUTPUT } from '../../storage/local.ts';
import { parseLocation, parseLocations } from '../../storage/location.ts';
import type { Invocation } from '../command-entry.ts';
import { flagOf, settingsOf, type JobFlags } from './request.ts';
import { runAndReport, withBackend } from './run.ts';

interface EachFlags extends JobFlags {
  lines?: boolean;
  engine?: string;
}

function checkFlags({ engine, shards, encoding, lines }: EachFlags): void {
  if (engine === 'spark')
    throw new UsageError("each runs only on MapleJuice's own engine. Leave out --engine spark.");
  if (shards !== undefined)
    throw new UsageError('each makes one result, or a file for each item, so it has no --shards.');
  if (encoding !== undefined && !lines)
    throw new UsageError('--encoding is for the lists of --lines. A file reaches the command byte for byte.');
}

function requestOf({ operands: [command = '', ...inputs], flags }: Invocation<EachFlags>): JobRequest {
  const { output, lines } = flags;
  if (command.trim() === '') throw new UsageError("The command is empty. Give one, such as 'wc -c < {in}'.");
  const typed = output === undefined ? STANDARD_OUTPUT : parseLocation(output);
  const parsed = parseOutput(typed, { command: lines ? 'lines' : 'each' });
  const template = parsed.folder?.template;
  const shaping =
    template === undefined ? undefined : RESULT_OPTIONS.find((name) => flags[name] !== undefined);
  if (shaping !== undefined) {
    throw new UsageError(
      `${flagOf(shaping)} works on the joined stdouts, and this -o keeps each item's output as it is. Leave out one of them.`,
    );
  }
  // Any line makes one safe name, as a key does.
  const items = lines
    ? { takesLines: true, template: template?.replaceAll('{line}', '{key}') }
    : { template };
  return {
    ...settingsOf(flags),
    words: ['each', ...(lines ? ['--lines'] : []), command, ...inputs, ...(output ? ['-o', output] : [])],
    programs: { each: command, items },
    inputs: parseLocations(inputs),
    ...parsed,
  };
}

export function each(invocation: Invocation<EachFlags>): Promise<void> {
  const { operands, flags } = invocation;
  checkFlags(flags);
  const request = requestOf(invocation);
  const paths = [...operands, ...(flags.file ?? []), flags.output, request.options.rejects];
  return withBackend(invocation, { paths }, (ready) => runAndReport(ready, request));
}
