// What a node that has started tells its user: who it is, and how to go on.

import packageJson from '../../../package.json' with { type: 'json' };
import { printable } from '../../base/index.ts';
import { formatAddress, isLoopback, parseAddress } from '../../net/index.ts';
import type { NodeConfig, RunningNode } from '../../node/index.ts';
import { alignColumns } from '../output.ts';
import { colour } from '../terminal.ts';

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

export function bannerOf(node: RunningNode, config: NodeConfig, hasConsole: boolean): string {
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
