// Reads the last words of `juice`: `delete_input={0,1} [partitioner={range,hash}]`, or the bare values.

import { UsageError, quote } from '../../base/index.ts';
import type { JobOptions } from '../../jobs/index.ts';

type Partitioner = JobOptions['partitioner'];

export interface JuiceSettings {
  deleteInput: boolean;
  partitioner: Partitioner;
}

const DELETE_INPUT = /^(?:delete[_-]input=)?([01])$/i;
const PARTITIONER = /^(?:partitioner=)?(range|hash)$/i;
const FORM =
  'After DEST come delete_input=0 or delete_input=1, and optionally partitioner=range or partitioner=hash.';

function oneValue(label: string, values: (string | undefined)[]): string | undefined {
  const [value, other] = new Set(values.flatMap((text) => text?.toLowerCase() ?? []));
  if (other !== undefined) throw new UsageError(`${label} is given as both ${value} and ${other}. Keep one.`);
  return value;
}

/** `flagged` is what `--partitioner` said. */
export function readJuiceSettings(dest: string, words: string[], flagged: Partitioner): JuiceSettings {
  if (/^(delete[_-]input|partitioner)=/i.test(dest))
    throw new UsageError(
      `An operand is missing before ${quote(dest)}: juice takes EXE NUM_JUICES PREFIX DEST first.`,
    );
  const unknown = words.find((word) => !DELETE_INPUT.test(word) && !PARTITIONER.test(word));
  if (unknown !== undefined) throw new UsageError(`${quote(unknown)} is not understood. ${FORM}`);
  const valuesOf = (pattern: RegExp): (string | undefined)[] => words.map((word) => pattern.exec(word)?.[1]);
  const deleteInput = oneValue('delete_input', valuesOf(DELETE_INPUT));
  if (deleteInput === undefined) throw new UsageError(`Say whether to delete PREFIX on success. ${FORM}`);
  const partitioner = oneValue('The partitioner', [flagged, ...valuesOf(PARTITIONER)]) as Partitioner;
  return { deleteInput: deleteInput === '1', partitioner };
}
