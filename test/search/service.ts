// Makes indexes with the real command, and serves them from this process, over real sockets.

import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { deriveKeys, generateSecret } from '../../src/net/secret.ts';
import {
  SHARD_ROLES,
  openShard,
  readManifest,
  type IndexSource,
  type ShardRole,
} from '../../src/search/index-files.ts';
import { startMaster, type Master, type MasterOptions } from '../../src/search/master.ts';
import { ShardServer } from '../../src/search/shard-server.ts';
import { localFileSystem } from '../../src/storage/local.ts';
import { parseLocation } from '../../src/storage/location.ts';
import { maplejuice } from '../support/command.ts';
import { writeFiles, type Files } from '../support/folders.ts';
import { waitFor } from '../support/waiting.ts';

const ANY_PORT = { host: '127.0.0.1', port: 0 };

export const NO_CLUSTER = { MAPLEJUICE_NODE: undefined };

export async function askJson(url: string, path: string) {
  const response = await fetch(url + path);
  return { status: response.status, body: await response.json() };
}

export function searchPath(q: string, page = 1): string {
  return `/search?${new URLSearchParams({ q, page: String(page) })}`;
}

/** The caller must `close` it. */
export function localIndex(folder: string): IndexSource {
  return { storage: localFileSystem, folder: parseLocation(folder), signal: new AbortController().signal };
}

export class Service {
  readonly folder = realpathSync(mkdtempSync(join(tmpdir(), 'mj-search-')));
  readonly keys = deriveKeys(generateSecret());
  readonly servers: { role: ShardRole; shard: number; server: ShardServer }[] = [];
  readonly logged: string[] = [];
  master!: Master;
  readonly #note = (message: string) => void this.logged.push(message);
  readonly #log = { info: this.#note, warn: this.#note, error: this.#note };

  get url(): string {
    return `http://127.0.0.1:${this.master.httpPort}`;
  }

  /** Returns the index's folder. */
  async index(files: Files, shards: number, args: string[] = []): Promise<string> {
    const cwd = mkdtempSync(join(this.folder, 'corpus-'));
    writeFiles(join(cwd, 'docs'), files);
    const words = ['search', 'index', 'docs', '-o', 'index', '--shards', String(shards), ...args];
    const { status, stderr } = await maplejuice(words, { cwd, env: NO_CLUSTER });
    if (status !== 0) throw new Error(stderr);
    return join(cwd, 'index');
  }

  /** By default a second replica is never asked for lateness, so that a busy machine changes no count. */
  async startMaster(options: Partial<MasterOptions> = {}): Promise<void> {
    const ports = { service: ANY_PORT, http: ANY_PORT };
    this.master = await startMaster({
      ...ports,
      keys: this.keys,
      log: this.#log,
      hedgeAfterMs: 60_000,
      ...options,
    });
  }

  async startShard(folder: string, role: ShardRole, shard: number): Promise<ShardServer> {
    const source = localIndex(folder);
    const index = await readManifest(source);
    const file = await openShard(source, index, { role, shard });
    const master = `127.0.0.1:${this.master.port}`;
    const server = await ShardServer.start({
      role,
      shard,
      index,
      file,
      master,
      service: ANY_PORT,
      keys: this.keys,
      log: this.#log,
    });
    this.servers.push({ role, shard, server });
    return server;
  }

  async serve(folder: string, replicas = 1): Promise<this> {
    if (!this.master) await this.startMaster();
    const { shards } = await readManifest(localIndex(folder));
    for (const role of SHARD_ROLES)
      for (let at = 0; at < shards * replicas; at++) await this.startShard(folder, role, at % shards);
    await waitFor(async () => (await this.get('/status')).body.servers.length === 2 * shards * replicas);
    return this;
  }

  get(path: string) {
    return askJson(this.url, path);
  }

  async search(q: string, page = 1) {
    return (await this.get(searchPath(q, page))).body;
  }

  async stopShards(): Promise<void> {
    await Promise.all(this.servers.splice(0).map(({ server }) => server.stop()));
  }

  async close(): Promise<void> {
    await this.stopShards();
    await this.master?.stop();
    rmSync(this.folder, { recursive: true, force: true });
  }
}
