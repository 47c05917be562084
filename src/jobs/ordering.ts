// Turns `--order-by`, `--limit` and `--sort-values-by` into what tasks do. src/workers/order has the task code.

import { UsageError } from '../base/index.ts';
import { describeMissingField, parseOrder, type OrderField } from '../workers/order/notation.ts';
import type { Ordering, TaskResult } from '../workers/task.ts';
import type { JobOptions } from './options.ts';
import { PlanError } from './plan-cursor.ts';
import { rowSettingsOf, type StageSpec } from './stages.ts';

export function fieldsOf(text: string | undefined): OrderField[] {
  return (text === undefined ? undefined : parseOrder(text)) ?? [];
}

export function hasRows(stages: StageSpec[]): boolean {
  const takesRows = ({ juice }: StageSpec): boolean => juice?.kind === 'module' && juice.takesRows === true;
  return stages.some((stage, index) => rowSettingsOf(stage, index === 0) !== undefined || takesRows(stage));
}

/** With an empty separator a line is all key, and has no value. */
export function valueOrderOf(stages: StageSpec[], index: number): Ordering | undefined {
  const { sortValuesBy, separator = '\t' } = (stages[index] as StageSpec).options;
  if (sortValuesBy === undefined || separator === '') return undefined;
  return { fields: fieldsOf(sortValuesBy), separator, hasRows: hasRows(stages) };
}

/** A field that no value has is a slip, and the juices have then had their values in the wrong order. */
export function checkValueFields(ordering: Ordering | undefined, results: TaskResult[]): void {
  const reports = results.flatMap(({ valueFields }) => (valueFields ? [valueFields] : []));
  const missing = ordering?.fields.find((_field, index) => reports.every((found) => !found[index]));
  if (ordering && missing && reports.length > 0)
    throw new PlanError(describeMissingField('--sort-values-by', missing.field, ordering.separator));
}

function checkValueOrder(stages: StageSpec[]): void {
  const ordering = stages.filter(({ options }) => options.sortValuesBy !== undefined);
  if (
    ordering.length > 0 &&
    ordering.every(({ options }) => options.juices === 0 || options.separator === '')
  ) {
    throw new UsageError(
      "--sort-values-by orders a key's values, and this job groups none. To order its result, use --order-by.",
    );
  }
}

/** The stage takes the job's attempts and time-out, but not its `--maples` or `--juices`. */
function orderStage(
  ordering: Ordering,
  { attempts, taskTimeout, speculation }: JobOptions,
  count?: number,
): StageSpec {
  const program = { kind: 'order', ordering } as const;
  const options: JobOptions = { newline: 'lf', attempts, taskTimeout, speculation };
  const stage: StageSpec = { purpose: 'order', maple: program, juice: program, options };
  // Only a task that has all of the first lines can tell where they end.
  return count === undefined ? stage : { ...stage, options: { ...options, juices: 1 }, limit: { count } };
}

/** Whether each key's lines follow each other already, as they do unless a juice or a combiner may print other keys. */
function isGroupedByKey({ juice, combine, options }: StageSpec): boolean {
  return options.juices !== 0 && options.separator !== '' && ((juice ?? combine)?.kind ?? 'fold') === 'fold';
}

/** The position of the plain field that the output's header calls so, or 0. */
function columnOf(name: string, { outputColumns, outputFormat }: JobOptions): number {
  if (outputColumns !== undefined || outputFormat === undefined)
    return (outputColumns ?? []).indexOf(name) + 1;
  const number = /^value([2-9]|[1-9]\d{1,4})$/.exec(name)?.[1];
  return number === undefined ? ['key', 'value'].indexOf(name) + 1 : Number(number) + 1;
}

/** `options` are those of the whole job. With `groupsKeys`, each key's lines must come together in the end. */
export function withOrderStages(stages: StageSpec[], options: JobOptions, groupsKeys: boolean): StageSpec[] {
  checkValueOrder(stages);
  const { orderBy, limit: count } = options;
  const last = stages.at(-1) as StageSpec;
  const fields = fieldsOf(orderBy).map((each) => {
    const column = typeof each.field === 'string' ? columnOf(each.field, options) : 0;
    return column > 0 ? { ...each, column } : each;
  });
  const plain: Ordering = { fields: [], separator: last.options.separator ?? '\t' };
  const ordering: Ordering = { ...plain, fields, hasRows: hasRows(stages) };
  if (count === undefined) {
    // The key of a row is its first value, by which no shuffle has grouped it.
    const isInOrder = fields.length === 0 && (!groupsKeys || (isGroupedByKey(last) && !ordering.hasRows));
    return isInOrder ? stages : [...stages, orderStage({ ...ordering, byKey: groupsKeys }, options)];
  }
  return [
    ...stages.with(-1, { ...last, limit: { count, ...(fields.length > 0 && { ordering }) } }),
    orderStage(ordering, options, count),
    ...(groupsKeys ? [orderStage({ ...plain, byKey: true }, options)] : []),
  ];
}

/** A `juice` learns its separator from its PREFIX, and only when it starts. */
export function withOrderSeparator(stage: StageSpec, separator: string): StageSpec {
  const { maple, limit } = stage;
  const program = maple?.kind === 'order' && { ...maple, ordering: { ...maple.ordering, separator } };
  return {
    ...stage,
    ...(program && { maple: program, juice: program }),
    ...(limit?.ordering && { limit: { ...limit, ordering: { ...limit.ordering, separator } } }),
  };
}
