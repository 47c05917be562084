// Addresses, and the error for one that cannot be listened on. They are written `host:port`, with an IPv6 host in
// brackets.

import { UnavailableError, UsageError, causeOf, errorCode, quote } from '../base/index.ts';

export const DEFAULT_PORT = 7400;
export const MAX_PORT = 65_535;
export const LOOPBACK = '127.0.0.1';

export interface HostAndPort {
  host: string;
  port: number;
}

function readAddress(text: string): HostAndPort | undefined {
  const [, ipv6, name, digits] = /^(?:\[([\da-f:.]+)\]|([\w.-]{1,253}))(?::(\d+))?$/i.exec(text) ?? [];
  const host = ipv6 ?? name;
  const port = Number(digits ?? DEFAULT_PORT);
  // The resolver would take a bare port for a numeric IPv4 address.
  if (host === undefined || /^\d+$/.test(host) || port < 1 || port > MAX_PORT) return undefined;
  return { host: host.toLowerCase(), port };
}

export function isAddress(text: string): boolean {
  return readAddress(text) !== undefined;
}

/** A host alone means the default port. */
export function parseAddress(text: string): HostAndPort {
  const address = readAddress(text);
  if (address) return address;
  throw new UsageError(`${quote(text)} is no address. Write HOST:PORT, such as 10.0.0.5:${DEFAULT_PORT}.`);
}

export function formatAddress({ host, port }: HostAndPort): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

export function isLoopback(host: string): boolean {
  return /^(127\.[\d.]+|::1|localhost)$/.test(host);
}

export function normalizeAddress(text: string): string {
  return formatAddress(parseAddress(text));
}

/** Reads one address or more, with commas between them. The result has each once, in its normal spelling. */
export function normalizeAddresses(text: string): string[] {
  const entries = text
    .split(',')
    .map((entry) => entry.trim())
    .filter((entry) => entry !== '');
  return [...new Set((entries.length > 0 ? entries : [text]).map(normalizeAddress))];
}

/** The names of the flags that choose the port and the address, for the error's advice. */
export interface PortOptions {
  port: string;
  bind: string;
}

export function portError(
  protocol: 'TCP' | 'UDP',
  where: HostAndPort,
  error: unknown,
  { port, bind }: PortOptions = { port: '--port', bind: '--bind' },
): UsageError {
  const isPortAtFault = ['EADDRINUSE', 'EACCES'].includes(errorCode(error) ?? '');
  const remedy = isPortAtFault ? `another port with ${port}` : `an address of this machine with ${bind}`;
  const message = `Cannot listen on ${protocol} ${formatAddress(where)}: ${causeOf(error)}. Choose ${remedy}.`;
  // A port may be freed, and an address or a name may appear, but a missing permission stays missing.
  return errorCode(error) === 'EACCES' ? new UsageError(message) : new UnavailableError(message);
}
