// A node: its configuration, its log, and the wiring of all its parts.

export { readNodeConfig, type NodeConfig } from './config.ts';
export { prepareNodeFolder } from './data-folder.ts';
export { openLog, type NodeLog } from './node-log.ts';
export { startNode, type RunningNode } from './node.ts';
