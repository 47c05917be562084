// The members of the clusters that this user's commands have reached, so that a later command can ask another
// when the named one is down. It is only a cache: a file that cannot be read or written is never an error.
//
// Each cluster has a file of its own, which is replaced whole, so commands that run together need no lock.

import { createHmac, randomUUID } from 'node:crypto';
import { mkdirSync, readFileSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, isAbsolute, join } from 'node:path';
import * as z from 'zod';
import { KIB, errorCode } from '../base/index.ts';
import { isAddress } from '../net/address.ts';
import type { ClusterKeys } from '../net/secret.ts';
import type { Contacts } from './cluster-methods.ts';

export const MAX_KNOWN_CLUSTERS = 64;
/** This is twice the members that a cluster can have, which leaves room for former ones and for other spellings. */
export const MAX_KNOWN_ADDRESSES = 512;
const MAX_FILE_BYTES = 256 * KIB;
/** A file is rewritten this often even if nothing has changed, so that those in use are the last to be dropped. */
const REFRESH_AFTER_MS = 60 * 60_000;

const knownClusterSchema = z.object({
  id: z.string(),
  /** The highest epoch that was seen. */
  epoch: z.int(),
  /** The addresses, latest first. `seenMs` is the last time at which an address is known to have been a member's. */
  addresses: z
    .array(z.object({ address: z.string().refine(isAddress), seenMs: z.number() }))
    .max(MAX_KNOWN_ADDRESSES),
});

export type KnownCluster = z.infer<typeof knownClusterSchema>;

/** Returns -Infinity if the address was never one of that cluster's. */
export function lastSeenMs(cluster: KnownCluster | undefined, address: string): number {
  return cluster?.addresses.find((known) => known.address === address)?.seenMs ?? -Infinity;
}

/** Returns the cluster in which the address was last seen, since an address can pass from one cluster to another. */
export function clusterAt(clusters: KnownCluster[], address: string): KnownCluster | undefined {
  const latestMs = Math.max(...clusters.map((cluster) => lastSeenMs(cluster, address)));
  if (latestMs === -Infinity) return undefined;
  return clusters.find((cluster) => lastSeenMs(cluster, address) === latestMs);
}

/** `reached` is the address that was called, which may be another spelling of the member's own. */
function updated(clusters: KnownCluster[], contacts: Contacts, reached: string): KnownCluster | undefined {
  const old = clusters.find(({ id }) => id === contacts.clusterId);
  const times = new Map(old?.addresses.map(({ address, seenMs }) => [address, seenMs]));
  const nowMs = Date.now();
  let hasChanged = contacts.epoch > (old?.epoch ?? -1);
  for (const { address, isAlive, joinedMs } of [
    { address: reached, isAlive: true, joinedMs: 0 },
    ...contacts.members,
  ]) {
    const oldMs = lastSeenMs(old, address);
    if (!isAlive) {
      times.set(address, Math.max(oldMs, joinedMs));
      hasChanged ||= joinedMs > oldMs;
      continue;
    }
    const owner = clusterAt(clusters, address);
    // The address must pass to this cluster even if the clock has been set back.
    times.set(address, Math.max(nowMs, lastSeenMs(owner, address) + 1));
    hasChanged ||= owner !== old || nowMs - oldMs > REFRESH_AFTER_MS;
  }
  if (!hasChanged) return undefined;
  const addresses = Array.from(times, ([address, seenMs]) => ({ address, seenMs }))
    .sort((one, other) => other.seenMs - one.seenMs)
    .slice(0, MAX_KNOWN_ADDRESSES);
  return { id: contacts.clusterId, epoch: Math.max(contacts.epoch, old?.epoch ?? 0), addresses };
}

function readCluster(path: string): KnownCluster[] {
  try {
    const stats = statSync(path);
    if (!stats.isFile() || stats.size > MAX_FILE_BYTES) return [];
    return [knownClusterSchema.parse(JSON.parse(readFileSync(path, 'utf8')))];
  } catch {
    return [];
  }
}

function makePrivateFolder(path: string): void {
  try {
    mkdirSync(path, 0o700);
  } catch (error) {
    if (errorCode(error) !== 'EEXIST') throw error;
  }
}

function defaultFolder(): string {
  const home = homedir();
  if (!isAbsolute(home)) throw new Error('HOME names no folder.');
  return join(home, '.maplejuice', 'clusters');
}

/** The remembered clusters that share one secret. */
export class KnownClusters {
  readonly #keys: Pick<ClusterKeys, 'tls'>;
  readonly #findFolder: () => string;

  constructor(keys: Pick<ClusterKeys, 'tls'>, findFolder: () => string = defaultFolder) {
    this.#keys = keys;
    this.#findFolder = findFolder;
  }

  read(): KnownCluster[] {
    try {
      const folder = this.#findFolder();
      const prefix = `${this.#tagOf('')}-`;
      return readdirSync(folder)
        .filter((name) => name.startsWith(prefix) && name.endsWith('.json'))
        .flatMap((name) => readCluster(join(folder, name)));
    } catch {
      return [];
    }
  }

  remember(contacts: Contacts, reached: string): void {
    const cluster = updated(this.read(), contacts, reached);
    if (cluster === undefined) return;
    try {
      this.#write(cluster);
    } catch {
      // The failure is ignored: HOME may be missing, read-only or full, and the command does not need the cache.
    }
  }

  #tagOf(text: string): string {
    return createHmac('sha256', this.#keys.tls).update(`known cluster ${text}`).digest('hex').slice(0, 8);
  }

  #write(cluster: KnownCluster): void {
    const folder = this.#findFolder();
    // A HOME that does not exist is not made.
    for (const path of [dirname(folder), folder]) makePrivateFolder(path);
    const draft = join(folder, `${randomUUID()}.new`);
    try {
      writeFileSync(draft, `${JSON.stringify(cluster)}\n`, { mode: 0o600 });
      renameSync(draft, join(folder, `${this.#tagOf('')}-${this.#tagOf(cluster.id)}.json`));
    } finally {
      rmSync(draft, { force: true });
    }
    const files = readdirSync(folder).map((name) => {
      const path = join(folder, name);
      return { path, writtenMs: statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0 };
    });
    files.sort((one, other) => other.writtenMs - one.writtenMs);
    for (const { path } of files.slice(MAX_KNOWN_CLUSTERS)) rmSync(path, { force: true });
  }
}
