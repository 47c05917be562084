// What packaging could break. With MAPLEJUICE_BINARY set, these run a lone copy of the binary.

import { copyFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { MAPLEJUICE, start } from '../support/command.ts';
import { temporaryFolder, type Files } from '../support/folders.ts';

async function runAlone(args: string[], files: Files, variables: string[] = []) {
  const cwd = temporaryFolder({ 'in.txt': 'b a b\n', ...files });
  let command = MAPLEJUICE;
  if (process.env.MAPLEJUICE_BINARY) {
    command = [join(cwd, 'maplejuice')];
    copyFileSync(MAPLEJUICE[0], command[0]);
  }
  const words = ['env', '-i', ...variables, ...command, 'run', ...args, 'in.txt'];
  const { status, stdout, stderr } = await start(words, { cwd }).outcome;
  expect(status, stderr).toBe(0);
  return stdout;
}

test('a built-in job runs with an empty environment', async () => {
  expect(await runAlone(['wordcount'], {})).toBe('a\t1\nb\t2\n');
});

test('executables run with an empty environment', async () => {
  expect(await runAlone(['--maple', "tr ' ' '\\n'", '--juice', 'uniq'], {})).toBe('a\nb\n');
});

test.each([
  ['job.mjs', 'export function maple(line, emit)'],
  [
    'job.ts',
    "import type { Emit } from 'maplejuice';\nexport function maple(line: string, emit: Emit): void",
  ],
  ['job.cjs', 'exports.maple = (line, emit) =>'],
])('the module %s runs with an empty environment', async (name, opening) => {
  const source = `${opening} { emit(line.toUpperCase(), 1); }`;
  expect(await runAlone([`./${name}`], { [name]: source })).toBe('B A B\t1\n');
});

test('a module that starts node, or any other program, gets the real one', async () => {
  const source = `
    import { exec, execFileSync, spawnSync } from 'node:child_process';
    import { promisify } from 'node:util';
    export async function maple(line, emit) {
      emit('direct', execFileSync('node', ['-p', '"one"']).toString().trim());
      emit('grep', spawnSync('grep', ['-c', 'b'], { input: line }).stdout.toString().trim());
      emit('shell', (await promisify(exec)('node -p process.env.PKG_EXECPATH')).stdout.trim());
    }`;
  const path = `PATH=${dirname(process.execPath)}:${process.env.PATH}`;
  expect(await runAlone(['./job.mjs'], { 'job.mjs': source }, [path])).toBe(
    'direct\tone\ngrep\t1\nshell\tundefined\n',
  );
});
