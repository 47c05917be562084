// The limits of cgroups, read from trees of files that are laid out as the kernel's are.

import { expect, test } from 'vitest';
import { Cgroups, MIB, usableCores, usableMemoryBytes } from '../../src/base/index.ts';
import { MemoryKills } from '../../src/workers/programs/child-process.ts';
import { temporaryFolder, writeFiles } from '../support/folders.ts';

const NO_LIMIT = '9223372036854771712\n';

const VERSION_2 = {
  'proc/self/cgroup': '0::/jobs/mine\n',
  'proc/self/mountinfo': '30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n',
  'sys/fs/cgroup/jobs/cpu.max': '150000 100000\n',
  'sys/fs/cgroup/jobs/memory.max': `${64 * MIB}\n`,
  'sys/fs/cgroup/jobs/memory.current': `${40 * MIB}\n`,
  'sys/fs/cgroup/jobs/memory.stat': `anon 1\ninactive_file ${8 * MIB}\n`,
  'sys/fs/cgroup/jobs/mine/cpu.max': 'max 100000\n',
  'sys/fs/cgroup/jobs/mine/memory.max': 'max\n',
  'sys/fs/cgroup/jobs/mine/memory.events': 'oom 9\noom_kill 2\n',
};

function version1(top: string, group: string) {
  return {
    'proc/self/cgroup': `5:cpuset:/\n4:memory:${group}\n3:cpu,cpuacct:${group}\n0::/\n`,
    'proc/self/mountinfo': ['cpuset', 'cpu,cpuacct', 'memory']
      .map((name) => `37 36 0:33 ${top} /cg\\040v1/${name} rw - cgroup cgroup rw,${name}\n`)
      .join(''),
  };
}

const PARENT_1 = {
  ...version1('/', '/jobs/mine'),
  'cg v1/cpu,cpuacct/jobs/cpu.cfs_quota_us': '150000\n',
  'cg v1/cpu,cpuacct/jobs/cpu.cfs_period_us': '100000\n',
  'cg v1/cpu,cpuacct/jobs/mine/cpu.cfs_quota_us': '-1\n',
  'cg v1/cpu,cpuacct/jobs/mine/cpu.cfs_period_us': '100000\n',
  'cg v1/memory/jobs/memory.limit_in_bytes': `${64 * MIB}\n`,
  'cg v1/memory/jobs/mine/memory.limit_in_bytes': NO_LIMIT,
  'cg v1/memory/jobs/mine/memory.oom_control': 'oom_kill_disable 0\noom_kill 2\n',
};

const CONTAINER_1 = {
  ...version1('/docker/abc', '/docker/abc'),
  'cg v1/cpu,cpuacct/cpu.cfs_quota_us': '75000\n',
  'cg v1/cpu,cpuacct/cpu.cfs_period_us': '50000\n',
  'cg v1/memory/memory.limit_in_bytes': NO_LIMIT,
  'cg v1/memory/memory.stat': `hierarchical_memory_limit ${64 * MIB}\n`,
  'proc/vmstat': 'oom_kill 2\n',
};

test.each([
  ['a parent in version 2', VERSION_2],
  ['a parent in version 1', PARENT_1],
  ['a container in version 1', CONTAINER_1],
])('the limits of %s are found', (_name, files) => {
  const cgroups = new Cgroups(temporaryFolder(files));
  expect([cgroups.cores(), usableCores(cgroups)]).toEqual([1.5, 1]);
  expect([usableMemoryBytes(cgroups), cgroups.memoryKills()]).toEqual([64 * MIB, 2]);
});

test('free memory is what the tightest limit leaves', () => {
  expect(new Cgroups(temporaryFolder(VERSION_2)).freeBytes()).toBe(32 * MIB);
});

test('a system without cgroups has no limits', () => {
  const cgroups = new Cgroups(temporaryFolder());
  expect([cgroups.cores(), cgroups.memoryBytes(), cgroups.freeBytes()]).toEqual([
    Infinity,
    Infinity,
    Infinity,
  ]);
});

test('a kill is blamed on memory for certain only if the count of such kills rose', () => {
  const root = temporaryFolder(VERSION_2);
  const kills = new MemoryKills(new Cgroups(root));
  expect(kills.explain({ signal: 'SIGKILL' })).toContain('Linux counted no such kill');
  writeFiles(root, { 'sys/fs/cgroup/jobs/mine/memory.events': 'oom_kill 3\n' });
  expect(kills.explain({ exitStatus: 137 })).toMatch(/Memory ran out while it ran.* 64(\.0)? MiB/);
  expect(kills.explain({ exitStatus: 1 })).toBe('');
});
