// Loads a built-in application, or a user's module from the working folder.

import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { inspect } from 'node:util';
import { runInNewContext } from 'node:vm';
import { applications } from '../../../exe_src/index.ts';
import { errorCode, type Module, type Stage } from '../../base/index.ts';
import { TaskError, type ModuleSource } from '../task.ts';

type Namespace = Module & { default?: Module };

const MAX_REASON_CHARACTERS = 2000;

const EXPORT_NAMES = [
  'maple',
  'mapleBytes',
  'mapleFile',
  'mapleRow',
  'mapleRows',
  'combine',
  'juice',
  'juiceBytes',
  'stages',
];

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

/** Node adds the location of a syntax error in an ES module to the stack only when the error leaves a script. */
function withSourceLocation(error: unknown): unknown {
  try {
    return error instanceof SyntaxError ? runInNewContext('throw error', { error }) : error;
  } catch (located) {
    return located;
  }
}

/** Node finds only some of a CommonJS module's exports by name, and all of them under `default`. */
function exportsOf(namespace: Namespace): Module {
  const whole = namespace.default;
  if (!whole || !EXPORT_NAMES.some((name) => name in Object(whole))) return namespace;
  const others = Object.entries(namespace).filter(
    ([name]) => !/^(default|module\.exports)$/.test(name) && !(name in whole),
  );
  // The other exports go on an object that inherits from the default, because a copy would lose a class's methods.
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
    const reason = describeThrown(withSourceLocation(error), workingFolder());
    throw new TaskError('stop', `${source.name} could not be loaded: ${reason}.${adviceFor(error)}`);
  }
}

export function stageOf(module: Module, index: number): Stage {
  return module.stages?.[index] ?? module;
}

/** Puts what a module threw into one sentence, with the file and line in the module's own code. */
export function describeThrown(thrown: unknown, workingFolder: string): string {
  if (!(thrown instanceof Error))
    return inspect(thrown, { breakLength: Infinity }).slice(0, MAX_REASON_CHARACTERS);
  const prefixes = [`${pathToFileURL(workingFolder).href}/`, `${workingFolder}/`];
  const relative = (text: string): string =>
    prefixes.reduce((rest, prefix) => rest.replaceAll(prefix, ''), text);
  const frame = String(thrown.stack)
    .split('\n')
    .find((line) => /:\d+\)?$/.test(line) && prefixes.some((prefix) => line.includes(prefix)));
  const location = frame && /([^\s(]+:\d+)\)?$/.exec(relative(frame))?.[1];
  const name = thrown.name === 'Error' ? '' : `${thrown.name}: `;
  const message = relative(thrown.message).split('\nRequire stack:')[0] ?? '';
  return `${name}${message.slice(0, MAX_REASON_CHARACTERS).replace(/\.$/, '')}${location ? ` (at ${location})` : ''}`;
}
