// `maplejuice node`: starts a node, prints how to go on, offers a console if there is a terminal, and stops the
// node.

import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import packageJson from '../../../package.json' with { type: 'json' };
import { MIB, OperationError, UnavailableError, causeOf, printable } from '../../base/index.ts';
import { formatAddress, isLoopback, parseAddress } from '../../net/address.ts';
import { deriveKeys } from '../../net/secret.ts';
import { readNodeConfig, type NodeConfig } from '../../node/config.ts';
import { prepareNodeFolder } from '../../node/data-folder.ts';
import { openLog, type NodeLog } from '../../node/node-log.ts';
import { startNode, type RunningNode } from '../../node/node.ts';
import type { Invocation } from '../command-entry.ts';
import { serverStopper } from '../interruption.ts';
import { Prompt } from '../shell/console.ts';
import { alignColumns, colour, printError, printJson } from '../terminal.ts';
import { takeSecret } from './secret.ts';

function howToAddNodes(address: string, config: NodeConfig): string[] {
  if (isLoopback(parseAddress(address).host)) {
    return [
      `To add a node, run: maplejuice node --port ${config.port + 2} --join ${address}`,
      'Only this machine can reach it. To let others in, use --bind 0.0.0.0.',
    ];
  }
  return [
    `To add a machine, copy the secret there and run: maplejuice node --bind 0.0.0.0 --join ${address}`,
  ];
}

function howToGoOn(node: RunningNode, config: NodeConfig, hasConsole: boolean): string[] {
  const others = config.join.filter((listed) => listed !== node.describe().address);
  const howTo = (command: string): string =>
    hasConsole ? `type: ${command}` : `run: maplejuice ${command} --node ${node.localAddress}`;
  return [
    `This node is in no cluster yet${others.length > 0 ? `, and keeps trying ${others.join(', ')}` : ''}.`,
    `  To found one, ${howTo('introducer')}`,
    `  To join one, ${howTo('join HOST:PORT')}`,
  ];
}

function bannerOf(node: RunningNode, config: NodeConfig, hasConsole: boolean): string {
  const { id, address, dataFolder, cluster } = node.describe();
  const bound = formatAddress({ host: config.bind, port: config.port });
  const rows = [
    ['id', id],
    ['address', bound === address ? address : `${address} (listening on ${bound})`],
    ['data', printable(dataFolder)],
  ];
  return [
    colour.bold(`MapleJuice ${packageJson.version}`),
    ...alignColumns(rows).map((row) => `  ${row}`),
    ...(cluster ? howToAddNodes(address, config) : howToGoOn(node, config, hasConsole)),
    ...(hasConsole ? ['Type help for the commands.'] : []),
  ].join('\n');
}

interface NodeFlags {
  supervised?: boolean;
  service?: boolean;
  json?: boolean;
  /** The node's settings, which `readNodeConfig` checks. */
  [setting: string]: unknown;
}

const STOP_TIMEOUT_MS = 30_000;
const MAX_UNREAD_SCREEN_BYTES = MIB;
const PROCESS_STATUS_FILE = '/proc/self/stat';

/** After `maplejuice node &`, touching the terminal would suspend the node. */
function isInForeground(): boolean {
  if (!existsSync(PROCESS_STATUS_FILE)) return true;
  const fields = readFileSync(PROCESS_STATUS_FILE, 'latin1').replace(/^.*\) /s, '');
  const [, , group, , , terminalGroup] = fields.split(' ');
  return group === terminalGroup || terminalGroup === '-1';
}

/** Resolves when the node has stopped. Rejects on a fault of the node, or of any code in this thread. */
async function endOf(node: RunningNode, log: NodeLog): Promise<void> {
  try {
    await Promise.race([node.ended, new Promise((_, reject) => process.on('uncaughtException', reject))]);
  } catch (error) {
    const isExplained = error instanceof OperationError;
    log.error(`The node failed: ${!isExplained && error instanceof Error ? error.stack : causeOf(error)}`);
    if (isExplained) throw error;
    throw new OperationError(`The node failed: ${causeOf(error)}. See ${log.path}, and start it again.`);
  }
}

function limitStopTime(): void {
  setTimeout(() => {
    printError('The node did not stop in time, and was ended. All that it acknowledged is on disk.');
    process.exit(1);
  }, STOP_TIMEOUT_MS).unref();
}

export async function serve(invocation: Invocation<NodeFlags>): Promise<void> {
  const { flags } = invocation;
  const config = readNodeConfig({ flags, env: process.env, cwd: process.cwd() });
  const hasConsole = !config.headless && process.stdin.isTTY && process.stderr.isTTY && isInForeground();
  const stopping = serverStopper(invocation.signal, flags.supervised === true);
  if (!hasConsole) process.on('SIGINT', () => stopping.abort());
  const { signal } = stopping;
  const secret = takeSecret(config.secretFile);
  const prompt = new Prompt();
  const print = (text: string): void => {
    if (process.stderr.writableLength < MAX_UNREAD_SCREEN_BYTES) prompt.print(text);
  };
  const onNotice = (sentence: string): void => print(printable(sentence));
  const echo = config.log2screen ? print : undefined;
  prepareNodeFolder(config.data);
  const log = openLog({ folder: config.data, secret, echo, onTrouble: onNotice });

  const runUntilStopped = async (node: RunningNode): Promise<void> => {
    if (signal.aborted) return;
    const json = flags.json === true;
    if (json) printJson(node.describe(), process.stdout);
    else print(bannerOf(node, config, hasConsole));
    if (hasConsole) await prompt.run({ address: node.localAddress, secret, json, signal }, 'stop this node');
    else await once(signal, 'abort');
  };

  try {
    const node = await startNode({ config, keys: deriveKeys(secret), log, onNotice });
    const end = endOf(node, log);
    await Promise.race([end, runUntilStopped(node)]).finally(async () => {
      stopping.abort();
      limitStopTime();
      await Promise.allSettled([node.stop()]);
    });
    await end;
  } catch (error) {
    // A service manager does not restart after status 2, but a port or address that is missing at boot may come soon.
    if (flags.service && error instanceof UnavailableError) throw new OperationError(error.message);
    throw error;
  } finally {
    if (flags.supervised) process.stdin.destroy();
    await log.close();
  }
}
