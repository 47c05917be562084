// One node of `maplejuice dev`.

import { devNull } from 'node:os';
import { join } from 'node:path';
import { printable } from '../../base/index.ts';
import { Supervised } from '../supervised.ts';
import { printLine } from '../terminal.ts';

export interface DevNodeOptions {
  port: number;
  /** The first node founds the cluster, and has none. */
  joinAddress: string | undefined;
  folder: string;
  secret: string;
  log2screen: boolean;
}

export class DevNode extends Supervised {
  readonly address: string;
  readonly dataFolder: string;

  constructor({ port, joinAddress, folder, secret, log2screen }: DevNodeOptions) {
    const address = `127.0.0.1:${port}`;
    const dataFolder = join(folder, `node-${port}`);
    const args = [
      ...['node', '--headless', '--port', String(port), '--data', dataFolder],
      ...(joinAddress ? ['--join', joinAddress] : ['--introducer']),
      ...(log2screen ? ['--log2screen'] : []),
      // A list that is meant for a real cluster must not lead these nodes into it.
      ...['--introducers', devNull],
    ];
    const onMessage = (line: string): void => printLine(`${address} ${printable(line)}`);
    super({ title: `The node at ${address}`, args, secret, onMessage });
    this.address = address;
    this.dataFolder = dataFolder;
  }
}
