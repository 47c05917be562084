// `maplejuice search serve`: one process in one role, until it is told to stop.

import { once } from 'node:events';
import { UsageError, formatCount, printable, type Log } from '../../base/index.ts';
import { formatAddress } from '../../net/address.ts';
import { deriveKeys } from '../../net/secret.ts';
import { refuseWords, serverConfigOf, type MasterConfig, type ShardConfig } from '../../search/config.ts';
import { openShard, readManifest } from '../../search/index-files.ts';
import { startMaster } from '../../search/master.ts';
import { ShardServer } from '../../search/shard-server.ts';
import type { Invocation } from '../command-entry.ts';
import { secretFileOf } from '../connection.ts';
import { serverStopper } from '../interruption.ts';
import { takeSecret } from '../node/secret.ts';
import { printError, printJson, printLine, printWarning } from '../terminal.ts';
import { settingsOf, withIndex, type IndexAccess, type SettingFlags } from './settings.ts';

const LOG: Log = { info: (message) => printLine(printable(message)), warn: printWarning, error: printError };

interface RunningServer {
  /** What `--json` prints when the server has started. */
  description: object;
  /** What is printed instead without `--json`. */
  sentence: string;
  /** Rejects if the server cannot go on. */
  ended?: Promise<void>;
  stop(): Promise<void>;
}

async function runMaster(config: MasterConfig, { keys }: IndexAccess): Promise<RunningServer> {
  const { port, httpPort, stop } = await startMaster({ ...config, keys, log: LOG });
  const address = formatAddress({ ...config.service, port });
  const url = `http://${formatAddress({ ...config.http, port: httpPort })}/`;
  return {
    description: { role: 'master', address, url },
    sentence: `The master serves ${url}, and takes shard servers on ${address}.`,
    stop,
  };
}

function checkShards({ shards, shard, index }: ShardConfig, count: number): void {
  const fact = `${index} has ${formatCount(count, 'shard')}`;
  if (shards !== undefined && shards !== count)
    throw new UsageError(
      `GCAShards is ${shards}, but ${fact}. Correct it, or make the index again with --shards ${shards}.`,
    );
  if (shard >= count) throw new UsageError(`GCAShardID is ${shard}, but ${fact}, numbered from 0.`);
}

async function runShard(config: ShardConfig, access: IndexAccess): Promise<RunningServer> {
  const { role, shard } = config;
  const { index, file } = await withIndex(config.index, access, async (source) => {
    const manifest = await readManifest(source);
    checkShards(config, manifest.shards);
    return { index: manifest, file: await openShard(source, manifest, config) };
  });
  const server = await ShardServer.start({ ...config, index, file, keys: access.keys, log: LOG });
  const address = formatAddress({ ...config.service, port: server.port });
  return {
    description: { role, shard, address, index: index.id },
    sentence: `Serving ${role} shard ${shard} of ${config.index} on ${address}.`,
    ended: server.ended,
    stop: () => server.stop(),
  };
}

export async function serve(invocation: Invocation<SettingFlags & { supervised?: boolean }>): Promise<void> {
  const { settings, words } = settingsOf(invocation);
  refuseWords(words);
  const config = serverConfigOf(settings);
  const keys = deriveKeys(takeSecret(secretFileOf({ secretFile: settings['secret-file'] })));
  const { signal } = serverStopper(invocation.signal, invocation.flags.supervised === true);
  const access = { settings, keys, signal, isQuiet: invocation.flags.json === true };
  let running: RunningServer | undefined;
  try {
    running = await (config.role === 'master' ? runMaster(config, access) : runShard(config, access));
    if (invocation.flags.json) printJson(running.description, process.stdout);
    else LOG.info(running.sentence);
    if (!signal.aborted) await Promise.race([once(signal, 'abort'), running.ended ?? once(signal, 'abort')]);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    await running?.stop();
    if (invocation.flags.supervised) process.stdin.destroy();
  }
}
