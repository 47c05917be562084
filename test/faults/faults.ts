// Each fault, from its start until the operator has done what the docs ask. All stay within the promise for
// seven nodes, so the cluster must also serve while they last.

import { closeSync, globSync, openSync, readFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode } from '../../src/base/index.ts';
import type { Inspector } from './checks.ts';
import type { Host } from './host.ts';
import type { Dice, Site } from './cluster.ts';
import { say } from './reporting.ts';

const MOST_VICTIMS = 3;
const LOST_DATAGRAMS_PERCENT = 30;

function namesOf(hosts: Host[]): string {
  return hosts.map(({ name }) => name).join(', ');
}

export class Faults {
  readonly #site: Site;
  readonly #inspector: Inspector;
  readonly #dice: Dice;

  constructor(site: Site, inspector: Inspector, dice: Dice) {
    this.#site = site;
    this.#inspector = inspector;
    this.#dice = dice;
  }

  async kill(): Promise<void> {
    const victims = await this.#masterAndOthers(this.#site.mortals);
    say(`SIGKILL: ${namesOf(victims)}`);
    await this.#stop(victims, 'SIGKILL');
    await this.#endure(victims);
    await Promise.all(victims.map((host) => host.start()));
  }

  async pause(): Promise<void> {
    const victims = await this.#masterAndOthers(this.#site.hosts);
    say(`SIGSTOP: ${namesOf(victims)}`);
    for (const host of victims) host.signal('SIGSTOP');
    await this.#endure(victims);
    for (const host of victims) host.signal('SIGCONT');
  }

  async partition(): Promise<void> {
    const minority = await this.#masterAndOthers(this.#site.hosts);
    const majority = this.#site.hosts.filter((host) => !minority.includes(host));
    const kind = this.#dice.pick(['cut off', 'cut off', 'deaf', 'unheard']);
    say(`Partition: ${namesOf(minority)} ${kind}`);
    const deafen = (listeners: Host[], speakers: Host[]) =>
      Promise.all(listeners.map(({ link }) => link.dropFrom(speakers.map((host) => host.link))));
    await Promise.all([
      kind !== 'unheard' && deafen(minority, majority),
      kind !== 'deaf' && deafen(majority, minority),
    ]);
    await this.#endure(minority);
    await this.#healNetwork();
  }

  async loseDatagrams(): Promise<void> {
    await this.#site.crown(this.#site.veterans[0]);
    say(`Loss of ${LOST_DATAGRAMS_PERCENT}% of UDP`);
    await Promise.all(this.#site.hosts.map(({ link }) => link.dropDatagrams(LOST_DATAGRAMS_PERCENT)));
    await this.#endure([]);
    await this.#healNetwork();
  }

  async fillDisks(): Promise<void> {
    const victims = await this.#masterAndOthers(this.#site.mortals);
    say(`Full disk: ${namesOf(victims)}`);
    for (const host of victims) host.excuse = /disk is full|no space left/;
    await Promise.all(victims.map((host) => host.fillDisk()));
    await this.#endure(victims);
    for (const host of victims) host.freeDisk();
    // A node may be in the middle of stopping.
    await this.#stop(victims, 'SIGKILL');
    for (const host of victims) host.excuse = undefined;
    await Promise.all(victims.map((host) => host.start()));
  }

  async rotBlocks(): Promise<void> {
    const victims = this.#dice.shuffle(this.#site.mortals).slice(0, MOST_VICTIMS);
    say(`Flipped bytes in blocks: ${namesOf(victims)}`);
    // In a running node, SQLite's cache would hide damage to small blocks until some later fault.
    await this.#stop([victims[0]], this.#dice.pick(['SIGKILL', 'SIGTERM']));
    const dice = this.#dice.fork();
    const pathsOf = (host: Host, pattern: string) => globSync(join(host.dataFolder, 'blocks', pattern));
    for (const path of pathsOf(victims[0], 'rows.sqlite{,-wal}')) flipBits(path, dice, 20);
    for (const path of victims.flatMap((host) => pathsOf(host, 'files/*/*'))) flipBits(path, dice, 1);
    await victims[0].start();
    await this.#inspector.readKeptFiles(victims[1]);
  }

  async rotMetadata(): Promise<void> {
    const victims = this.#dice.shuffle(this.#site.mortals).slice(0, 2);
    say(`Flipped bytes in the log: ${namesOf(victims)}`);
    const dice = this.#dice.fork();
    // A crash leaves the latest writes in the WAL, and a clean stop moves them to the main file.
    await Promise.all([this.#stop([victims[0]], 'SIGKILL'), this.#stop([victims[1]], 'SIGTERM')]);
    flipBits(join(victims[0].dataFolder, 'consensus/log.sqlite-wal'), dice, 1);
    flipBits(join(victims[1].dataFolder, 'consensus/log.sqlite'), dice, 1, 'kept/');
    for (const host of victims) {
      host.excuse = /The data folder is damaged/;
      await host.start();
      host.excuse = undefined;
      say(`  ${host.name} ${host.isRunning ? 'starts' : 'refuses, and is emptied'}`);
      if (host.isRunning) continue;
      host.wipe();
      await host.start();
    }
  }

  async restartAll(): Promise<void> {
    say('SIGKILL and restart of everything');
    await this.#stop(this.#site.hosts, 'SIGKILL');
    const startLater = (host: Host) => sleep(this.#dice.below(2000)).then(() => host.start());
    await Promise.all(this.#site.hosts.map(startLater));
  }

  /** The master comes first. */
  async #masterAndOthers(candidates: Host[]): Promise<Host[]> {
    const victims = this.#dice.shuffle(candidates).slice(0, 1 + this.#dice.below(MOST_VICTIMS));
    await this.#site.crown(victims[0]);
    await sleep(500 + this.#dice.below(1000));
    return victims;
  }

  async #stop(hosts: Host[], signal: 'SIGKILL' | 'SIGTERM'): Promise<void> {
    await Promise.all(hosts.map((host) => host.stop(signal)));
    for (const host of hosts) this.#inspector.checkCommitted(host);
  }

  /** For a time that may or may not let repairs begin, and until the others have served a write. */
  async #endure(victims: Host[]): Promise<void> {
    const witness = this.#dice.pick(this.#site.hosts.filter((host) => !victims.includes(host)));
    await Promise.all([sleep(2000 + this.#dice.below(8000)), this.#inspector.awaitService(witness)]);
  }

  async #healNetwork(): Promise<void> {
    await Promise.all(this.#site.hosts.map(({ link }) => link.heal()));
  }
}

/** In place, as a disk would. With `marker`, it takes the byte after that text, which leaves a name a name. */
function flipBits(path: string, dice: Dice, count: number, marker?: string): void {
  try {
    const bytes = readFileSync(path);
    const file = openSync(path, 'r+');
    const marked = marker ? bytes.lastIndexOf(marker) : -1;
    for (let done = 0; done < count && bytes.length > 0; done++) {
      const at = marked >= 0 ? marked + marker.length : dice.below(bytes.length);
      writeSync(file, Buffer.of(bytes[at] ^ (marked >= 0 ? 0x40 : 1 << dice.below(8))), 0, 1, at);
    }
    closeSync(file);
  } catch (error) {
    // The load deletes blocks all the time.
    if (errorCode(error) !== 'ENOENT') throw error;
  }
}

// The faults that a round draws from, as methods of `Faults`. Every round also ends with `restartAll`.

export const KINDS = ['kill', 'pause', 'partition', 'loseDatagrams', 'fillDisks', 'rotBlocks', 'rotMetadata'];
