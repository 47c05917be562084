// A mapper that waits for each line instead of computing, as one that calls a slow service does.

import { setTimeout as sleep } from 'node:timers/promises';

export async function maple(line, emit, context) {
  await sleep(Number(context.env.WAIT_MS));
  emit(line, 1);
}
