// Keeps the other sites that are open in a user's browser away from an HTTP port.

import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { hostname } from 'node:os';

/** More names under which a server may be reached, with commas between them. */
export const HTTP_HOSTS_VARIABLE = 'MAPLEJUICE_HTTP_HOSTS';

export const SECURITY_HEADERS = {
  'content-security-policy':
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
  'x-frame-options': 'DENY',
  'cache-control': 'no-store',
} as const;

export function ownHostNames(others: readonly string[]): Set<string> {
  const listed = (process.env[HTTP_HOSTS_VARIABLE] ?? '').split(',');
  return new Set([hostname(), ...others, ...listed].map((name) => name.trim().toLowerCase()));
}

/**
 * A site can point its own name at this machine, and then read our answers as its own (DNS rebinding).
 * It cannot do that with an IP address, or with a name that no public registry sells.
 */
export function isOwnHost(header: string | undefined, names: ReadonlySet<string>): boolean {
  // Every browser sends the header.
  if (header === undefined) return true;
  const name = URL.parse(`http://${header}`)?.hostname.replace(/^\[|\]$|\.$/g, '');
  if (name === undefined) return false;
  return isIP(name) !== 0 || !name.includes('.') || name.endsWith('.localhost') || names.has(name);
}

/** Programs send neither header. Browsers send `Sec-Fetch-Site` to loopback and HTTPS only. */
export function isFromAnotherSite({ origin, host, 'sec-fetch-site': site }: IncomingHttpHeaders): boolean {
  if (site !== undefined) return site !== 'same-origin' && site !== 'none';
  return origin !== undefined && URL.parse(origin)?.host !== host?.toLowerCase();
}
