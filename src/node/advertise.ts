// Chooses the address that a node gives out. The machine's name is no guide: it often resolves to 127.0.1.1.

import { BlockList, isIPv4 } from 'node:net';
import { networkInterfaces, type NetworkInterfaceInfo } from 'node:os';
import { UnavailableError } from '../base/index.ts';
import { parseAddress } from '../net/index.ts';
import type { NodeConfig } from './config.ts';

const LOOPBACK_OF_WILDCARD = new Map([
  ['0.0.0.0', '127.0.0.1'],
  ['::', '::1'],
]);

/** Bridges to this machine's own containers and guests, which other machines cannot reach. */
const LOCAL_BRIDGE = /^(docker|br-|virbr|lxcbr|lxdbr|cni|podman)/;

/** Where the node reaches itself. */
export function localHost(bind: string): string {
  return LOOPBACK_OF_WILDCARD.get(bind) ?? bind;
}

function isOnSubnet({ address, cidr }: NetworkInterfaceInfo, host: string): boolean {
  const subnet = new BlockList();
  subnet.addSubnet(address, Number(cidr?.split('/')[1] ?? 32));
  return isIPv4(host) && subnet.check(host);
}

export function advertisedHost(
  { advertise, bind, join }: Pick<NodeConfig, 'advertise' | 'bind' | 'join'>,
  interfaces: NodeJS.Dict<NetworkInterfaceInfo[]> = networkInterfaces(),
): string {
  if (advertise !== undefined) return advertise;
  if (!LOOPBACK_OF_WILDCARD.has(bind)) return bind;
  const outward = Object.entries(interfaces)
    .flatMap(([name, infos = []]) => (LOCAL_BRIDGE.test(name) ? [] : infos))
    .filter(({ internal, family }) => !internal && family === 'IPv4');
  const nearPeers = outward.filter((info) => join.some((peer) => isOnSubnet(info, parseAddress(peer).host)));
  const [only, ...others] = (nearPeers.length > 0 ? nearPeers : outward).map(({ address }) => address);
  if (only !== undefined && others.length === 0) return only;
  const found =
    only === undefined ? 'no outward IPv4 address' : `several addresses (${[only, ...others].join(', ')})`;
  throw new UnavailableError(
    `This machine has ${found}. Say where the other nodes reach it with --advertise HOST.`,
  );
}
