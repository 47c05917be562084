// Stands in for the UDP socket. It keeps the sessions that refuse repeats, and leaves out the cipher.

import { randomBytes } from 'node:crypto';
import {
  DatagramSessions,
  MAX_DATAGRAM_PAYLOAD_BYTES,
  type Frame,
} from '../../../src/net/datagram-sessions.ts';
import { world } from '../world.ts';

export { MAX_DATAGRAM_PAYLOAD_BYTES };

export class DatagramSocket {
  onPayload: (payload: Buffer, source: string) => void = () => {};
  readonly #process = world.running;
  readonly #sessions = new DatagramSessions<Buffer>(() => randomBytes(4).toString('hex'));

  static async bind() {
    return (world.running.machine.socket = new DatagramSocket());
  }

  send(address: string, payload: Buffer) {
    if (payload.length > MAX_DATAGRAM_PAYLOAD_BYTES) world.fail('no crash', 'A datagram is too long.');
    this.#transmit(address, this.#sessions.wrap(address, payload));
  }

  async close() {
    this.#process.machine.socket = undefined;
  }

  #transmit(address: string, frame: Frame<Buffer>) {
    const from = this.#process.machine;
    const to = world.network.at(address);
    world.network.send(from, to, () => {
      const { socket } = to;
      if (socket) socket.#process.enter(() => socket.#receive(from.address, frame));
    });
  }

  #receive(source: string, frame: Frame<Buffer>) {
    const verdict = this.#sessions.receive(source, frame);
    if (verdict.kind === 'deliver') this.onPayload(verdict.payload, source);
    else if (verdict.kind === 'answer') this.#transmit(verdict.address, verdict.frame);
  }
}
