// The messages of the protocol, and their form in a datagram: JSON, with each claim as an array.

import { z } from 'zod';
import { isAddress } from '../net/address.ts';
import { MAX_DATAGRAM_PAYLOAD_BYTES } from '../net/datagrams.ts';
import { STATES, type Claim } from './member.ts';

export type Body =
  | { kind: 'heartbeat' }
  /** Asks for an ack. A relay names the member that it asks for, and the ack repeats that. */
  | { kind: 'probe' | 'ack'; askerId?: string }
  /** A `relay` asks its receiver to probe a member. If that member answers, the receiver replies with a `vouch`. */
  | { kind: 'relay' | 'vouch'; targetId: string }
  /** A receiver whose own digest differs answers with its whole list. */
  | { kind: 'digest'; digest: number }
  /**
   * The claims of `news` are broadcasts, which the receiver passes on. Those of a `list` are not, since most members
   * have them.
   */
  | { kind: 'news' | 'list'; claims: readonly Claim[] };

export interface Message {
  cluster: string;
  epoch: number;
  from: Claim;
  /** The receiver as the sender sees it, so that any message shows it what there is to refute. */
  to: Claim;
  body: Body;
}

// With these limits, a datagram has room for one claim however long the message's header is.
const name = z.string().regex(/^[\w.-]{1,64}$/);
const count = z.int().nonnegative();
const claim = z
  .tuple([name, count, z.string().max(260).refine(isAddress), count, z.enum(STATES)])
  .transform(([id, number, address, incarnation, state]) => ({ id, number, address, incarnation, state }));

const message = z.object({
  cluster: name,
  epoch: count,
  from: claim,
  to: claim,
  body: z.discriminatedUnion('kind', [
    z.object({ kind: z.literal('heartbeat') }),
    z.object({ kind: z.enum(['probe', 'ack']), askerId: name.optional() }),
    z.object({ kind: z.enum(['relay', 'vouch']), targetId: name }),
    z.object({ kind: z.literal('digest'), digest: count }),
    z.object({ kind: z.enum(['news', 'list']), claims: z.array(claim) }),
  ]),
});

function toArray({ id, number, address, incarnation, state }: Claim): unknown[] {
  return [id, number, address, incarnation, state];
}

export function encode({ cluster, epoch, from, to, body }: Message): Buffer {
  const flatBody = 'claims' in body ? { ...body, claims: body.claims.map(toArray) } : body;
  return Buffer.from(
    JSON.stringify({ cluster, epoch, from: toArray(from), to: toArray(to), body: flatBody }),
  );
}

export function decode(payload: Buffer): Message | undefined {
  try {
    return message.parse(JSON.parse(payload.toString()));
  } catch {
    return undefined;
  }
}

/** These are upper bounds on the JSON's punctuation, keys and fixed words, without the values. */
const CLAIM_FRAME_BYTES = 20;
const MESSAGE_FRAME_BYTES = 90;

function sizeBytes({ id, number, address, incarnation }: Claim): number {
  return CLAIM_FRAME_BYTES + `${id}${number}${address}${incarnation}`.length;
}

/** Returns as many of the first claims as fit in one datagram with this header, and at least one. */
export function claimsThatFit(
  { cluster, from, to }: Omit<Message, 'body'>,
  claims: readonly Claim[],
): Claim[] {
  let usedBytes = MESSAGE_FRAME_BYTES + cluster.length + sizeBytes(from) + sizeBytes(to);
  const end = claims.findIndex((next) => {
    usedBytes += sizeBytes(next);
    return usedBytes > MAX_DATAGRAM_PAYLOAD_BYTES;
  });
  return claims.slice(0, end === -1 ? undefined : Math.max(1, end));
}
