// Gets one answer from a shard. It asks one replica, and another as soon as that fails or is late.

import { causeOf } from '../../base/index.ts';
import { HttpError } from '../../net/index.ts';
import { describeShard, type Replica, type Roster, type ShardName } from './roster.ts';

/** Far longer than an answer takes, yet a query that waits so long in both its steps ends within half a second. */
export const HEDGE_AFTER_MS = 150;

function unavailable(name: ShardName, cause?: unknown): HttpError {
  const remedy = `Start a server with GCARole=${name.role} and GCAShardID=${name.shard}.`;
  const detail = cause === undefined ? '' : ` ${causeOf(cause)}`;
  return new HttpError(503, `No replica of ${describeShard(name)} answers. ${remedy}${detail}`);
}

/**
 * The first answer wins. `call` must limit its own time, as the others are left to end by themselves: aborting one
 * closes its connection, and under overload the new handshakes would make every call later still.
 */
export function askShard<Answer>(
  roster: Roster,
  name: ShardName,
  hedgeAfterMs: number,
  call: (replica: Replica) => Promise<Answer>,
): Promise<Answer> {
  const tried = new Set<Replica>();
  const pending = new Set<Replica>();
  let timer: NodeJS.Timeout | undefined;
  let isAnswered = false;
  return new Promise((resolve, reject) => {
    const attempt = async (replica: Replica): Promise<void> => {
      pending.add(replica);
      replica.callsInFlight++;
      try {
        resolve(await call(replica));
        isAnswered = true;
        clearTimeout(timer);
      } catch (error) {
        pending.delete(replica);
        replica.hasFaltered = true;
        if (!isAnswered) askNext(error);
      } finally {
        replica.callsInFlight--;
      }
    };
    const askNext = (cause?: unknown): void => {
      clearTimeout(timer);
      const replica = roster.choose(name, tried);
      if (replica === undefined && pending.size === 0) return reject(unavailable(name, cause));
      // With none left to ask now, one may yet register.
      timer = setTimeout(() => {
        for (const late of pending) late.hasFaltered = true;
        askNext();
      }, hedgeAfterMs);
      if (replica === undefined) return;
      tried.add(replica);
      void attempt(replica);
    };
    askNext();
  });
}
