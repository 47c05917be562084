// A module that declares its `inputs`, as `join` does. Before the job, the user's inputs are matched to them. After the
// maples, the fields that the tasks have found are joined, for the juices.

import { statSync } from 'node:fs';
import { basename } from 'node:path';
import { UsageError, formatCount, quote, type Steps } from '../base/index.ts';
import { isTag, tagged, taggedId, type Location } from '../storage/location.ts';
import { countsByTag } from '../workers/rows/formats.ts';
import { describeMissing, joinFields, joinUnseen } from '../workers/rows/input-fields.ts';
import {
  TaskError,
  type CutFile,
  type InputFields,
  type ModuleInput,
  type TaskResult,
  type UnseenFields,
} from '../workers/task.ts';
import type { JobOptions } from './options.ts';
import { PlanError } from './plan-cursor.ts';
import type { JobRequest } from './request.ts';
import type { StageSpec } from './stages.ts';

/** `orders.csv.gz` and `sdfs:shop/orders/` are both `orders`. A pipe or a pattern has no name to go by. */
function stemOf({ path }: Location): string | undefined {
  const [stem = ''] = basename(path).split('.');
  return isTag(stem) && !/^-$|^\/(dev|proc)\//.test(path) && !/[*?[{]/.test(stem) ? stem : undefined;
}

/** Gives each plain operand a tag: its file's name or, if those do not tell the inputs apart, the module's own. */
function tagsOf(firsts: Location[], declared: ModuleInput[]): string[] {
  const choices = [
    firsts.map((input, index) => input.tag ?? stemOf(input) ?? declared[index]?.tag),
    firsts.map((input, index) => input.tag ?? declared[index]?.tag),
  ];
  const tags = choices.find((choice) => new Set(choice).size === choice.length);
  if (tags === undefined)
    throw new UsageError('Two inputs would have one tag. Name each with --input TAG=PATH.');
  return tags as string[];
}

function withInputs(stages: StageSpec[], inputs: ModuleInput[] | undefined): StageSpec[] {
  return stages.map((stage, index) => {
    const { inputs: _declared, ...options } = stage.options;
    return { ...stage, options: index === 0 && inputs ? { ...options, inputs } : options };
  });
}

/**
 * Gives the first stage the user's tags in place of the module's, and tags every input. The paths of one tag are
 * put together, so that a key's values come input by input.
 */
export function bindInputs(
  stages: StageSpec[],
  { inputs, programs, options, append }: JobRequest,
): { stages: StageSpec[]; inputs: Location[] } {
  const declared = stages[0]?.options.inputs;
  if (declared === undefined) return { stages, inputs };
  // A task that is run again has its job's tags already, and a juice finds them in its PREFIX.
  if (options.inputs !== undefined || ('command' in programs && programs.command === 'juice'))
    return { stages: withInputs(stages, options.inputs), inputs };
  const name = 'app' in programs ? programs.app : 'The program';
  if (append) {
    throw new UsageError(
      `${name} takes its inputs in order, and --append would put some of the first after the last. Make the PREFIX again with --force.`,
    );
  }
  const { select } = stages[0]?.options ?? {};
  const unselected = declared
    .flatMap(({ requires = [] }) => requires)
    .find((field) => select?.includes(field) === false);
  if (unselected !== undefined)
    throw new UsageError(`--select leaves out ${quote(unselected)}, which ${name} needs. Add it.`);
  const groups = [...Map.groupBy(inputs, ({ tag }, index) => tag ?? index).values()];
  if (groups.length !== declared.length) {
    const example = declared.map(({ tag }) => `--input ${tag}=PATH`).join(' ');
    throw new UsageError(
      `${name} takes ${formatCount(declared.length, 'input')}, not ${groups.length}. Name them as in ${example}. ` +
        'Paths that have the same tag are one input.',
    );
  }
  const tags = tagsOf(
    groups.map(([first]) => first as Location),
    declared,
  );
  const bound = declared.map(({ requires }, index) => ({ tag: tags[index] as string, requires }));
  return {
    stages: withInputs(stages, bound),
    inputs: groups.flatMap((group, index) => group.map((input) => tagged(input, tags[index]))),
  };
}

/** An option for a tag that no input has would quietly do nothing. */
export function refuseUnknownTags({ skipRows, skipFooter }: JobOptions, inputs: Location[]): void {
  for (const [flag, setting] of Object.entries({ '--skip-rows': skipRows, '--skip-footer': skipFooter })) {
    const tags = typeof setting === 'string' ? [...countsByTag(setting).keys()] : [];
    const unknown = tags.find((tag) => inputs.every((input) => input.tag !== tag));
    if (unknown !== undefined)
      throw new UsageError(
        `${flag} names the tag ${quote(unknown)}, which no input has. Give it with --input TAG=PATH.`,
      );
  }
}

function isPipe(path: string): boolean {
  try {
    return statSync(path).isFIFO();
  } catch {
    // The listing of the inputs says what is wrong with the path.
    return false;
  }
}

/** Under its second tag a pipe would be empty, so a join of it with itself would quietly give nothing. */
export function refuseRepeatedPipes(inputs: Location[]): void {
  if (inputs.every(({ tag }) => tag === undefined)) return;
  const seen = new Set<string>();
  for (const { scheme, path, text } of inputs) {
    if (scheme === 'local' && seen.has(text) && isPipe(path))
      throw new UsageError(`${text} is a pipe, which can be read only once. Save it to a file first.`);
    seen.add(text);
  }
}

/** It throws if no piece of a file has had a required field. */
function* checkCutFiles(results: TaskResult[]): Steps {
  const files = new Map<string, CutFile>();
  for (const { cutFiles = [] } of results) {
    for (const piece of cutFiles) {
      const id = taggedId(piece.file, piece.tag);
      const known = files.get(id) ?? piece;
      files.set(id, { ...known, missing: known.missing.filter((name) => piece.missing.includes(name)) });
    }
    yield 1 + cutFiles.length;
  }
  for (const { file, missing, fields } of files.values())
    if (missing[0] !== undefined) throw new PlanError(describeMissing(file, missing[0], fields));
}

/** A row of JSON Lines may lack a selected field, and so may a file. If every row does, the name is taken to be wrong. */
export function* checkSelected(results: TaskResult[]): Steps {
  let all: UnseenFields | undefined;
  for (const { unseen } of results) {
    if (unseen) all = joinUnseen(all, unseen);
    yield 1 + (unseen?.fields.length ?? 0);
  }
  if (all?.fields[0] === undefined) return;
  throw new PlanError(
    `In ${all.file} and any other input of JSON Lines, no row has the field ${quote(all.fields[0])}. Correct the name in ` +
      '--select or --env, where it stands for a field at the top level, or add --allow-missing to take the field as empty.',
  );
}

/** Joins the fields that a stage's maple tasks have found. It throws if those do not suit the module. */
export function* fieldsFoundBy(results: TaskResult[]): Steps<InputFields[]> {
  yield* checkCutFiles(results);
  let found: InputFields[] = [];
  for (const { inputFields = [] } of results) {
    try {
      found = joinFields(found, inputFields);
    } catch (error) {
      throw error instanceof TaskError ? new PlanError(error.message) : error;
    }
    yield found.reduce((count, { fields }) => count + fields.length, 1);
  }
  return found;
}

/** The stage's inputs with their fields. It throws if none of them has a selected field. */
export function* inputsFoundBy(
  results: TaskResult[],
  { inputs = [], select = [], allowMissing }: JobOptions,
): Steps<ModuleInput[]> {
  const found = yield* fieldsFoundBy(results);
  const names = new Set(found.flatMap(({ fields }) => fields));
  const missing = select.find((name) => !names.has(name));
  // An input with no header and no rows might have had it.
  const areAllKnown = found.filter(({ fields }) => fields.length > 0).length === inputs.length;
  if (missing !== undefined && areAllKnown && !allowMissing)
    throw new PlanError(
      `No input has the field ${quote(missing)}. Correct --select, which takes names without their tags, or add --allow-missing.`,
    );
  return inputs.map((input) => ({ ...input, ...found.find(({ tag }) => tag === input.tag) }));
}
