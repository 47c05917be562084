// One column of ten from Parquet, beside all ten. DuckDB writes the file from the orders in CSV, with its own defaults,
// and answers the same question.

import { execFileSync } from 'node:child_process';
import { existsSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import type { Comparison, Contender, Input, Settings } from '../model.ts';
import { duckdbQuery, sqlText, whyMissing } from '../peers.ts';
import { generatedOrders } from './orders.ts';

const MODULE = join(import.meta.dirname, '../jobs/count-countries.mjs');

/** Its `bytes` are those of the CSV, so that speeds can be compared with those of other formats. */
export function generatedParquet(sizeBytes: number, dir: string): Input {
  const csv = generatedOrders('csv', sizeBytes, dir);
  const name = csv.name.replace(/csv$/, 'parquet');
  const path = join(dir, name);
  if (!existsSync(path) && whyMissing('duckdb') === undefined) {
    const statements = [
      'SET autoinstall_known_extensions = false',
      'SET autoload_known_extensions = false',
      `COPY (FROM read_csv(${sqlText(csv.plainFile)}, quote = '"')) TO ${sqlText(`${path}.partial`)} (FORMAT parquet)`,
    ];
    execFileSync('duckdb', ['-no-init', '-bail', '-c', statements.join('; ')]);
    renameSync(`${path}.partial`, path);
  }
  return { ...csv, name, files: [path], plainFile: path };
}

/** `maplejuice` gives the contender that runs a job on the input. */
export function planOneColumn(
  settings: Settings,
  input: Input,
  maplejuice: (job: string[]) => Contender,
): Pick<Comparison, 'contenders' | 'targets'> {
  const skipped = existsSync(input.plainFile) ? undefined : whyMissing('duckdb');
  const subject = { ...maplejuice([MODULE, '--select', 'country']), name: 'maplejuice, one column', skipped };
  const baseline = { ...maplejuice([MODULE]), name: 'maplejuice, all ten', skipped };
  const query = `SELECT country, count(*) FROM read_parquet(${sqlText(input.plainFile)}) GROUP BY country ORDER BY country`;
  return {
    contenders: [subject, baseline, duckdbQuery(settings, input, query)],
    targets: [{ metric: 'throughput', subject, baseline, required: 3 }],
  };
}
