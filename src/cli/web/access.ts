// `maplejuice dashboard` and `maplejuice token`.

import { formatAddress, httpTokens, isLoopback, parseAddress } from '../../net/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { report } from '../output.ts';
import { printLine } from '../terminal.ts';

const WILDCARDS = ['0.0.0.0', '::'];

/** It asks no node, so that Prometheus can be set up before the cluster is. */
export function printToken({ cluster, flags }: ClusterInvocation): Promise<void> {
  const access = flags.write ? 'write' : 'read';
  const token = httpTokens(cluster.keys)[access];
  return report(flags, { token, access }, [token]);
}

export async function printLink({ cluster, flags }: ClusterInvocation): Promise<void> {
  const reached = await cluster.identifyAny();
  const { host: bind, port } = parseAddress(reached.node.httpAddress);
  const asked = parseAddress(reached.address).host;
  const address = formatAddress({ host: WILDCARDS.includes(bind) ? asked : bind, port });
  // A browser sends what follows the # to no server, so no log or proxy sees the token.
  const url = `http://${address}/#token=${httpTokens(cluster.keys).read}`;
  await report(flags, { url }, [url]);
  if (isLoopback(bind) && !isLoopback(asked) && !flags.json) {
    printLine(
      `The link works on ${asked} itself. From another machine, first run: ssh -N -L ${port}:${address} ${asked}\n` +
        'Or start the node with --http-bind 0.0.0.0.',
    );
  }
}
