// `maplejuice graph serve`: starts a server, says where it is, and runs until it is stopped.

import { once } from 'node:events';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { logThrough, printable, readWholeNumber } from '../../base/index.ts';
import { describePosition, readLayout } from '../../graph/layout.ts';
import { startGraphServer } from '../../graph/server.ts';
import { LOOPBACK, MAX_PORT } from '../../net/address.ts';
import { deriveKeys } from '../../net/secret.ts';
import type { Invocation } from '../command-entry.ts';
import { secretFileOf } from '../connection.ts';
import { serverStopper } from '../interruption.ts';
import { takeSecret } from '../node/secret.ts';
import { printJson, printLine, printWarning } from '../terminal.ts';

type ServeFlags = Parameters<typeof readLayout>[0] & {
  data?: string;
  httpBind?: string;
  bind?: string;
  secretFile?: string;
  json?: boolean;
};

export async function serve({
  operands,
  flags,
  signal: interruption,
}: Invocation<ServeFlags>): Promise<void> {
  const port = readWholeNumber('PORT', operands[0] ?? '', 1, MAX_PORT);
  const layout = readLayout(flags);
  const dataPath = resolve(flags.data || join(homedir(), '.maplejuice', `graph-${port}`));
  if (layout.replicaCount % 2 === 0)
    printWarning(`${layout.replicaCount} replicas survive no more failures than ${layout.replicaCount - 1}.`);
  const { signal } = serverStopper(interruption, false);
  const log = logThrough((level, message) =>
    printLine(`${new Date().toISOString()} ${level.toUpperCase()} ${printable(message)}`),
  );
  const hasPeers = layout.addresses.flat().length > 1;
  const rpc = hasPeers
    ? { keys: deriveKeys(takeSecret(secretFileOf(flags))), bindHost: flags.bind }
    : undefined;
  const http = { host: flags.httpBind || LOOPBACK, port };
  const server = await startGraphServer({ layout, dataPath, http, rpc, log });
  try {
    const { url } = server;
    const { partition, replica } = layout;
    if (flags.json) printJson({ url, partition, replica, data: dataPath }, process.stdout);
    else printLine(printable(`Serving ${describePosition(layout)} at ${url}, from ${dataPath}.`));
    if (!signal.aborted) await Promise.race([server.failure, once(signal, 'abort')]);
  } finally {
    await server.stop();
  }
}
