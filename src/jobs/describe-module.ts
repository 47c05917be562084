// Loads a user's module on this machine, as a task, to learn what it exports.

import { Pool, type ModuleDescription, type Task } from '../workers/index.ts';
import { runPhase, type LocalResources } from './local.ts';
import type { JobOptions } from './options.ts';
import { retryLimitsOf, type Phase } from './plan.ts';
import type { Scratch } from './scratch.ts';

export interface ModuleLoad {
  /** In the shipped folder. */
  name: string;
  shippedFolder: string;
  options: JobOptions;
}

export async function describeModule(
  { name, shippedFolder, options }: ModuleLoad,
  resources: LocalResources,
): Promise<ModuleDescription> {
  resources.scratch.startPackageScope();
  const task: Task = { kind: 'describe', name, settings: { env: options.env ?? {}, shippedFolder } };
  const tasks = [{ id: 'load', task, sizeBytes: 0 }];
  const phase: Phase = { kind: 'load', stage: 0, tasks, limits: retryLimitsOf(options), isFinal: false };
  const { results } = await runPhase(phase, resources);
  return results[0]?.module as ModuleDescription;
}

export async function describeInOwnPool(
  load: ModuleLoad,
  scratch: Scratch,
  signal: AbortSignal,
): Promise<ModuleDescription> {
  const pool = new Pool(1);
  try {
    return await describeModule(load, { pool, scratch, observer: {}, signal });
  } finally {
    await pool.close();
  }
}
