// The graph store: its server, and what its commands share with it.

export { EdgeListReader, parseColumns, type Columns } from './edge-list.ts';
export { describePosition, readLayout } from './layout.ts';
export { BULK_EDGES } from './limits.ts';
export { startGraphServer } from './server.ts';
