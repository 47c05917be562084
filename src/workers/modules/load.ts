// Loads a built-in application, or a user's module from the working folder.

import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { runInNewContext } from 'node:vm';
import { applications } from '../../../exe_src/index.ts';
import { errorCode, type Module, type Stage } from '../../base/index.ts';
import { TaskError } from '../task-error.ts';
import type { ModuleSource } from '../task.ts';
import { describeThrown } from './thrown.ts';

type Namespace = Module & { default?: Module };

const EXPORT_NAMES = ['maple', 'mapleBytes', 'mapleFile', 'combine', 'juice', 'stages'];

function adviceFor(error: unknown): string {
  const code = errorCode(error) ?? '';
  if (code.endsWith('MODULE_NOT_FOUND') && String(error).includes("'maplejuice'"))
    return ' That package holds types only: write import type.';
  if (code.endsWith('MODULE_NOT_FOUND')) {
    return ' Imports resolve from the working folder: ship the file, or its whole folder, with --file.';
  }
  if (code === 'ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX') {
    return ' A .ts module may use erasable syntax only: no enum, namespace or parameter property.';
  }
  return '';
}

/** Node knows where an ES module's syntax is wrong, but adds that to the stack only as the error leaves a script. */
function withPlace(error: unknown): unknown {
  try {
    return error instanceof SyntaxError ? runInNewContext('throw error', { error }) : error;
  } catch (placed) {
    return placed;
  }
}

/** Node finds only some of a CommonJS module's exports by name, and all of them under `default`. */
function exportsOf(namespace: Namespace): Module {
  const whole = namespace.default;
  if (!whole || !EXPORT_NAMES.some((name) => name in Object(whole))) return namespace;
  const others = Object.entries(namespace).filter(
    ([name]) => !/^(default|module\.exports)$/.test(name) && !(name in whole),
  );
  // A copy would lose the methods of a class.
  return others.length === 0
    ? whole
    : Object.assign(Object.create(whole) as Module, Object.fromEntries(others));
}

export async function loadModule(source: ModuleSource, workingFolder: () => string): Promise<Module> {
  if (source.kind === 'builtin') return applications.get(source.name) as Module;
  try {
    const url = pathToFileURL(join(workingFolder(), source.name)).href;
    return exportsOf((await import(url)) as Namespace);
  } catch (error) {
    const reason = describeThrown(withPlace(error), workingFolder());
    throw new TaskError('stop', `${source.name} could not be loaded: ${reason}.${adviceFor(error)}`);
  }
}

export function stageOf(module: Module, index: number): Stage {
  return module.stages?.[index] ?? module;
}
