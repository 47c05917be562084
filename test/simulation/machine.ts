// A machine: its clocks, its disk, and the node that runs on it.

import { causeOf, type Log } from '../../src/base/index.ts';
import type { Router } from '../../src/net/rpc-server.ts';
import type { LocalMember } from '../../src/node/local-member.ts';
import { startNode, type RunningNode } from '../../src/node/node.ts';
import { countLogLine } from './coverage.ts';
import { Disk } from './disk.ts';
import { SCRATCH_FOLDER } from './executor-checks.ts';
import type { DatagramSocket } from './fakes/datagrams.ts';
import { Process, random, world } from './world.ts';

const PORT = 7400;
const WALL_START_MS = Date.UTC(2030, 0);
const RESTART_MS = 1000;
/** A node may stop, or refuse to start, for this reason and no other. */
const DISK_FULL = /(the|its) disk is full/;

export class Machine {
  readonly host: string;
  readonly address: string;
  readonly threads = random.pick([1, 1, 1, 2, 2, 3]);
  disk = new Disk();
  hasPower = true;
  /** A retired machine is switched off for good. */
  isRetired = false;
  wasAskedToLeave = false;
  clockRate = 1;
  wallOffsetMs = 0;
  process: Process | undefined;
  listener: { process: Process; router: Router; nodeId: string } | undefined;
  socket: DatagramSocket | undefined;
  /** The last member that its node opened, which may have closed. */
  lastMember: LocalMember | undefined;
  #node: RunningNode | undefined;
  #awaitingPower: (() => void)[] = [];

  constructor(host: string) {
    this.host = host;
    this.address = `${host}:${PORT}`;
    world.network.connect(this);
  }

  get monotonicMs() {
    return world.clock.nowMs * this.clockRate;
  }

  get wallMs() {
    return Math.floor(WALL_START_MS + this.wallOffsetMs + this.monotonicMs);
  }

  /** It is undefined unless the node runs as a member. */
  get member() {
    return this.process && this.lastMember?.signal.aborted === false ? this.lastMember : undefined;
  }

  whenPowered(action: () => void) {
    if (this.hasPower) action();
    else this.#awaitingPower.push(action);
  }

  start({ introducer = false } = {}) {
    if (this.process || this.isRetired) return;
    this.hasPower = true;
    for (const action of this.#awaitingPower.splice(0)) action();
    this.lastMember = undefined;
    const process = (this.process = new Process(this));
    const join = introducer ? [] : world.addresses;
    const place = {
      bind: this.host,
      port: PORT,
      httpBind: this.host,
      httpPort: PORT + 1,
      data: '/data',
      tmp: SCRATCH_FOLDER,
    };
    const config = {
      ...place,
      join,
      introducer: introducer || world.hasSharedConfig,
      threads: this.threads,
      memoryBytes: 2 ** 28,
    };
    process.after(1, async () => {
      try {
        this.#node = await startNode({ config, keys: {}, log: this.#log, onNotice() {} });
        await this.#node.ended;
      } catch (error) {
        if (!DISK_FULL.test(causeOf(error))) world.fail('no crash', `${this.host} stopped: ${error.stack}`);
        world.clock.after(RESTART_MS, () => this.start());
      }
      this.kill();
    });
  }

  /** Stops the node as SIGTERM does. */
  stop() {
    this.process?.after(0, () => void this.#node?.stop().catch(() => undefined));
  }

  kill({ losesPower = false } = {}) {
    if (losesPower) this.hasPower = false;
    this.process?.end();
    this.process = this.listener = this.socket = this.#node = undefined;
  }

  readonly #log: Log = {
    info: (message) => this.#write(message),
    warn: (message) => {
      this.#write(message);
      if (message.includes('is not a function')) world.fail('no crash', `${this.host} warned: ${message}`);
    },
    error: (message) => {
      this.#write(message);
      if (!DISK_FULL.test(message)) world.fail('no crash', `${this.host} logged an error: ${message}`);
    },
  };

  #write(message: string) {
    countLogLine(message);
    world.trace(message);
  }
}
