// The secret of a process that serves. The first one on a machine makes it.

import { existsSync } from 'node:fs';
import { printable } from '../../base/index.ts';
import { defaultSecretFile, loadSecret } from '../../net/index.ts';
import { printLine } from '../terminal.ts';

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
