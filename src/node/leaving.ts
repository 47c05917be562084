// A leaving node's side of the handover. It outlasts elections, restarts and lost answers.

import { setTimeout as sleep } from 'node:timers/promises';
import { isRpcError } from '../net/index.ts';
import { findFellows } from './check-in.ts';
import type { MasterCalls } from './master-calls.ts';
import { retire } from './peer-methods.ts';
import type { Seat } from './seat.ts';

const ASK_INTERVAL_MS = 200;
const SEARCH_INTERVAL_MS = 1000;

/** The master stops feeding a node that it has removed, so that node can learn of it only by asking around. */
async function isRemovedByOthersWord(seat: Seat): Promise<boolean> {
  for (const fellow of await findFellows(seat)) {
    const asked = seat.node.rpc.call(fellow, retire, { id: seat.id }, { signal: seat.signal });
    if (await asked.catch(() => false)) return true;
  }
  return false;
}

/** Resolves when the log has removed this node. Rejects if the master refuses, or there is none to begin with. */
export async function handEverythingOver(seat: Seat, master: MasterCalls): Promise<void> {
  for (let isUnderWay = seat.entry?.isLeaving ?? false; ; isUnderWay = true) {
    try {
      if (await master.call(retire, { id: seat.id })) return;
      await sleep(ASK_INTERVAL_MS, undefined, { signal: seat.signal });
    } catch (error) {
      if (!isUnderWay || !isRpcError(error, 'no-master')) throw error;
      if (await isRemovedByOthersWord(seat)) return;
      await sleep(SEARCH_INTERVAL_MS, undefined, { signal: seat.signal });
    }
  }
}
