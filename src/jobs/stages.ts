// Turns the application or the programs that a user named into the stages of a job.

import { statSync } from 'node:fs';
import { UsageError, quote } from '../base/index.ts';
import {
  FOLDS,
  builtinNames,
  describeBuiltin,
  type ModuleDescription,
  type ModuleSource,
  type Program,
  type StageDescription,
} from '../workers/index.ts';
import { refuseClusterName } from './inputs.ts';
import { layerOptions, readOptions, type JobOptions } from './options.ts';
import { MODULE_EXTENSION, isScript, type Shipment } from './shipping.ts';

export type Role = 'maple' | 'combine' | 'juice';

export type ProgramNames = { app: string } | { maple: string; combine?: string; juice?: string };

export interface StageSpec extends Partial<Record<Role, Program>> {
  options: JobOptions;
}

/** Loads a shipped module, somewhere that its code can do no harm. */
export type Describe = (name: string) => Promise<ModuleDescription>;

interface FoundModule extends ModuleDescription {
  source: ModuleSource;
}

const BUILTIN_PREFIX = 'builtin:';

export function isLocalFile(path: string): boolean {
  try {
    return statSync(path).isFile();
  } catch {
    // A long command is not even a valid path.
    return false;
  }
}

function findBuiltin(name: string): FoundModule {
  const description = describeBuiltin(name);
  if (description !== undefined) return { ...description, source: { kind: 'builtin', name } };
  throw new UsageError(
    `${quote(name)} is neither a built-in application nor a module file. The applications are ` +
      `${builtinNames.join(', ')}; for a command, use --maple.`,
  );
}

function stageOfModule({ source, stages }: FoundModule, index: number): StageSpec {
  const { hasMaple, combine, juice, options } = stages[index] as StageDescription;
  const programFor = (role: Role, kind: StageDescription['juice']): Program | undefined =>
    kind === 'function'
      ? { kind: 'module', source, stage: index, role }
      : kind && { kind: 'fold', fold: kind };
  const ownOptions = readOptions(options, (name) => `The option ${name} of ${source.name}`);
  if (ownOptions.juices === 0 && (juice ?? combine) !== undefined) {
    throw new UsageError(
      `${source.name} has the option juices: 0, so its ${juice ? 'juice' : 'combine'} would never run. Remove one of them.`,
    );
  }
  return {
    maple: programFor('maple', hasMaple ? 'function' : undefined),
    combine: programFor('combine', combine),
    juice: programFor('juice', juice),
    options: ownOptions,
  };
}

class ProgramFinder {
  readonly #shipment: Shipment;
  readonly #describe: Describe;
  readonly #modules = new Map<string, FoundModule>();

  constructor(shipment: Shipment, describe: Describe) {
    this.#shipment = shipment;
    this.#describe = describe;
  }

  async findModule(text: string): Promise<FoundModule | undefined> {
    refuseClusterName(text);
    if (!isLocalFile(text))
      return text.startsWith(BUILTIN_PREFIX) ? findBuiltin(text.slice(BUILTIN_PREFIX.length)) : undefined;
    const name = this.#shipment.addProgram(text);
    if (!MODULE_EXTENSION.test(text) || isScript(text)) return undefined;
    const module = this.#modules.get(name) ?? {
      ...(await this.#describe(name)),
      source: { kind: 'file', name },
    };
    this.#modules.set(name, module);
    return module;
  }

  /** The program that `text` names, with the options and the combiner of its module if it has one. */
  async find(role: Role, text: string): Promise<StageSpec> {
    const module = await this.findModule(text);
    if (module === undefined) return { [role]: this.#findOther(role, text), options: {} };
    if (module.stages.length > 1) {
      throw new UsageError(
        `${text} has several stages, so it cannot be a --${role}. Run it as the application instead.`,
      );
    }
    const stage = stageOfModule(module, 0);
    const program = stage[role] ?? (role === 'combine' ? stage.juice : undefined);
    if (program === undefined)
      throw new UsageError(`${text} exports no ${role}, so it cannot be a --${role}.`);
    return { ...stage, [role]: program };
  }

  #findOther(role: Role, text: string): Program {
    if (isLocalFile(text)) {
      const name = this.#shipment.addProgram(text);
      this.#shipment.makeExecutable(name);
      return { kind: 'executable', name };
    }
    if (text.trim() === '') throw new UsageError(`--${role} is empty. Name a file or a command.`);
    const fold = FOLDS.find((name) => name === text);
    if (fold === undefined) return { kind: 'command', command: text };
    if (role === 'maple')
      throw new UsageError(`${fold} works on a key's values. Use --maple cat --juice ${fold}.`);
    return { kind: 'fold', fold };
  }
}

async function stagesOfApp(app: string, finder: ProgramFinder): Promise<StageSpec[]> {
  const module = builtinNames.includes(app) ? findBuiltin(app) : await finder.findModule(app);
  if (module === undefined && isLocalFile(app)) {
    throw new UsageError(
      `${app} is not a module (a .js, .mjs, .cjs or .ts file without a #! line). Name an application ` +
        'before the input, or run an executable with --maple.',
    );
  }
  const found = module ?? findBuiltin(app);
  return found.stages.map((_stage, index) => stageOfModule(found, index));
}

/** `options` are the user's, and override each module's own. */
export async function resolveStages(
  names: ProgramNames,
  options: JobOptions,
  shipment: Shipment,
  describe: Describe,
): Promise<StageSpec[]> {
  const finder = new ProgramFinder(shipment, describe);
  if ('app' in names) {
    const stages = await stagesOfApp(names.app, finder);
    return stages.map((stage) => ({ ...stage, options: layerOptions(stage.options, options) }));
  }
  const isGrouped = (names.juice ?? names.combine) !== undefined;
  if (isGrouped && options.juices === 0) {
    const flag = names.juice === undefined ? '--combine' : '--juice';
    throw new UsageError(`With --juices 0 only maple runs, and ${flag} would not. Leave out one of them.`);
  }
  const maple = await finder.find('maple', names.maple);
  // A module that needs no juice of its own, such as grep, can still be given one.
  if (isGrouped && maple.options.juices === 0) delete maple.options.juices;
  const combine = names.combine === undefined ? undefined : await finder.find('combine', names.combine);
  const juice = names.juice === undefined ? undefined : await finder.find('juice', names.juice);
  // A module's combiner is known to suit its own juice only.
  const ownCombiner = names.juice === names.maple ? maple.combine : undefined;
  return [
    {
      maple: maple.maple,
      combine: combine?.combine ?? ownCombiner,
      juice: juice?.juice,
      options: layerOptions(maple.options, juice?.options ?? {}, options),
    },
  ];
}
