// One cluster for a whole test file, with the ways to look at it over HTTP.

import { join } from 'node:path';
import { afterAll, beforeAll } from 'vitest';
import { TestCluster } from '../support/cluster.ts';
import { writeFiles, type Files } from '../support/folders.ts';

export function watchedCluster(nodeCount: number, files: Files = {}) {
  const cluster = new TestCluster();
  beforeAll(async () => {
    writeFiles(join(cluster.folder, 'data'), files);
    await cluster.grow(nodeCount, { env: { MAPLEJUICE_THREADS: '2' } });
    if (Object.keys(files).length > 0) await cluster.ok(['putdir', 'data', 'data']);
  });
  afterAll(() => cluster.close());

  function get(path: string, init: RequestInit = {}, node = cluster.nodes[0]) {
    const headers = { authorization: `Bearer ${cluster.tokens.read}`, ...init.headers };
    return fetch(node.httpUrl + path, { ...init, headers });
  }

  /** By name and labels, as they are written. */
  async function metrics(node = cluster.nodes[0]): Promise<Record<string, number>> {
    const text = await (await get('/metrics', {}, node)).text();
    return Object.fromEntries(
      [...text.matchAll(/^([^#\s].*) (\S+)$/gm)].map(([, name, value]) => [name, Number(value)]),
    );
  }

  /** Queues a maple, and returns its id. */
  async function submit(
    program: string,
    source: string,
    taskCount = 1,
    flags: string[] = [],
  ): Promise<string> {
    const prefix = `keys-${crypto.randomUUID().slice(0, 4)}`;
    return (
      await cluster.ok(['maple', program, String(taskCount), prefix, source, '--detach', ...flags])
    ).stdout.trim();
  }

  const link = (node = cluster.nodes[0]) => `${node.httpUrl}/#token=${cluster.tokens.read}`;
  return { cluster, get, metrics, submit, link };
}
