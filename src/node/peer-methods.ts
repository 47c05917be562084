// What nodes ask of each other to run the cluster.

import * as z from 'zod';
import type { Survivor } from '../client/index.ts';
import { messageSchema } from '../raft/index.ts';
import { defineMethod } from '../net/index.ts';
import type { Admission } from './data-folder.ts';

const id = z.string().max(100);
const address = z.string().max(300);

export const deliver = defineMethod<null>()(
  'node.deliver',
  z.object({ from: id, address, messages: z.array(messageSchema) }),
);

/** A call that another node took and passes to the master. It is never passed on again. */
export const forward = defineMethod<unknown>()(
  'node.forward',
  z.object({ name: z.string(), json: z.string() }),
);

/** For the master. A member sends it too, with its cluster's id, when the log has it wrong. */
export const admit = defineMethod<Admission>()(
  'node.admit',
  z.object({ id, address, clusterId: id.optional() }),
);

/** For the master. The leaving node repeats it until the answer is true. */
export const decommission = defineMethod<boolean>()('node.retire', z.object({ id }));

/** For the master. Without `to`, it chooses. The answer is the address of its successor. */
export const handOver = defineMethod<string>()('node.hand-over', z.object({ to: id.optional() }));

export const describeLog = defineMethod<Survivor & { voters: string[] }>()('node.describe-log', z.object({}));

/** Makes the node's own log the truth of a new epoch. */
export const adoptLog = defineMethod<null>()('node.adopt-log', z.object({ epoch: z.int().min(2) }));
