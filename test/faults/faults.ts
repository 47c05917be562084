// Each fault, from its start until the operator has done what the docs ask. All stay within the promise for
// seven nodes, so the cluster must also serve while they last.

import { closeSync, globSync, openSync, readFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode } from '../../src/base/index.ts';
import type { ClusterChecker } from './checks.ts';
import type { Host } from './host.ts';
import type { Random, FaultCluster } from './cluster.ts';
import { report } from './reporting.ts';

const MAX_VICTIMS = 3;
const LOST_DATAGRAMS_PERCENT = 30;

function namesOf(hosts: Host[]): string {
  return hosts.map(({ name }) => name).join(', ');
}

export class Faults {
  readonly #cluster: FaultCluster;
  readonly #checker: ClusterChecker;
  readonly #random: Random;

  constructor(cluster: FaultCluster, checker: ClusterChecker, random: Random) {
    this.#cluster = cluster;
    this.#checker = checker;
    this.#random = random;
  }

  async kill(): Promise<void> {
    const victims = await this.#masterAndOthers(this.#cluster.killable);
    report(`SIGKILL: ${namesOf(victims)}`);
    await this.#stop(victims, 'SIGKILL');
    await this.#waitDuringFault(victims);
    await Promise.all(victims.map((host) => host.start()));
  }

  async pause(): Promise<void> {
    const victims = await this.#masterAndOthers(this.#cluster.hosts);
    report(`SIGSTOP: ${namesOf(victims)}`);
    for (const host of victims) host.signal('SIGSTOP');
    await this.#waitDuringFault(victims);
    for (const host of victims) host.signal('SIGCONT');
  }

  async partition(): Promise<void> {
    const minority = await this.#masterAndOthers(this.#cluster.hosts);
    const majority = this.#cluster.hosts.filter((host) => !minority.includes(host));
    const kind = this.#random.pick(['cut off', 'cut off', 'deaf', 'unheard']);
    report(`Partition: ${namesOf(minority)} ${kind}`);
    const dropTraffic = (listeners: Host[], speakers: Host[]) =>
      Promise.all(listeners.map(({ link }) => link.dropFrom(speakers.map((host) => host.link))));
    await Promise.all([
      kind !== 'unheard' && dropTraffic(minority, majority),
      kind !== 'deaf' && dropTraffic(majority, minority),
    ]);
    await this.#waitDuringFault(minority);
    await this.#healNetwork();
  }

  async loseDatagrams(): Promise<void> {
    await this.#cluster.makeMaster(this.#cluster.longRunning[0]);
    report(`Loss of ${LOST_DATAGRAMS_PERCENT}% of UDP`);
    await Promise.all(this.#cluster.hosts.map(({ link }) => link.dropDatagrams(LOST_DATAGRAMS_PERCENT)));
    await this.#waitDuringFault([]);
    await this.#healNetwork();
  }

  async fillDisks(): Promise<void> {
    const victims = await this.#masterAndOthers(this.#cluster.killable);
    report(`Full disk: ${namesOf(victims)}`);
    for (const host of victims) host.expectedExit = /disk is full|no space left/;
    await Promise.all(victims.map((host) => host.fillDisk()));
    await this.#waitDuringFault(victims);
    for (const host of victims) host.freeDisk();
    // A node may be in the middle of stopping.
    await this.#stop(victims, 'SIGKILL');
    for (const host of victims) host.expectedExit = undefined;
    await Promise.all(victims.map((host) => host.start()));
  }

  async rotBlocks(): Promise<void> {
    const victims = this.#random.shuffle(this.#cluster.killable).slice(0, MAX_VICTIMS);
    report(`Flipped bytes in blocks: ${namesOf(victims)}`);
    // In a running node, SQLite's cache would hide damage to small blocks until some later fault.
    await this.#stop([victims[0]], this.#random.pick(['SIGKILL', 'SIGTERM']));
    const random = this.#random.fork();
    const pathsOf = (host: Host, pattern: string) => globSync(join(host.dataFolder, 'blocks', pattern));
    for (const path of pathsOf(victims[0], 'rows.sqlite{,-wal}')) flipBits(path, random, 20);
    for (const path of victims.flatMap((host) => pathsOf(host, 'files/*/*'))) flipBits(path, random, 1);
    await victims[0].start();
    await this.#checker.readKeptFiles(victims[1]);
  }

  async rotMetadata(): Promise<void> {
    const victims = this.#random.shuffle(this.#cluster.killable).slice(0, 2);
    report(`Flipped bytes in the log: ${namesOf(victims)}`);
    const random = this.#random.fork();
    // A crash leaves the latest writes in the WAL, and a clean stop moves them to the main file.
    await Promise.all([this.#stop([victims[0]], 'SIGKILL'), this.#stop([victims[1]], 'SIGTERM')]);
    flipBits(join(victims[0].dataFolder, 'consensus/log.sqlite-wal'), random, 1);
    flipBits(join(victims[1].dataFolder, 'consensus/log.sqlite'), random, 1, 'kept/');
    for (const host of victims) {
      host.expectedExit = /The data folder is damaged/;
      await host.start();
      host.expectedExit = undefined;
      report(`  ${host.name} ${host.isRunning ? 'starts' : 'refuses, and is emptied'}`);
      if (host.isRunning) continue;
      host.wipe();
      await host.start();
    }
  }

  async restartAll(): Promise<void> {
    report('SIGKILL and restart of everything');
    await this.#stop(this.#cluster.hosts, 'SIGKILL');
    const startLater = (host: Host) => sleep(this.#random.below(2000)).then(() => host.start());
    await Promise.all(this.#cluster.hosts.map(startLater));
  }

  /** Picks one to three victims, and makes the first of them master. */
  async #masterAndOthers(candidates: Host[]): Promise<Host[]> {
    const victims = this.#random.shuffle(candidates).slice(0, 1 + this.#random.below(MAX_VICTIMS));
    await this.#cluster.makeMaster(victims[0]);
    await sleep(500 + this.#random.below(1000));
    return victims;
  }

  async #stop(hosts: Host[], signal: 'SIGKILL' | 'SIGTERM'): Promise<void> {
    await Promise.all(hosts.map((host) => host.stop(signal)));
    for (const host of hosts) this.#checker.checkCommitted(host);
  }

  /** Waits for a random time, which may or may not let repairs begin, and until the other hosts have served a write. */
  async #waitDuringFault(victims: Host[]): Promise<void> {
    const survivor = this.#random.pick(this.#cluster.hosts.filter((host) => !victims.includes(host)));
    await Promise.all([sleep(2000 + this.#random.below(8000)), this.#checker.awaitService(survivor)]);
  }

  async #healNetwork(): Promise<void> {
    await Promise.all(this.#cluster.hosts.map(({ link }) => link.heal()));
  }
}

/**
 * Flips bits in place, as a failing disk would. With `marker`, it changes the byte after that text, so that a name
 * stays a valid name.
 */
function flipBits(path: string, random: Random, count: number, marker?: string): void {
  try {
    const bytes = readFileSync(path);
    const file = openSync(path, 'r+');
    const marked = marker ? bytes.lastIndexOf(marker) : -1;
    for (let done = 0; done < count && bytes.length > 0; done++) {
      const at = marked >= 0 ? marked + marker.length : random.below(bytes.length);
      writeSync(file, Buffer.of(bytes[at] ^ (marked >= 0 ? 0x40 : 1 << random.below(8))), 0, 1, at);
    }
    closeSync(file);
  } catch (error) {
    // The load deletes blocks all the time.
    if (errorCode(error) !== 'ENOENT') throw error;
  }
}

// The faults that a round draws from, as methods of `Faults`. Every round also ends with `restartAll`.

export const FAULT_KINDS = [
  'kill',
  'pause',
  'partition',
  'loseDatagrams',
  'fillDisks',
  'rotBlocks',
  'rotMetadata',
];
