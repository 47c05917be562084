// Where secrets come from: the first server on a machine makes and stores one, and `keygen` prints one.

import { existsSync } from 'node:fs';
import { printable } from '../../base/index.ts';
import { defaultSecretFile, generateSecret, loadSecret } from '../../net/secret.ts';
import type { Invocation } from '../command-entry.ts';
import { printLine, report } from '../terminal.ts';

export function takeSecret(file: string | undefined): string {
  const path = file ?? defaultSecretFile();
  const wasThere = existsSync(path);
  const secret = loadSecret({ file, create: true });
  if (!wasThere && existsSync(path))
    printLine(`Made a new secret in ${printable(path)}. Every machine of a cluster needs the same one.`);
  // From here on, no thread or child process inherits it by accident.
  delete process.env.MAPLEJUICE_SECRET;
  return secret;
}

export function keygen({ flags }: Invocation): Promise<void> {
  const secret = generateSecret();
  return report(flags, { secret }, [secret]);
}
