// A bridge with one network namespace for each host, and the rules that drop their packets. The clients
// live beside the bridge and reach every host, so they can hear both sides of a partition.

import { randomBytes } from 'node:crypto';
import { start } from '../support/command.ts';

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

  /** What these send is lost on arrival, so no sender gets an error. */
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
