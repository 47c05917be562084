// Files and file systems that refuse something.

import { spawnSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { COMMAND, errorOf, lines, outputOf, usageErrorOf } from './shell.ts';

/** Root first gives up its right to ignore permissions. */
const UNPRIVILEGED = `${process.getuid?.() === 0 ? 'setpriv --bounding-set=-dac_override,-dac_read_search' : ''} ${COMMAND}`;
const RUN = `${UNPRIVILEGED} run`;

/** Each refuses its folder before it takes a port. */
const SERVERS = ['node --headless', 'dev', 'graph serve 7490'];
const OWN_SECRET = 'export HOME=$PWD';

test('read-only folders, shipped or made by a program, are cleaned up', async () => {
  const line = `chmod 555 data; trap 'chmod 755 data' EXIT
    ${RUN} --maple 'mkdir -p a/b; chmod 0 a; cat data/x' --file data in`;
  expect(await outputOf(line, { 'data/x': 'fig', in: 'x' })).toBe('fig\n');
});

test.each([
  ['in secret', 'Cannot read secret: permission denied.'],
  ['in -o locked/out', 'Cannot write locked/out: permission denied.'],
])('sort %s is refused before any work', async (args, message) => {
  const line = `chmod 0 secret; mkdir -m 555 locked; ${RUN} sort ${args}`;
  expect(await usageErrorOf(line, { in: 'x', secret: 'x' })).toContain(message);
});

test.each(SERVERS)('%s names a data folder that it may not write to as the cause', async (server) => {
  const line = `${OWN_SECRET}; mkdir -m 555 data; ${UNPRIVILEGED} ${server} --data data`;
  expect(await usageErrorOf(line)).toMatch(
    /^error: Cannot use the data folder .*: it is not writable by this user.*\n$/m,
  );
});

test.each([
  ['node --headless', 'consensus/log.sqlite'],
  ['graph serve 7490', 'log.sqlite'],
])('%s names the file in its data folder that it may not write to', async (server, file) => {
  const line = `${OWN_SECRET}; chmod 444 data/${file}; ${UNPRIVILEGED} ${server} --data data`;
  expect(await usageErrorOf(line, { [`data/${file}`]: '' })).toContain(
    `: ${file} is not writable by this user`,
  );
});

test('a current folder that was deleted is named as the cause', async () => {
  const line = 'here=$PWD; mkdir gone; cd gone; rmdir ../gone; maplejuice run sort "$here/in"';
  expect(await errorOf(line, { in: 'x' })).toMatch(/^error: .*working directory was likely removed/m);
});

// Some containers forbid mounts. output.test.ts covers full disks without one.
const MOUNT = 'unshare --map-root-user --mount';
const canMount = spawnSync('sh', ['-c', `${MOUNT} mount -t tmpfs none /mnt`]).status === 0;

describe.runIf(canMount)('on a file system of its own', () => {
  function onDisk(mountOptions: string, args: string) {
    const job = `mkdir disk; mount -t tmpfs -o ${mountOptions} none disk; ${COMMAND} run ${args} || { ls -A disk; exit 1; }`;
    const files = { job, map: '#!/bin/sh\ncat', in: lines(100_000, (index) => index) };
    return errorOf(`${MOUNT} bash job`, files);
  }

  test.each(SERVERS)('%s names a read-only mount as the cause', async (server) => {
    const start = `${COMMAND} ${server} --data`;
    const job = `${OWN_SECRET}; mkdir disk; mount -t tmpfs -o ro none disk; ${start} disk || ${start} disk/new`;
    expect(await usageErrorOf(`${MOUNT} bash job`, { job })).toMatch(
      /disk: it is on a read-only file system[^]*new: the folder above it is on a read-only file system/,
    );
  });

  test('a noexec --tmp is named as the cause', async () => {
    expect(await onDisk('noexec', '--maple map in --tmp disk')).toMatch(/^error: .*mounted noexec.*--tmp/);
  });

  test.each([
    ['--tmp disk', /disk for temporary files is full \(no space left/],
    ['-o disk/out', /Cannot write disk\/out: no space left/],
  ])('a full disk under %s is left empty', async (option, message) => {
    expect(await onDisk('size=128k', `sort in ${option}`)).toMatch(message);
  });

  test.each([
    ['run sort in', errorOf],
    ['search index in', usageErrorOf],
  ])('%s keeps its exit status on a disk too full to start the output', async (args, failureOf) => {
    const job = `mkdir disk; mount -t tmpfs -o nr_inodes=1 none disk; ${COMMAND} ${args} -o disk/out`;
    expect(await failureOf(`${MOUNT} bash job`, { job, in: 'fig' })).toMatch(
      /Cannot write disk\/out: .*Free some space/,
    );
  });
});
