// The checks that look at the whole cluster, through its methods, its nodes' logs and their disks, and the check that
// memory, open files and disk use stay flat.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { cpSync, globSync, readFileSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { median } from '../../bench/measure.ts';
import { KIB, MIB } from '../../src/base/index.ts';
import { LogDatabase } from '../../src/raft/database.ts';
import { runFsck } from '../../src/sdfs/batches.ts';
import { listBlocks } from '../../src/sdfs/blocks/methods.ts';
import * as sdfs from '../../src/sdfs/methods.ts';
import { FOLDER, type FaultCluster } from './cluster.ts';
import { contentOf, getLabel, putBytes } from './contents.ts';
import type { Host } from './host.ts';
import { eventually, fail, report } from './reporting.ts';

/** Files of these sizes are written once, at the start. The last has two blocks. */
const KEPT_SIZES = [...Array(9).fill(5 * KIB), ...Array(4).fill(400 * KIB), 17 * MIB];
const KEPT = KEPT_SIZES.map((size, index) => ({ name: `kept/${index}`, label: `kept${index}:${size}` }));
/** The trash is kept briefly, so that old versions expire among the faults and disk use levels off within a round. */
const TRASH_KEEP_MS = 20_000;
const ELECTION = /This node was elected master for term (\d+)\./g;

export class ClusterChecker {
  readonly masterOfTerm = new Map<string, string>();
  /** The checksum of each entry that some node has called committed. */
  readonly committed = new Map<number, number>();
  readonly #cluster: FaultCluster;
  #keptFiles: sdfs.FileInfo[] | undefined;

  constructor(cluster: FaultCluster) {
    this.#cluster = cluster;
  }

  async shortenRetention(): Promise<void> {
    const request = { requestId: randomUUID(), retention: { keepMs: TRASH_KEEP_MS } };
    await eventually('the trash is set', () =>
      this.#cluster.call(this.#cluster.hosts[0], sdfs.setRetention, request),
    );
  }

  async storeKeptFiles(): Promise<void> {
    const { hosts } = this.#cluster;
    const store = ({ name, label }, index: number) =>
      eventually(`${name} is stored`, () =>
        this.#cluster.withConnection(hosts[index % hosts.length], (connection) =>
          putBytes(connection, name, contentOf(label)),
        ),
      );
    await Promise.all(KEPT.map(store));
    this.#keptFiles = await eventually('the files are listed', () => this.#list(hosts[0], false));
  }

  async readKeptFiles(host: Host): Promise<void> {
    await eventually('the first files can be read', () =>
      this.#cluster.withConnection(host, async (connection) => {
        for (const { name, label } of KEPT)
          if ((await getLabel(connection, name)) !== label) fail(`${name} has another file's bytes.`);
      }),
    );
  }

  /** A node that is behind may lack files, but none may ever show one that was not written. */
  async compareNamespaces(): Promise<void> {
    const known = new Set(this.#keptFiles.map((file) => JSON.stringify(file)));
    for (const host of this.#cluster.hosts) {
      await eventually(`${host.name} lists the first files`, async () => {
        const files = await this.#list(host, true);
        const unknown = files.find((file) => !known.has(JSON.stringify(file)));
        if (unknown) fail(`${host.name} lists a file that nobody wrote: ${JSON.stringify(unknown)}`);
        assert.equal(files.length, known.size);
      });
    }
  }

  awaitService(host: Host): Promise<void> {
    const put = (connection) => putBytes(connection, 'probe', contentOf('probe:1'));
    return eventually(`a put through ${host.name} succeeds`, () => this.#cluster.withConnection(host, put));
  }

  /** Waits until `fsck`, which reads every replica, finds nothing wrong. */
  awaitRepair(): Promise<void> {
    return eventually('every block has four sound replicas', async () => {
      const fsckReport = await runFsck((from) =>
        this.#cluster.call(this.#cluster.hosts[0], sdfs.fsckPage, { from }),
      );
      assert.deepEqual([fsckReport.damagedFiles, fsckReport.silentAddresses], [[], []]);
    });
  }

  /** Call it when the load has stopped and deleted its files. Their old versions must then expire by themselves. */
  awaitGarbageCollection(): Promise<void> {
    const { hosts } = this.#cluster;
    return eventually('the garbage is gone', async () => {
      const { fileCount } = await this.#cluster.call(hosts[0], sdfs.trashTotal, { name: '' });
      assert.equal(fileCount, 0, `The trash still has ${fileCount} old versions.`);
      const { files } = await this.#cluster.call(hosts[0], sdfs.lookupFolder, { folder: '' });
      const expected = new Map(hosts.map(({ address }) => [address, []]));
      for (const { id, holders } of files.flatMap(({ blocks }) => blocks)) {
        assert.equal(holders.length, sdfs.DEFAULT_REPLICAS, `Block ${id} has ${holders.length} replicas.`);
        for (const { address } of holders) expected.get(address).push(id);
      }
      for (const host of hosts) {
        const { ids } = await this.#cluster.call(host, listBlocks, {});
        assert.deepEqual(ids.sort(), expected.get(host.address).sort());
        assert.deepEqual(globSync(['tmp/maplejuice-*', 'blocks/drafts/*'], { cwd: host.dataFolder }), []);
      }
    });
  }

  checkElections(): void {
    for (const host of this.#cluster.hosts) {
      for (const [, term] of host.log.matchAll(ELECTION)) {
        const other = this.masterOfTerm.get(term) ?? host.name;
        if (other !== host.name) fail(`Term ${term} had two masters, ${other} and ${host.name}.`);
        this.masterOfTerm.set(term, host.name);
      }
    }
  }

  /**
   * Compares a stopped node's committed entries with all seen so far. It reads a copy, because opening a Raft log
   * cleans up after a crash.
   */
  checkCommitted(host: Host): void {
    const copy = join(FOLDER, 'log-copy');
    cpSync(join(host.dataFolder, 'consensus'), copy, { recursive: true });
    const database = new LogDatabase(join(copy, 'log.sqlite'));
    const { state, snapshot, entries } = database.load();
    database.close();
    rmSync(copy, { recursive: true });
    for (const [offset, entry] of entries.entries()) {
      const index = (snapshot?.index ?? 0) + 1 + offset;
      if (index > state.commitIndex) break;
      const checksum = crc32(JSON.stringify(entry, Object.keys(entry).sort()));
      if ((this.committed.get(index) ?? checksum) !== checksum)
        fail(`Entry ${index} was committed, and ${host.name} has another: ${JSON.stringify(entry)}`);
      this.committed.set(index, checksum);
    }
  }

  async #list(host: Host, stale: boolean): Promise<sdfs.FileInfo[]> {
    const { files } = await this.#cluster.call(host, sdfs.listFiles, { name: 'kept', isPrefix: true, stale });
    return files.map(({ addresses: _, fewestReplicas: __, ...file }) => file);
  }
}

/** A shorter round is all warm-up: heaps, caches and the log are still growing to their sizes. */
const MIN_CHECKED_MINUTES = 20;
const PERIODS = 5;
const ALLOWED_GROWTH = 1.1;

interface Gauge {
  name: string;
  read: () => number;
  /** The value may rise by this much beyond `ALLOWED_GROWTH`, because it rises and falls in normal work. */
  tolerance: number;
  samples: { atMs: number; value: number }[];
}

function residentMib({ pid }: Host): number {
  return (Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))[1]) * KIB) / MIB;
}

export class ResourceMonitor {
  readonly #gauges: Gauge[];
  readonly #startMs = performance.now();

  constructor({ hosts, longRunning }: FaultCluster) {
    const gauge = (name, tolerance, read): Gauge => ({ name, tolerance, read, samples: [] });
    this.#gauges = [
      ...longRunning.map((host) => gauge(`memory of ${host.name}, MiB`, 10, () => residentMib(host))),
      ...longRunning.map((host) =>
        gauge(`open files of ${host.name}`, 10, () => readdirSync(`/proc/${host.pid}/fd`).length),
      ),
      // Blocks move between hosts, and a log grows by 4 MiB between snapshots.
      gauge('disk use of all, MiB', 4 * hosts.length, () =>
        hosts.reduce((sum, host) => sum + host.usedBytes / MIB, 0),
      ),
    ];
  }

  /** Call it between faults. */
  sample(): void {
    const atMs = performance.now() - this.#startMs;
    for (const { read, samples } of this.#gauges) samples.push({ atMs, value: read() });
  }

  /** Compares the last fifth of the round with the third. */
  checkGrowth(minutes: number): void {
    const periodMs = (performance.now() - this.#startMs) / PERIODS;
    const isChecked = minutes >= MIN_CHECKED_MINUTES;
    report(
      `Medians of each fifth${isChecked ? '' : `, which are judged from ${MIN_CHECKED_MINUTES} minutes up`}:`,
    );
    for (const { name, tolerance, samples } of this.#gauges) {
      const periods = Map.groupBy(samples, ({ atMs }) => Math.floor(atMs / periodMs));
      const medians = [...periods.values()].map((period) => median(period.map(({ value }) => value)));
      report(`  ${name.padEnd(24)}${medians.map((value) => value.toFixed(0).padStart(6)).join('')}`);
      if (isChecked && medians.at(-1) > medians[2] * ALLOWED_GROWTH + tolerance)
        fail(`The ${name} keeps growing.`);
    }
  }
}
