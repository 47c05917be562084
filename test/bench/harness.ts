// Runs the benchmark's harness in a folder of its own.

import { chmodSync, readFileSync, readdirSync, symlinkSync } from 'node:fs';
import { execFileSync } from 'node:child_process';
import { join, resolve } from 'node:path';
import type { Results } from '../../bench/results.ts';
import { MAPLEJUICE, start } from '../support/command.ts';
import { temporaryFolder, type Files } from '../support/folders.ts';

const HARNESS = resolve(import.meta.dirname, '../../bench/main.ts');
/** A script that runs the real command. The benchmark clears its processes' variables, so it sets the tests' cache again. */
export const REAL = `export NODE_COMPILE_CACHE='${process.env.NODE_COMPILE_CACHE}'\nexec ${MAPLEJUICE.map((word) => `'${word}'`).join(' ')} "$@"`;

/** Starts the harness on a PATH that has sort and awk, and no other peer. `script` stands for the binary. */
export function startBench(args: string[], script = REAL, files: Files = {}) {
  const folder = temporaryFolder({ ...files, subject: `#!/bin/sh\n${script}\n` });
  chmodSync(join(folder, 'subject'), 0o755);
  const tools = execFileSync('bash', ['-c', 'type -P sort awk bash cat sha256sum'], { encoding: 'utf8' });
  for (const path of tools.trim().split('\n')) symlinkSync(path, join(folder, path.split('/').at(-1)!));
  const options = ['--size', '64K', '--runs', '1', '--binary', 'subject', '--out', 'out'];
  const running = start([process.execPath, HARNESS, ...options, ...args], {
    cwd: folder,
    env: { PATH: folder, INIT_CWD: folder, NODE_EXTRA_CA_CERTS: undefined },
  });
  const read = (name: string) => readFileSync(join(folder, 'out', name), 'utf8');
  return {
    ...running,
    folder,
    read,
    results: () => JSON.parse(read('results.json')) as Results,
    scratchFolders: () => readdirSync(join(folder, 'out')).filter((name) => name.startsWith('scratch')),
  };
}

export async function bench(...args: Parameters<typeof startBench>) {
  const running = startBench(...args);
  return { ...running, ...(await running.outcome) };
}
