// The built-in applications, as the planner sees them.

import { SEARCH_INDEX, applications } from '../../../exe_src/index.ts';
import type { ModuleDescription } from '../task.ts';
import { describeModule } from './describe.ts';

export const builtinNames: string[] = [...applications.keys()].filter((name) => name !== SEARCH_INDEX);

export function describeBuiltin(name: string): ModuleDescription | undefined {
  const module = applications.get(name);
  return module && describeModule(module, name);
}
