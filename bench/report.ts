// Writes the results as Markdown: tables of measurements, of targets and of the cluster's figures, and notes.

import type { ClusterResult } from './cluster/cases.ts';
import type { Figure, Unit } from './cluster/figures.ts';
import type { CaseResult, ContenderResult, Limit, Results, TargetResult } from './results.ts';

const MEASUREMENT_HEADINGS = [
  'Case',
  'Input',
  'Tool',
  'Runs',
  'Median',
  'Range',
  'MB/s',
  'Peak MiB',
  'Output',
];
const TARGET_HEADINGS = ['Case', 'Measure', 'Result', 'Must reach', 'Goal'];
const CLUSTER_HEADINGS = ['Case', 'Measure', 'Result', 'Runs', 'Range', 'Must reach'];

export function markdownReport(results: Results): string {
  const { cases, cluster } = results;
  const versions = Object.entries(results.versions).map(([name, version]) => `${name}: ${version}`);
  const measurements = cases.flatMap(({ name, input, contenders }) =>
    contenders.map((contender) => [name, input.name, ...measurementCells(contender)]),
  );
  const targets = cases.flatMap(({ name, targets }) =>
    targets.map((target) => [name, ...targetCells(target)]),
  );
  const paragraphs = [
    `${describeMachine(results)}.\n${versions.join('; ')}.`,
    ...(cases.length > 0 ? [table(MEASUREMENT_HEADINGS, measurements), table(TARGET_HEADINGS, targets)] : []),
    ...(cluster.length > 0 ? [clusterTable(cluster)] : []),
    ...new Set([...cases.flatMap(notesOn), ...cluster.flatMap(notesOnCluster)]),
  ];
  return `${paragraphs.join('\n\n')}\n`;
}

export function clusterTable(results: ClusterResult[]): string {
  const rows = results.flatMap(({ name, figures, failure }) =>
    failure
      ? [[`\`${name}\``, '', '**failed**', '', '', '']]
      : figures.map((figure, index) => [index === 0 ? `\`${name}\`` : '', ...figureCells(figure)]),
  );
  return table(CLUSTER_HEADINGS, rows);
}

export function notesOnCluster({ name, failure, skipped }: ClusterResult): string[] {
  return failure ? [...skipped, `${name} failed: ${failure}`] : skipped;
}

export function describeMachine({ machine, threads }: Results): string {
  return `${threads} threads on ${machine.cpu}, ${machine.cores} cores, ${machine.memoryGib} GiB, ${machine.system}`;
}

export function formatSeconds(seconds: number): string {
  return Math.abs(seconds) < 1 ? `${(seconds * 1000).toFixed(0)} ms` : `${seconds.toFixed(2)} s`;
}

function measurementCells(contender: ContenderResult): string[] {
  const { name, seconds, medianSeconds, megabytesPerSecond, peakMib, status } = contender;
  if (medianSeconds === undefined) return [name, '', '', '', '', '', status];
  return [
    name,
    String(seconds.length),
    formatSeconds(medianSeconds),
    seconds.length > 1 ? [Math.min(...seconds), Math.max(...seconds)].map(formatSeconds).join(' to ') : '',
    megabytesPerSecond?.toFixed(1) ?? '',
    peakMib?.toFixed(0) ?? '',
    status,
  ];
}

function targetCells({ metric, subject, baseline, value, required, goal }: TargetResult): string[] {
  const unit = metric === 'peak' ? ' MiB' : 'x';
  const verdict = (judged: Limit | undefined): string => {
    if (!judged) return '';
    const bound = `${metric === 'throughput' ? 'at least' : 'at most'} ${judged.limit}${unit}`;
    return judged.met === undefined ? bound : `${bound}: ${judged.met ? 'met' : 'missed'}`;
  };
  return [
    baseline ? `${metric}, ${subject} over ${baseline}` : `peak memory, ${subject}`,
    value === undefined ? 'not measured' : `${value.toFixed(metric === 'peak' ? 0 : 2)}${unit}`,
    verdict(required),
    verdict(goal),
  ];
}

function withUnit(number: string | number, unit: Unit): string {
  return /^[x%]?$/.test(unit) ? `${number}${unit}` : `${number} ${unit}`;
}

function formatValue(value: number, unit: Unit): string {
  if (unit === 's') return formatSeconds(value);
  return withUnit(unit === 'x' ? value.toFixed(2) : Number(value.toFixed(value < 100 ? 1 : 0)), unit);
}

function figureCells({ measure, unit, value, samples = [], required }: Figure): string[] {
  const range = samples.length > 1 ? [Math.min(...samples), Math.max(...samples)] : [];
  const verdict = required?.met === undefined ? '' : required.met ? ': met' : ': **missed**';
  return [
    measure,
    value === undefined ? 'not measured' : formatValue(value, unit),
    samples.length > 0 ? String(samples.length) : '',
    range.map((each) => formatValue(each, unit)).join(' to '),
    required ? `${required.relation} ${withUnit(required.limit, unit)}${verdict}` : '',
  ];
}

function notesOn({ name, input, contenders }: CaseResult): string[] {
  const notes = contenders
    .filter(({ reason }) => reason)
    .map(({ name: tool, status, reason }) =>
      status === 'skipped' ? `${tool} was skipped: ${reason}` : `${tool} failed in ${name}: ${reason}`,
    );
  if (input.peersReadCopy) {
    notes.push(
      `The peers read a copy of ${input.name} made before timing: one file, with LF endings and no BOM. ` +
        'If it is not UTF-8, then DuckDB, Spark and the module read each byte as one character.',
    );
  }
  return notes;
}

/** Pads the columns, so that the table reads well on a terminal too. */
function table(headings: string[], body: string[][]): string {
  const rows = [headings, ...body].map((row) => row.map((cell) => cell.replaceAll('|', '\\|')));
  const widths = headings.map((_, column) => Math.max(...rows.map((row) => row[column]!.length)));
  const rule = widths.map((width) => '-'.repeat(width));
  return rows
    .toSpliced(1, 0, rule)
    .map((row) => `| ${row.map((cell, column) => cell.padEnd(widths[column]!)).join(' | ')} |`)
    .join('\n');
}
