import { readFileSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startCluster } from '../../support/cluster.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { isRunning, waitFor } from '../../support/waiting.ts';
import { scratchOf } from './shared-cluster.ts';

function descendantsOf(pid: number): number[] {
  const tasks = readdirSync(`/proc/${pid}/task`);
  const children = tasks.flatMap(
    (task) => readFileSync(`/proc/${pid}/task/${task}/children`, 'utf8').match(/\d+/g) ?? [],
  );
  return children.map(Number).flatMap((child) => [child, ...descendantsOf(child)]);
}

test.each([
  ['SIGKILL', 'a command', ['--maple', 'timeout 120 sh -c \'echo $$ > "$NOTE"; exec sleep 120\' | cat']],
  ['SIGKILL', 'a module', ['loop.mjs']],
  ['SIGTERM', 'a module', ['loop.mjs']],
] as const)('after %s to its node, %s is gone, and so is its scratch', async (signal, _, args) => {
  const cluster = await startCluster(1);
  const node = cluster.nodes[0]!;
  const module = `import { writeFileSync } from 'node:fs';
    export function maple() { writeFileSync(process.env.NOTE, String(process.pid)); for (;;); }`;
  const cwd = temporaryFolder({ in: 'x\n', 'loop.mjs': module });
  const note = join(cwd, 'pid');
  cluster.begin(['run', ...args, 'in', '--env', `NOTE=${note}`], { cwd });
  const program = await waitFor(() => Number(readFileSync(note, 'utf8')));
  const family = await waitFor(() => descendantsOf(node.process.child.pid!));
  expect(family).toContain(program);
  expect(scratchOf(node)).toHaveLength(1);

  await node.kill(signal);
  await waitFor(() => !family.some(isRunning));
  expect(scratchOf(node)).toHaveLength(signal === 'SIGKILL' ? 1 : 0);

  // A node with no cluster to resume the job must still clean up what its last process left.
  for (const name of ['node.json', 'consensus', 'blocks'])
    rmSync(join(node.dataFolder, name), { recursive: true });
  await node.start({ args: [] });
  await waitFor(() => scratchOf(node).length === 0);
});

test('after SIGKILL to its node, a module is gone although a spare process was started after it', async () => {
  const cluster = await startCluster(1);
  const node = cluster.nodes[0]!;
  const module = `import { writeFileSync } from 'node:fs';
    export function maple() { writeFileSync(process.env.NOTE, String(process.pid)); for (;;); }`;
  const cwd = temporaryFolder({ in: 'x\n', 'loop.mjs': module });
  const note = join(cwd, 'pid');
  cluster.begin(['run', 'loop.mjs', 'in', '--env', `NOTE=${note}`], { cwd });
  const program = await waitFor(() => Number(readFileSync(note, 'utf8')));
  const isSpare = (pid: number) =>
    pid !== program && readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes('__module-process');
  const spare = await waitFor(() => descendantsOf(node.process.child.pid!).find(isSpare));
  // Otherwise the spare could end by itself before the watchdog has seen it.
  process.kill(spare, 'SIGSTOP');
  await node.kill();
  await waitFor(() => !isRunning(program) && !isRunning(spare));
});
