// Turns hosts into IP addresses for one socket. A lookup shares its threads with disk writes, so a name
// that was resolved once never holds up a datagram again: it is refreshed on the side.

import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';

const REFRESH_MS = 5000;
const MAX_NAMES = 8192;
const MAX_WAITING = 8;

interface Name {
  ip?: string;
  refreshAtMs: number;
  waiting: ((ip: string) => void)[];
}

export class DatagramHosts {
  readonly #family: number;
  readonly #isIPv6Socket: boolean;
  readonly #onFailure: (host: string, error: unknown) => void;
  readonly #names = new Map<string, Name>();

  constructor(boundIp: string, onFailure: (host: string, error: unknown) => void) {
    // Only the IPv6 wildcard reaches both families.
    this.#family = boundIp === '::' ? 0 : isIP(boundIp);
    this.#isIPv6Socket = isIP(boundIp) === 6;
    this.#onFailure = onFailure;
  }

  /** Calls `use` at once if it can, later if the name is new, and never if it does not resolve. */
  resolve(host: string, use: (ip: string) => void): void {
    if (isIP(host)) return use(this.#forSocket(host));
    if (this.#names.size >= MAX_NAMES) this.#names.clear();
    const name = this.#names.get(host) ?? { refreshAtMs: 0, waiting: [] };
    this.#names.set(host, name);
    if (performance.now() >= name.refreshAtMs) void this.#refresh(host, name);
    if (name.ip !== undefined) use(name.ip);
    else name.waiting = [...name.waiting, use].slice(-MAX_WAITING);
  }

  async #refresh(host: string, name: Name): Promise<void> {
    name.refreshAtMs = Infinity;
    try {
      const { address } = await lookup(host, { family: this.#family, order: 'ipv4first' });
      name.ip = this.#forSocket(address);
      for (const use of name.waiting.splice(0)) use(name.ip);
    } catch (error) {
      this.#onFailure(host, error);
    }
    name.refreshAtMs = performance.now() + REFRESH_MS;
  }

  #forSocket(ip: string): string {
    return this.#isIPv6Socket && isIP(ip) === 4 ? `::ffff:${ip}` : ip;
  }
}
