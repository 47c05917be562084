// Spark takes half a minute over the smallest job, mostly on one core. So each of these tries many things, and
// two run at once.

import { existsSync, mkdtempSync, readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test, vi } from 'vitest';
import { bytes, lines } from '../run/shell.ts';
import { maplejuice, startMaplejuice } from '../support/command.ts';
import { writeFiles, type Files } from '../support/folders.ts';
import { isRunning, waitFor } from '../support/waiting.ts';
import { sparkCluster } from './spark-cluster.ts';

vi.setConfig({ testTimeout: 300_000, maxConcurrency: 2 });

const spark = sparkCluster();

function folderWith(files: Files) {
  const folder = mkdtempSync(join(spark.folder, 'job-'));
  writeFiles(folder, files);
  return folder;
}

function startOnSpark(args: string[], cwd: string) {
  const env = { ...spark.env, TMPDIR: cwd };
  return startMaplejuice(['run', ...args, '--engine', 'spark', '--spark-master', spark.master], { cwd, env });
}

async function runHere(args: string[], cwd: string) {
  const outcome = await maplejuice(['run', ...args], { cwd, env: { MAPLEJUICE_NODE: undefined } });
  expect(outcome.status, outcome.stderr).toBe(0);
  return outcome;
}

test.concurrent(
  'executables give the same bytes and counters, over cut, compressed and oddly named files',
  async () => {
    const cwd = folderWith({
      'logs/big.txt': bytes(
        `\xef\xbb\xbf${lines(30_000, (index) => `k\xff${(index * 7) % 501}\t${index} ${'x'.repeat(20)}\r`)}`,
      ),
      'logs/a b[1],%20.txt': 'k1\tfirst\rno value',
      'logs/more/packed': gzipSync('k1\tpacked\n'),
      'logs/wide': Buffer.from('\ufeffk1\twide é\n', 'utf16le'),
      'logs/empty': '',
      'logs/_hidden': 'k1\thidden\n',
      'map.sh':
        '#!/bin/sh\nLC_ALL=C awk -v tag="$(cat data/tag)$MARK$MAPLEJUICE_INPUT" \'{ print $0 "\\t" tag } END { print "reporter:counter:map,lines," NR > "/dev/stderr" }\'\n',
      'data/tag': 'tag',
    });
    const job = [
      '--maple',
      'map.sh',
      '--combine',
      'cat',
      '--juice',
      'cut -f1-3',
      '--file',
      'data',
      '--env',
      'MARK=:',
    ];
    const args = [...job, 'logs/wide', 'logs', '--maples', '3', '--juices', '3', '--json'];
    const [ours, theirs] = await Promise.all([runHere(args, cwd), startOnSpark(args, cwd).outcome]);
    expect(theirs.status, theirs.stderr).toBe(0);
    expect(ours.stdout).toContain('k1\twide é\ttag:logs/wide\nk1\tfirst\ttag:logs/a b[1],%20.txt\n');
    expect(theirs.bytes.equals(ours.bytes)).toBe(true);
    const { inputFiles, inputBytes, outputBytes, counters } = JSON.parse(ours.stderr);
    expect(JSON.parse(theirs.stderr)).toMatchObject({
      inputFiles,
      inputBytes,
      outputBytes,
      counters,
      maples: 7,
      juices: 3,
    });
    expect(readdirSync(cwd).sort()).toEqual(['data', 'logs', 'map.sh']);
  },
);

test.concurrent('a module of several stages, with a header, writes the same lines to a URI', async () => {
  const cwd = folderWith({
    'sales/1.csv': 'city,sum\nOslo,1\nRome,2\n',
    'sales/2.csv': `city,sum\n${lines(300, (index) => `c${index % 40},${index}`)}`,
    'job.ts': `export const stages = [
      { options: { juices: 0 }, maple: (line: string, emit) => emit(line.toUpperCase()) },
      { maple: (line, emit) => emit(...line.split(',')), combine: 'sum', options: { juices: 2 } },
      { maple: (line, emit) => emit(line.length, line.split('\\t')[0]),
        juice: (key, values, emit, context) => emit(key, context.header + ':' + [...values]) },
    ];`,
  });
  const [ours, theirs] = await Promise.all([
    runHere(['job.ts', '--header', 'sales'], cwd),
    startOnSpark(['job.ts', '--header', `file://${cwd}/sales/*.csv`, '-o', `file://${cwd}/out`], cwd).outcome,
  ]);
  expect(theirs.status, theirs.stderr).toBe(0);
  expect(ours.stdout).toMatch(/^6\tcity,sum:.*OSLO,ROME\n/);
  const parts = readdirSync(join(cwd, 'out')).filter((name) => name.startsWith('part-'));
  expect(
    parts
      .sort()
      .map((name) => readFileSync(join(cwd, 'out', name), 'utf8'))
      .join(''),
  ).toBe(ours.stdout);
});

test.concurrent('a built-in application gives the same file', async () => {
  const cwd = folderWith({ urls: lines(5000, (index) => `/page/${(index * index) % 83}`) });
  const [ours, theirs] = await Promise.all([
    runHere(['url-share', 'urls'], cwd),
    startOnSpark(['url-share', 'urls', '-o', 'shares'], cwd).outcome,
  ]);
  expect(theirs.status, theirs.stderr).toBe(0);
  expect(ours.stdout).toContain('/page/1\t');
  expect(readFileSync(join(cwd, 'shares'), 'utf8')).toBe(ours.stdout);
});

test.concurrent("a task that fails is reported as ours are, and the job's other programs end", async () => {
  const cwd = folderWith({ 'in/bad': 'a\n', 'in/slow': 'b\n' });
  const pidFile = join(cwd, 'pid');
  const maple = `if [ $MAPLEJUICE_INPUT = in/slow ]; then echo $$ >${pidFile}; exec sleep 600; fi
    until [ -s ${pidFile} ]; do sleep 0.1; done; echo no good >&2; exit 7`;
  const args = ['--maple', maple, 'in', '-o', 'out', '--attempts', '2', '--maples', '2', '--json'];
  const { status, stdout, stderr } = await startOnSpark(args, cwd).outcome;
  expect(status, stderr).toBe(1);
  expect(JSON.parse(stdout)).toMatchObject({
    state: 'failed',
    attempts: 2,
    exitStatus: 7,
    stderr: 'no good',
    input: { file: 'in/bad' },
  });
  expect(existsSync(join(cwd, 'out'))).toBe(false);
  await waitFor(() => !isRunning(Number(readFileSync(pidFile, 'utf8'))));
});
