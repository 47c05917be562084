// Finds the programs of other systems: those that .ci/install-interop installed, or else those on PATH.

import { spawnSync } from 'node:child_process';
import { delimiter, resolve } from 'node:path';

const INSTALLED = resolve(import.meta.dirname, '../../build/out/interop/bin');

/** Give these variables to whatever starts Python, Java or Spark. */
export const INTEROP_ENV = { PATH: `${INSTALLED}${delimiter}${process.env.PATH}` };

/** Returns what the command prints. If it fails, the error says to install the conda-forge packages named. */
export function requireCommand([program = '', ...args]: string[], packages: string): string {
  const { status, stdout } = spawnSync(program, args, {
    env: { ...process.env, ...INTEROP_ENV },
    encoding: 'utf8',
  });
  if (status === 0) return stdout.trim();
  throw new Error(
    `These tests need ${packages}. Run .ci/install-interop, or install that yourself and put it on PATH.`,
  );
}
