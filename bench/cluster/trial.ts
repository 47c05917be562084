// What a cluster case is given: the settings, a sandbox, clusters, files of seeded noise, and the means to check the
// bytes that it gets back.

import { createCipheriv, createHash } from 'node:crypto';
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readFileSync,
  readdirSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { basename, join } from 'node:path';
import { MIB } from '../../src/base/index.ts';
import type { Settings } from '../model.ts';
import { whyMissing, type ToolName } from '../peers.ts';
import { Cluster } from './nodes.ts';
import { Sandbox, type Variables } from './processes.ts';

/** The `--size` at which the targets are stated. */
export const FULL_SIZE_BYTES = 512 * MIB;

export class CaseContext {
  readonly settings: Settings;
  readonly sandbox: Sandbox;
  /** The peers that took part, and why the others did not. */
  readonly tools = new Set<ToolName>();
  readonly skipped = new Set<string>();
  readonly #clusters: Cluster[] = [];

  constructor(settings: Settings) {
    this.settings = settings;
    this.sandbox = new Sandbox(settings.scratchDir);
  }

  /** Scales an amount that is stated for the full size, in proportion to `--size`. */
  scaled(amount: number): number {
    return Math.ceil((amount * this.settings.sizeBytes) / FULL_SIZE_BYTES);
  }

  hasPeer(name: string, ...tools: ToolName[]): boolean {
    const reason = whyMissing(...tools);
    if (reason) this.skipped.add(`${name} was skipped: ${reason}`);
    else this.tools.add(tools[0]!);
    return reason === undefined;
  }

  async startCluster(nodeCount: number, nodeVariables?: Variables): Promise<Cluster> {
    const cluster = new Cluster(this.sandbox, this.settings.binary, nodeVariables);
    this.#clusters.push(cluster);
    await cluster.start(nodeCount);
    return cluster;
  }

  async startBaselineCluster(nodeCount: number): Promise<Cluster | undefined> {
    if (this.settings.baseline === undefined) return undefined;
    const cluster = new Cluster(this.sandbox, this.settings.baseline);
    this.#clusters.push(cluster);
    await cluster.startByCommands(nodeCount);
    return cluster;
  }

  async repeat<Value>(round: (index: number) => Promise<Value>, runs = this.settings.runs): Promise<Value[]> {
    const values: Value[] = [];
    for (let index = 0; index < runs; index++) values.push(await round(index));
    return values;
  }

  async close(): Promise<void> {
    for (const cluster of this.#clusters) cluster.close();
    await this.sandbox.close();
  }
}

/** A wrong answer meets no target, however fast it came. */
export function checkBytes(what: string, sha256: string, expectedSha256: string): void {
  if (sha256 !== expectedSha256) throw new Error(`The bytes of ${what} are wrong.`);
}

/** Whatever `make` writes is kept for later runs, once it has finished. */
export async function makeOnce(path: string, make: () => unknown): Promise<void> {
  if (existsSync(`${path}.done`)) return;
  rmSync(path, { recursive: true, force: true });
  await make();
  writeFileSync(`${path}.done`, '');
}

const CHUNK_BYTES = 16 * MIB;

/** Writes noise that no store can compress, seeded by the file's name, and returns its SHA-256. */
export function writeNoise(path: string, sizeBytes: number): string {
  const key = createHash('sha256').update(basename(path)).digest();
  const cipher = createCipheriv('aes-256-ctr', key, Buffer.alloc(16));
  const hash = createHash('sha256');
  for (let doneBytes = 0; doneBytes < sizeBytes; doneBytes += CHUNK_BYTES) {
    const chunk = cipher.update(Buffer.alloc(Math.min(CHUNK_BYTES, sizeBytes - doneBytes)));
    hash.update(chunk);
    appendFileSync(path, chunk);
  }
  return hash.digest('hex');
}

/** The files are named `0.bin`, `1.bin` and so on. Returns the folder's SHA-256. */
export function writeNoiseFolder(folder: string, fileCount: number, fileBytes: number): string {
  mkdirSync(folder);
  for (let index = 0; index < fileCount; index++) writeNoise(join(folder, `${index}.bin`), fileBytes);
  return sha256OfFolder(folder);
}

export function sha256OfFolder(folder: string): string {
  const hash = createHash('sha256');
  for (const name of readdirSync(folder).sort()) hash.update(name).update(readFileSync(join(folder, name)));
  return hash.digest('hex');
}
