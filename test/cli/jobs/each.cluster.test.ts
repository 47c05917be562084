// `maplejuice each` on a cluster, with local and SDFS inputs and outputs.

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { clusterForFile } from '../../support/cluster.ts';
import { writeFiles } from '../../support/folders.ts';
import { ANY_FILES, Project, filesIn, testEach, type Run } from './each.ts';

const cluster = clusterForFile(2, { env: { MAPLEJUICE_THREADS: '2' } });
const run: Run = (args, options) => cluster.run([...args, '--node', cluster.nodes[0].address], options);

testEach(run);

test('any files go from SDFS to SDFS, under their names below a folder or a pattern', async () => {
  const project = new Project(run, ANY_FILES);
  await cluster.ok(['putdir', project.path('in'), 'any/in']);
  await project.ok('cat {in}', ['sdfs:any/in', '-o', 'sdfs:copies/{name}']);
  await cluster.ok(['getdir', 'copies', project.path('out')]);
  expect(filesIn(project.path('out'))).toEqual(filesIn(project.path('in')));
  const inputs = ['sdfs:any/*/sub/*.bin', 'sdfs:any/in/sub/large.bin', 'sdfs:/any/in/sub/'];
  const names = 'in/sub/large.bin\nlarge.bin\nlarge.bin\n';
  expect((await project.ok('echo {name}', inputs)).stdout).toBe(names);
  expect((await project.ok('echo {name}', [...inputs, '--sample', '3'])).stdout).toBe(names);
  const again = await project.each('NOTE {name}', ['sdfs:any/in', '-o', 'sdfs:copies/{name}']);
  expect(again).toMatchObject({ status: 2, stderr: expect.stringContaining('already exists') });
  expect(project.takeRuns()).toEqual([]);
});

test('a detached job is listed as each, and wait fetches its files', async () => {
  const project = new Project(run, { list: 'a\nb\n' });
  await cluster.ok(['put', project.path('in/list'), 'list']);
  const id = (
    await project.ok('echo {line}', ['--lines', 'sdfs:list', '-o', 'out/{line}.txt', '--detach'])
  ).stdout.trim();
  await cluster.ok(['wait', id, '-o', `${project.path('out')}/`]);
  expect(filesIn(project.path('out'))).toEqual({ 'a.txt': 'a\n', 'b.txt': 'b\n' });
  expect(await cluster.json(['jobs'])).toContainEqual(expect.objectContaining({ id, command: 'each' }));
});

test('the master refuses a clash among inputs that an earlier job has yet to write', async () => {
  const project = new Project(run, { 'a.png': '1', 'a.gif': '2' });
  const gated = 'until [ -e HERE/open ]; do sleep 0.05; done; cat';
  await project.ok(gated, ['in', '-o', 'sdfs:first/{name}', '--detach']);
  const second = await project.ok('NOTE {name}', ['sdfs:first', '-o', 'sdfs:second/{path}.jpg', '--detach']);
  writeFiles(project.folder, { open: '' });
  expect(await cluster.run(['wait', second.stdout.trim()])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('would have the same output'),
  });
  expect(existsSync(join(project.folder, 'runs'))).toBe(false);
});

test('an item that outlasts its time-out while it logs is not started on a second node', async () => {
  const project = new Project(run, { a: '' });
  await project.ok('NOTE {name}; for n in $(seq 25); do echo $n >&2; sleep 0.1; done', [
    'in',
    '--task-timeout',
    '1',
  ]);
  expect(project.takeRuns()).toEqual(['a']);
});
