// One machine of the fault round: a network namespace, a small disk of its own, and a node on it.
//
// A bridge joins the namespaces, and nftables rules drop their packets. The clients live beside the bridge and reach
// every host, so they can hear both sides of a partition.

import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { appendFileSync, mkdirSync, readFileSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { MIB, isDiskFull } from '../../src/base/index.ts';
import { MAPLEJUICE, start, type Outcome, type Running } from '../support/command.ts';
import { fail } from './reporting.ts';

const SUBNET = '10.77.0';
const PREFIX = `mj${randomBytes(3).toString('hex')}`;

export async function system(words: string[], input?: string): Promise<void> {
  const { status, stderr } = await start(words, { input }).outcome;
  if (status !== 0) throw new Error(`${words.join(' ')} failed: ${stderr}`);
}

function ip(lines: string[], enter: string[] = []): Promise<void> {
  return system([...enter, 'ip', '-batch', '-'], `${lines.join('\n')}\n`);
}

export function makeBridge(): Promise<void> {
  return ip([
    'link set lo up',
    `link add ${PREFIX} type bridge`,
    `address add ${SUBNET}.254/24 dev ${PREFIX}`,
    `link set ${PREFIX} up`,
  ]);
}

export class Link {
  readonly ip: string;
  /** The words that run a program on the host. */
  readonly enter: string[];
  readonly #name: string;

  constructor(number: number) {
    this.ip = `${SUBNET}.${number}`;
    this.#name = `${PREFIX}-${number}`;
    this.enter = ['nsenter', `--net=/run/netns/${this.#name}`];
  }

  async connect(): Promise<void> {
    const name = this.#name;
    await ip([
      `netns add ${name}`,
      `link add ${name} type veth peer name eth0 netns ${name}`,
      `link set ${name} master ${PREFIX} up`,
    ]);
    await ip(['link set lo up', `address add ${this.ip}/24 dev eth0`, 'link set eth0 up'], this.enter);
  }

  /** Packets from these hosts are dropped on arrival, so no sender gets an error. */
  dropFrom(others: Link[]): Promise<void> {
    return this.#filter(`ip saddr { ${others.map((other) => other.ip).join(', ')} } drop`);
  }

  dropDatagrams(percent: number): Promise<void> {
    return this.#filter(`meta l4proto udp numgen random mod 100 < ${percent} drop`);
  }

  heal(): Promise<void> {
    return this.#filter('');
  }

  #filter(rule: string): Promise<void> {
    const chain = `chain input {\n type filter hook input priority 0\n ${rule}\n}`;
    const script = `add table ip faults\nflush table ip faults\ntable ip faults {\n${chain}\n}\n`;
    return system([...this.enter, 'nft', '--file', '-'], script);
  }
}

const PORT = 7400;
const DISK_SIZE = '256M';

export class Host {
  readonly name: string;
  readonly link: Link;
  readonly address: string;
  readonly disk: string;
  readonly dataFolder: string;
  /** While this is set, the node may end by itself, with a message that matches. */
  expectedExit: RegExp | undefined;
  #current: Running | undefined;
  #logPath = '';
  #arguments: string[] = [];

  constructor(number: number, folder: string) {
    this.name = `host${number}`;
    this.link = new Link(number);
    this.address = `${this.link.ip}:${PORT}`;
    this.disk = join(folder, this.name);
    this.dataFolder = join(this.disk, 'data');
  }

  get isRunning(): boolean {
    const child = this.#current?.child;
    return child?.exitCode === null && child.signalCode === null;
  }

  get pid(): number {
    return this.#current.child.pid;
  }

  get usedBytes(): number {
    const { blocks, bfree, frsize } = statfsSync(this.disk);
    return (blocks - bfree) * frsize;
  }

  /** Everything that the host's nodes have logged. It is kept outside the host's disk, which faults fill and wipe. */
  get log(): string {
    return readFileSync(this.#logPath, 'utf8');
  }

  /** Every host has the same settings, as docs/cluster.md advises. */
  async install(all: Host[], logFolder: string): Promise<void> {
    this.#logPath = join(logFolder, `${this.name}.log`);
    writeFileSync(this.#logPath, '');
    mkdirSync(this.disk);
    await system(['mount', '-t', 'tmpfs', '-o', `size=${DISK_SIZE}`, this.name, this.disk]);
    await this.link.connect();
    this.#arguments = [
      ...['node', '--supervised', '--json', '--log2screen', '--introducer', '--threads', '1'],
      ...['--bind', '0.0.0.0', '--data', this.dataFolder],
      ...all.flatMap(({ address }) => ['--join', address]),
    ];
  }

  /** Resolves when the node listens, or has refused to start. */
  async start(): Promise<void> {
    // The node runs in a session of its own, as a service does.
    const current = start([...this.link.enter, ...MAPLEJUICE, ...this.#arguments], {
      input: null,
      detached: true,
    });
    this.#current = current;
    current.child.stderr.on('data', (text) => appendFileSync(this.#logPath, text));
    const exited = current.outcome.then((outcome) => this.#checkExit(current, outcome));
    await Promise.race([once(current.child.stdout, 'data'), exited]);
  }

  async stop(signal: 'SIGKILL' | 'SIGTERM'): Promise<void> {
    const { child, outcome } = this.#current;
    child.kill(signal);
    await outcome;
  }

  signal(signal: 'SIGSTOP' | 'SIGCONT'): void {
    process.kill(this.pid, signal);
  }

  wipe(): void {
    rmSync(this.dataFolder, { recursive: true });
  }

  /** Takes every free byte, the reserve too, as another program might. It may be repeated. */
  async fillDisk(): Promise<void> {
    function* zeros() {
      for (const piece = Buffer.alloc(MIB); ;) yield piece;
    }
    await writeFile(join(this.disk, 'ballast'), zeros(), { flag: 'a' }).catch((error) => {
      if (!isDiskFull(error)) throw error;
    });
  }

  freeDisk(): void {
    rmSync(join(this.disk, 'ballast'));
  }

  #checkExit({ child }: Running, { status, signal, stderr }: Outcome): void {
    const lastLine = stderr.trimEnd().split('\n').at(-1);
    const wasSignalled = child.killed && (signal === 'SIGKILL' || status === 0);
    if (!wasSignalled && !this.expectedExit?.test(lastLine))
      fail(`${this.name} ended by itself, with ${status ?? signal}: ${lastLine}`);
  }
}
