// A UDP socket whose datagrams are encrypted, come from a holder of the secret, and arrive at most once.

import { randomBytes } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import { isIP, type AddressInfo } from 'node:net';
import { DgramAsPromised, type SocketAsPromised } from 'dgram-as-promised';
import { causeOf, rateLimited, type Log } from '../base/index.ts';
import { formatAddress, parseAddress, portError } from './address.ts';
import {
  DatagramSessions,
  MAX_DATAGRAM_PAYLOAD_BYTES,
  SESSION_BYTES,
  seal,
  unseal,
  type Frame,
  type UnsealFailure,
} from './datagram-sessions.ts';

export { MAX_DATAGRAM_PAYLOAD_BYTES, DatagramSessions, type Frame };

const WARNING_INTERVAL_MS = 60_000;
/** The limit on sends that the kernel has not taken yet. More are dropped, as a full link would drop them. */
const MAX_UNSENT = 4096;

const UNSEAL_FAILURES: Record<UnsealFailure, string> = {
  size: 'it is too short or too long to come from a MapleJuice node',
  version: 'it is from another program, or from a release of MapleJuice with another protocol',
  seal: 'it is damaged, or its sender has a different secret',
};

export interface DatagramOptions {
  host: string;
  /** 0 takes any free port. */
  port: number;
  key: Buffer;
  log: Log;
}

export class DatagramSocket {
  readonly port: number;
  onPayload: (payload: Buffer, source: string) => void = () => {};

  readonly #socket: SocketAsPromised;
  readonly #key: Buffer;
  readonly #resolver: HostResolver;
  readonly #sessions = new DatagramSessions<Buffer>(() => randomBytes(SESSION_BYTES).toString('hex'));
  readonly #unsent = new Set<Promise<unknown>>();
  readonly #warn: Record<UnsealFailure | 'network', (message: string) => void>;
  #closed: Promise<void> | undefined;

  static async bind(options: DatagramOptions): Promise<DatagramSocket> {
    let socket: SocketAsPromised | undefined;
    try {
      const { address, family } = await lookup(options.host);
      socket = DgramAsPromised.createSocket(family === 6 ? 'udp6' : 'udp4');
      return new DatagramSocket(socket, await socket.bind({ address, port: options.port }), options);
    } catch (error) {
      await socket?.close();
      throw portError('UDP', options, error);
    }
  }

  private constructor(socket: SocketAsPromised, bound: AddressInfo, { key, log }: DatagramOptions) {
    const limited = (): ((message: string) => void) =>
      rateLimited((message) => log.warn(message), WARNING_INTERVAL_MS);
    this.port = bound.port;
    this.#socket = socket;
    this.#key = key;
    this.#warn = { size: limited(), version: limited(), seal: limited(), network: limited() };
    this.#resolver = new HostResolver(bound.address, (host, error) => this.#cannotSend(host, error));
    // `recv()` listens only while it is awaited, and would miss a datagram between two calls.
    socket.socket.on('message', (datagram, { address: host, port }) =>
      this.#receive(datagram, formatAddress({ host, port })),
    );
  }

  /** Delivery is not promised: a failure to send is logged, and otherwise counts as loss. */
  send(address: string, payload: Buffer): void {
    if (payload.length > MAX_DATAGRAM_PAYLOAD_BYTES) {
      throw new RangeError(`A datagram holds ${MAX_DATAGRAM_PAYLOAD_BYTES} bytes, not ${payload.length}.`);
    }
    const { host, port } = parseAddress(address);
    this.#resolver.resolve(host, (ip) => {
      const target = formatAddress({ host: ip, port });
      this.#transmit(target, this.#sessions.wrap(target, payload));
    });
  }

  close(): Promise<void> {
    this.#closed ??= Promise.all(this.#unsent).then(() => this.#socket.close());
    return this.#closed;
  }

  #receive(datagram: Buffer, source: string): void {
    if (this.#closed) return;
    const frame = unseal(this.#key, datagram);
    if (typeof frame === 'string') {
      return this.#warn[frame](`Dropped a datagram from ${source}: ${UNSEAL_FAILURES[frame]}.`);
    }
    const action = this.#sessions.receive(source, frame);
    if (action.kind === 'deliver') this.onPayload(action.payload, source);
    else if (action.kind === 'answer') this.#transmit(action.address, action.frame);
  }

  #transmit(target: string, frame: Frame<Buffer>): void {
    if (this.#closed || this.#unsent.size >= MAX_UNSENT) return;
    const sending = this.#sendSealed(target, seal(this.#key, frame))
      .catch((error: unknown) => this.#cannotSend(target, error))
      .finally(() => this.#unsent.delete(sending));
    this.#unsent.add(sending);
  }

  /**
   * It is async so that a bad target rejects and does not throw. A replayed datagram can have a source such as port
   * 0.
   */
  async #sendSealed(target: string, datagram: Buffer): Promise<void> {
    const { host, port } = parseAddress(target);
    await this.#socket.send(datagram, port, host);
  }

  #cannotSend(target: string, error: unknown): void {
    if (!this.#closed) this.#warn.network(`Cannot send a datagram to ${target}: ${causeOf(error)}.`);
  }
}

const REFRESH_MS = 5000;
const MAX_NAMES = 8192;
const MAX_WAITING = 8;

interface CachedName {
  ip?: string;
  refreshAtMs: number;
  waiting: ((ip: string) => void)[];
}

/**
 * Turns hosts into IP addresses for one socket. A lookup can wait behind disk writes in Node's thread pool, so a name that
 * was resolved once is refreshed in the background, and never holds up a datagram again.
 */
class HostResolver {
  readonly #family: number;
  readonly #isIPv6Socket: boolean;
  readonly #onFailure: (host: string, error: unknown) => void;
  readonly #names = new Map<string, CachedName>();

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

  async #refresh(host: string, name: CachedName): Promise<void> {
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
