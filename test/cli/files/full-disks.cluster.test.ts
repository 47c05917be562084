// Real nodes on real small disks that fill.

import { randomBytes, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { deleteFiles, storeStatus, trashTotal } from '../../../src/sdfs/methods.ts';
import { emptyCluster } from '../../support/cluster.ts';
import { writeFiles } from '../../support/folders.ts';
import {
  UNSHARE,
  canMount,
  fillDisk,
  freeDisk,
  pathOn,
  startOnSmallDisks,
} from '../../support/small-disks.ts';
import { waitFor } from '../../support/waiting.ts';

test.runIf(canMount)(
  'with the disk of the master wholly full, work goes on, and repair follows',
  async () => {
    const cluster = await startOnSmallDisks(4);
    const full = await cluster.settled();
    const other = cluster.nodes.find((node) => node !== full)!;
    writeFiles(cluster.folder, { large: randomBytes(20 * MIB), 'tree/a': 'fig fig\n', 'tree/b': 'plum\n' });
    fillDisk(full);
    const warning = `The disk of ${full.address} is full`;
    for (const words of [
      ['put', 'large', 'large'],
      ['putdir', 'tree', 'tree'],
      ['append', 'tree/b', 'tree/a'],
      [
        'run',
        'wordcount',
        'sdfs:tree',
        '-o',
        'sdfs:counts',
        '--maples',
        '8',
        '--juices',
        '8',
        '--attempts',
        '1',
      ],
    ])
      expect((await full.ok(words)).stderr).toContain(warning);
    expect((await other.ok(['cat', 'counts'])).stdout).toBe('fig\t2\nplum\t2\n');

    const headers = { authorization: `Bearer ${cluster.tokens.write}` };
    const created = await fetch(`${full.httpUrl}/webhdfs/v1/web?op=CREATE`, {
      method: 'PUT',
      headers,
      body: 'x',
    });
    expect([created.status, created.headers.get('x-maplejuice-warning')]).toEqual([
      201,
      expect.stringContaining(warning),
    ]);
    const metrics = await (await fetch(`${full.httpUrl}/metrics`, { headers })).text();
    expect(metrics).toMatch(/^maplejuice_disk_full 1$/m);
    expect(metrics).toMatch(/^maplejuice_cluster_under_replicated_blocks [1-9]/m);
    const { stdout } = await other.ok(['status']);
    expect(stdout).toContain(warning);
    expect(stdout).toMatch(/Replicas +\d+ blocks with too few/);
    const checked = await other.run(['fsck']);
    expect(checked.stderr).toMatch(new RegExp(`files have too few replicas. ${warning}`));
    expect(checked.stdout + checked.stderr).not.toContain('damage');

    // These entries take more room than the node had set aside for its log, unless it reuses that room.
    for (let count = 0; count < 300; count++)
      await full.call(deleteFiles, { requestId: randomUUID(), names: ['none'], ignoreMissing: true });
    expect(await cluster.settled(cluster.nodes)).toBe(full);

    freeDisk(full);
    await waitFor(async () => (await other.call(storeStatus, {})).underReplicated === 0);
    await other.ok(['fsck']);
    expect((await other.ok(['status'])).stdout).not.toContain('full');
    const log = readFileSync(pathOn(full, 'vm.log'), 'utf8');
    expect(log).toContain(`${full.address} has room again`);
    // Repair may try the node once before the master next measures its space.
    expect(log.match(/Could not copy/g)?.length ?? 0).toBeLessThanOrEqual(1);
  },
);

test.runIf(canMount)(
  'the trash makes way for a task and for a put, but not for what cannot fit',
  async () => {
    const cluster = await startOnSmallDisks(1);
    const old = [...'abcde'];
    writeFiles(cluster.folder, { in: 'fig\n', huge: Buffer.alloc(60 * MIB), large: Buffer.alloc(36 * MIB) });
    writeFiles(
      cluster.folder,
      Object.fromEntries(old.map((name) => [`old/${name}`, Buffer.alloc(10 * MIB)])),
    );
    await cluster.ok(['putdir', 'old', 'old']);
    await cluster.ok(['deletedir', 'old']);

    expect((await cluster.run(['put', 'huge', 'huge'])).stderr).toContain('Its disk is full');
    expect((await cluster.nodes[0].call(trashTotal, { name: '' })).fileCount).toBe(5);

    const maple = `head -c ${12 * MIB} /dev/zero > junk && sleep 0.5 && cat`;
    const { stdout } = await cluster.ok(['run', '--maple', maple, 'in', '--attempts', '1']);
    expect(stdout).toBe('fig\n');
    expect((await cluster.nodes[0].call(trashTotal, { name: '' })).fileCount).toBe(4);

    await cluster.ok(['put', 'large', 'large']);
    expect((await cluster.nodes[0].call(trashTotal, { name: '' })).fileCount).toBe(1);
  },
);

test.runIf(canMount)(
  'a node that starts on a full disk exits with the status after which systemd tries again',
  async () => {
    const cluster = emptyCluster();
    const fill =
      'mkdir "$0" && mount -t tmpfs -o size=1m none "$0" && head -c 1M /dev/zero > "$0/filler" && exec "$@"';
    const prefix = ['unshare', ...UNSHARE, fill, `${cluster.folder}/node-0`];
    await expect(cluster.addNode({ prefix })).rejects.toThrow(
      /ended with 1: .*its disk is full. Free some space/s,
    );
  },
);
