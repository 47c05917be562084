// What a cluster case is given: settings, a site, clusters, and the means to check what it gets back.

import { MIB } from '../../src/base/index.ts';
import type { Settings } from '../model.ts';
import { whyMissing, type ToolName } from '../tools.ts';
import { Cluster } from './nodes.ts';
import { Site, type Variables } from './site.ts';

/** The `--size` at which the targets are stated. */
export const FULL_SIZE_BYTES = 512 * MIB;

export class Trial {
  readonly settings: Settings;
  readonly site: Site;
  /** The peers that took part, and why the others did not. */
  readonly tools = new Set<ToolName>();
  readonly skipped = new Set<string>();
  readonly #clusters: Cluster[] = [];

  constructor(settings: Settings) {
    this.settings = settings;
    this.site = new Site(settings.scratchDir);
  }

  /** An amount that is stated for the full size, in proportion to `--size`. */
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
    const cluster = new Cluster(this.site, this.settings.binary, nodeVariables);
    this.#clusters.push(cluster);
    await cluster.start(nodeCount);
    return cluster;
  }

  async startBaselineCluster(nodeCount: number): Promise<Cluster | undefined> {
    if (this.settings.baseline === undefined) return undefined;
    const cluster = new Cluster(this.site, this.settings.baseline);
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
    await this.site.close();
  }
}

/** A wrong answer meets no target, however fast it came. */
export function checkBytes(what: string, sha256: string, expectedSha256: string): void {
  if (sha256 !== expectedSha256) throw new Error(`The bytes of ${what} are wrong.`);
}
