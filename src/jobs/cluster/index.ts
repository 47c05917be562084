// The contracts of jobs on a cluster: between client and master, and between master and executors.

export * from '../executor/methods.ts';
export * from './keyed.ts';
export * from '../locators.ts';
export * from './methods.ts';
export * from './spec.ts';
