// The block store, and the ways to reach one over the network.

export * from './methods.ts';
