// The two tokens of a cluster's HTTP ports. They follow from the secret, and tell nothing about it.

import { createHash, createHmac, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import type { ClusterKeys } from './secret.ts';

const TOKEN_DIGITS = 40;
const ACCESSES = ['read', 'write'] as const;

/** `read` also cancels jobs. `write` does all that, and changes files. */
export type Access = (typeof ACCESSES)[number];

export type HttpTokens = Record<Access, string>;

export function httpTokens({ tls }: Pick<ClusterKeys, 'tls'>): HttpTokens {
  const derive = (access: Access): string =>
    createHmac('sha256', tls).update(`http ${access} token`).digest('hex').slice(0, TOKEN_DIGITS);
  return { read: derive('read'), write: derive('write') };
}

export function isSameToken(one: string, other: string): boolean {
  const digest = (token: string): Buffer => createHash('sha256').update(token).digest();
  return timingSafeEqual(digest(one), digest(other));
}

/** What the token in `Authorization: Bearer`, or else in `?delegation=`, allows. */
export function accessOf(
  tokens: HttpTokens,
  { headers, url = '' }: Pick<IncomingMessage, 'headers' | 'url'>,
): Access | undefined {
  const token =
    /^Bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1] ??
    new URLSearchParams(/\?.*/s.exec(url)?.[0]).get('delegation');
  return token ? ACCESSES.find((access) => isSameToken(token, tokens[access])) : undefined;
}
