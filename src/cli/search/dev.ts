// `maplejuice search dev`: a whole search service on this machine, one process a server.

import { once } from 'node:events';
import { OperationError, UsageError, formatCount, readWholeNumber, shellWord } from '../../base/index.ts';
import { MAX_PORT } from '../../net/address.ts';
import { retry } from '../../net/retry.ts';
import { deriveKeys } from '../../net/secret.ts';
import { DEFAULT_HTTP_PORT } from '../../search/config.ts';
import { SHARD_ROLES, readManifest, type Manifest } from '../../search/index-files.ts';
import type { Status } from '../../search/master.ts';
import type { Invocation } from '../command-entry.ts';
import { nodeOf, secretFileOf } from '../connection.ts';
import { takeSecret } from '../node/secret.ts';
import { Supervisor } from '../supervisor.ts';
import { alignColumns, colour, printLine, printWarning, report } from '../terminal.ts';
import { askMaster } from './query.ts';
import { settingsOfFlags, withIndex, type SettingFlags } from './settings.ts';

const MAX_SERVERS = 128;
const POLL_INTERVAL_MS = 50;

interface DevFlags extends SettingFlags {
  replicas?: string;
  httpPort?: string;
}

/** What `search serve --json` prints. Only the master has a URL, and only the others have a shard. */
interface StartedServer {
  role: string;
  shard?: number;
  address: string;
  url?: string;
  pid?: number;
}

async function startServer(
  supervisor: Supervisor,
  title: string,
  settings: Record<string, string | number>,
): Promise<StartedServer> {
  const flags = Object.entries(settings).map(([key, value]) => `-${key}=${value}`);
  const server = supervisor.start({ title, args: ['search', 'serve', ...flags] });
  return { ...(JSON.parse(await server.started) as StartedServer), pid: server.pid };
}

async function awaitServers(address: string, count: number, signal: AbortSignal): Promise<void> {
  const until = ({ servers }: Status): boolean => servers.length >= count;
  await retry({ maxWaitMs: Infinity, signal, intervalMs: POLL_INTERVAL_MS, until }, () =>
    askMaster<Status>(address, '/status', 'servers', signal),
  );
}

async function announce(
  servers: StartedServer[],
  address: string,
  { documents, shards }: Manifest,
  json = false,
): Promise<void> {
  const url = `http://${address}/`;
  if (json) return report({ json }, { url, servers }, []);
  const rows = servers.map(({ role, shard, address: own, pid }) => [
    shard === undefined ? role : `${role} shard ${shard}`,
    own,
    `pid ${pid}`,
  ]);
  const naming = address === `127.0.0.1:${DEFAULT_HTTP_PORT}` ? '' : ` --server ${shellWord(address)}`;
  printLine(
    [
      `A search of ${formatCount(documents, 'document')} in ${formatCount(shards, 'shard')} is ${colour.green('ready')} at ${url}`,
      ...alignColumns(rows).map((row) => `  ${row}`),
      `In another terminal, try: maplejuice search query WORDS${naming}`,
      'Ctrl-C ends the servers.',
    ].join('\n'),
  );
}

/** A shard server's end is only reported, as the user may kill one to see the others cope. The master's is fatal. */
async function watch({ servers: [master, ...others], signal }: Supervisor): Promise<void> {
  for (const { ended } of others) void ended.then(({ message }) => signal.aborted || printWarning(message));
  const end = signal.aborted || (await Promise.race([once(signal, 'abort'), master?.ended]));
  if (end instanceof OperationError) throw end;
}

export async function dev(invocation: Invocation<DevFlags>): Promise<void> {
  const [index = ''] = invocation.operands;
  const { flags } = invocation;
  const settings = settingsOfFlags(flags);
  const replicas = readWholeNumber('--replicas', flags.replicas ?? '', 1, MAX_SERVERS / 2);
  const httpPort = readWholeNumber('--http-port', flags.httpPort ?? '', 0, MAX_PORT);
  const secret = takeSecret(secretFileOf(flags));
  await Supervisor.run(secret, invocation.signal, async (supervisor) => {
    const { signal } = supervisor;
    const access = { settings, keys: deriveKeys(secret), signal, isQuiet: flags.json === true };
    const manifest = await withIndex(index, access, readManifest);
    const count = SHARD_ROLES.length * manifest.shards * replicas;
    if (count > MAX_SERVERS)
      throw new UsageError(
        `That would be ${count} servers, and search dev runs ${MAX_SERVERS} at most. Use fewer --replicas or shards.`,
      );
    const ports = {
      MACE_PORT: 0,
      HTTP_PORT: httpPort,
      bind: '127.0.0.1',
      'http-bind': flags.httpBind ?? '127.0.0.1',
    };
    const master = await supervisor.unlessEnded(
      startServer(supervisor, 'The master', { GCARole: 'master', ...ports }),
    );
    const shared = { GCAMaster: master.address, GCAIndex: index, node: nodeOf(settings) };
    const starts = SHARD_ROLES.flatMap((role) =>
      Array.from({ length: manifest.shards * replicas }, (_, at) => Math.floor(at / replicas)).map((shard) =>
        startServer(supervisor, `A server of ${role} shard ${shard}`, {
          GCARole: role,
          GCAShardID: shard,
          ...shared,
        }),
      ),
    );
    const servers = await supervisor.unlessEnded(Promise.all(starts));
    const address = (master.url ?? '')
      .slice('http://'.length, -1)
      .replace(/^(0\.0\.0\.0|\[::\]):/, '127.0.0.1:');
    await supervisor.unlessEnded(awaitServers(address, count, signal));
    await announce([master, ...servers], address, manifest, flags.json);
    await watch(supervisor);
  });
}
