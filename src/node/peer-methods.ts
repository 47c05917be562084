// What nodes ask of each other to run the cluster.

import * as z from 'zod';
import type { Survivor } from '../client/cluster-methods.ts';
import { defineMethod, defineStream } from '../net/method.ts';
import type { Admission } from './data-folder.ts';

const id = z.string().max(100);
const address = z.string().max(300);

/** Carries Raft's messages from one node to another. */
export const openRaftChannel = defineStream('node.raft-channel', z.object({}));

/** Carries a call that another node received to the master. It is never forwarded a second time. */
export const forward = defineMethod<unknown>()(
  'node.forward',
  z.object({ name: z.string(), json: z.string() }),
);

/** Asks the master to add a node to the roster. A member whose entry is wrong sends it too, with its cluster's id. */
export const admit = defineMethod<Admission>()(
  'node.admit',
  z.object({ id, address, clusterId: id.optional() }),
);

/** Asks the master to remove a node. The leaving node repeats it until the answer is true. */
export const decommission = defineMethod<boolean>()('node.retire', z.object({ id }));

/** Asks the master to make `to`, or a member of its own choice, the master. The answer is the successor's address. */
export const handOver = defineMethod<string>()('node.hand-over', z.object({ to: id.optional() }));

export const describeLog = defineMethod<Survivor & { voters: string[] }>()('node.describe-log', z.object({}));

/** Starts a new epoch from the receiver's Raft log. */
export const adoptLog = defineMethod<null>()('node.adopt-log', z.object({ epoch: z.int().min(2) }));
