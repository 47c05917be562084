// The real codec of membership's messages, with a memory: most datagrams are heartbeats that repeat the last one.

import { decode as decodeAfresh, type Message } from '../../../src/membership/messages.ts';

export * from '../../../src/membership/messages.ts';

const MOST_REMEMBERED = 2000;
const decoded = new Map<string, Message | undefined>();

export function decode(payload: Buffer) {
  const text = payload.toString('latin1');
  if (decoded.size === MOST_REMEMBERED) decoded.clear();
  if (!decoded.has(text)) decoded.set(text, decodeAfresh(payload));
  return decoded.get(text);
}
