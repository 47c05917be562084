// What every other folder may use.

export * from './background-tasks.ts';
export * from './durable.ts';
export * from './errors.ts';
export * from './file-identity.ts';
export * from './files.ts';
export * from './log.ts';
export * from './machine.ts';
export type * from './module.ts';
export * from './quoting.ts';
export * from './record-file.ts';
export * from './settings.ts';
export * from './threads.ts';
export * from './units.ts';
export * from './waiting.ts';
