// `maplejuice keygen`: prints a new secret, and stores nothing.

import { generateSecret } from '../../net/index.ts';
import type { Invocation } from '../command-entry.ts';
import { report } from '../output.ts';

export function keygen({ flags }: Invocation): Promise<void> {
  const secret = generateSecret();
  return report(flags, { secret }, [secret]);
}
