// Runs a streaming job, and reads the folder that it writes.

import { readFileSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { succeed } from '../../cli/jobs/shell.ts';
import { temporaryFolder, type Files } from '../../support/folders.ts';

/** Contents by name, one character a byte. */
export function readFolder(folder: string): Record<string, string> {
  return Object.fromEntries(
    readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), 'latin1')]),
  );
}

/** The contents of part-00000, part-00001 and so on, which with _SUCCESS must be all that the job wrote. */
export async function partsOf(args: string, files: Files): Promise<string[]> {
  const folder = temporaryFolder(files);
  await succeed(`maplejuice streaming -input in -output out ${args}`, folder);
  const { _SUCCESS, ...parts } = readFolder(join(folder, 'out'));
  expect(_SUCCESS).toBe('');
  const names = Object.keys(parts).map((_, index) => `part-${String(index).padStart(5, '0')}`);
  expect(Object.keys(parts)).toEqual(names);
  return Object.values(parts);
}

export const SECONDARY_SORT = [
  '-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=4',
  '-D map.output.key.field.separator=. -D mapreduce.partition.keypartitioner.options=-k1,2',
  '-D mapreduce.job.output.key.comparator.class=org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator',
  "-D 'mapreduce.partition.keycomparator.options=-k1,2 -k3,3nr -k4'",
  '-partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner',
].join(' ');

/** As `readFolder`, with the files in its folders too. */
export function readTree(folder: string): Record<string, string> {
  const names = readdirSync(folder, { recursive: true, encoding: 'utf8' });
  const files = names.filter((name) => statSync(join(folder, name)).isFile());
  return Object.fromEntries(files.map((name) => [name, readFileSync(join(folder, name), 'latin1')]));
}

/** Its first attempt leaves a side file and fails. Its input is the folder `sides`. */
export const SIDE_FILE_JOB = {
  files: {
    'sides/a': 'a\n',
    'sides/b': 'b\n',
    'side.sh': `#!/bin/sh
      cd "$mapreduce_task_output_dir"
      if mkdir "$MARK" 2>/dev/null; then echo lost >failed; exit 1; fi
      mkdir "$1"; tee "$1/$mapreduce_task_partition"; echo same >schema; : >empty`,
  },
  args: `-cmdenv MARK="$PWD/mark" -mapper 'side.sh map' -reducer 'side.sh reduce'`,
  output: {
    _SUCCESS: '',
    'part-00000': 'a\t\nb\t\n',
    'map/0': 'a\n',
    'map/1': 'b\n',
    'reduce/0': 'a\t\nb\t\n',
    schema: 'same\n',
    empty: '',
  },
};
