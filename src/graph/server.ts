// A graph server: its replica of one partition, its lines to the other servers, and its client port.

import type { Log } from '../base/index.ts';
import {
  Router,
  RpcClient,
  RpcError,
  formatAddress,
  listen,
  listenHttp,
  parseAddress,
  type ClusterKeys,
  type HostAndPort,
} from '../net/index.ts';
import { Graph } from './graph.ts';
import { createApi } from './http-api.ts';
import { describePlace, isSamePosition, numbersUpTo, type Layout } from './layout.ts';
import { TIMINGS } from './limits.ts';
import { openChannel, ping } from './methods.ts';
import { DataFolder } from './data-folder.ts';
import { PartitionReplica, Peers } from './partition-replica.ts';
import { Channel, localCaller, serveChannel } from './channel.ts';
import { PartitionClient } from './partition-client.ts';

export interface ServerOptions {
  layout: Layout;
  dataPath: string;
  http: HostAndPort;
  /** Absent for a server that stands alone. By default it listens on the host of its own address in the layout. */
  rpc: { keys: ClusterKeys; bindHost: string | undefined } | undefined;
  log: Log;
}

export interface GraphServer {
  url: string;
  /** Rejects if the server cannot go on. */
  failure: Promise<never>;
  stop(): Promise<void>;
}

function connect(
  { layout, rpc, log }: ServerOptions,
  router: Router,
  resources: AsyncDisposableStack,
): { clients: PartitionClient[]; peers: Peers } {
  if (!rpc)
    return {
      clients: [new PartitionClient(1, [localCaller(router)], TIMINGS)],
      peers: new Peers(new Map(), log),
    };
  const client = new RpcClient(rpc.keys);
  resources.defer(() => client.close());
  const channelTo = (partition: number, replica: number): Channel => {
    const addresses = layout.addresses[partition - 1]!;
    const position = {
      partition,
      partitionCount: layout.partitionCount,
      replica,
      replicaCount: addresses.length,
    };
    const channel = new Channel(client, addresses[replica - 1]!, position);
    resources.defer(() => channel.close());
    return channel;
  };
  const clients = layout.addresses.map((addresses, index) => {
    const partition = index + 1;
    const callers = numbersUpTo(addresses.length).map((replica) =>
      partition === layout.partition && replica === layout.replica
        ? localCaller(router)
        : channelTo(partition, replica),
    );
    return new PartitionClient(partition, callers, TIMINGS);
  });
  const others = numbersUpTo(layout.replicaCount).filter((replica) => replica !== layout.replica);
  const channels = new Map(others.map((replica) => [replica, channelTo(layout.partition, replica)]));
  return { clients, peers: new Peers(channels, log) };
}

async function listenForServers(
  { layout, rpc, log }: ServerOptions,
  router: Router,
  resources: AsyncDisposableStack,
): Promise<void> {
  if (!rpc) return;
  const address = layout.addresses[layout.partition - 1]![layout.replica - 1]!;
  const listenerRouter = new Router();
  listenerRouter.handleStream(openChannel, (expected, calls) => {
    // Replicas may be added one server at a time.
    if (isSamePosition({ ...expected, replicaCount: layout.replicaCount }, layout))
      return serveChannel(router, calls);
    throw new RpcError(
      'wrong-node',
      `it is ${describePlace(layout)}, not ${describePlace(expected)}. Give every server the same -l.`,
    );
  });
  const { host, port } = parseAddress(address);
  const listener = await listen({
    host: rpc.bindHost ?? host,
    port,
    keys: rpc.keys,
    router: listenerRouter,
    log,
    portOptions: { port: '-l', bind: '--bind' },
  });
  resources.defer(() => listener.close());
}

function statusOf(
  { partition, partitionCount, replica, replicaCount }: Layout,
  ownReplica: PartitionReplica,
): object {
  const { graph, prepared, decisions } = ownReplica.state;
  return {
    partition,
    partitions: partitionCount,
    replica,
    replicas: replicaCount,
    leader: ownReplica.isLeader,
    voter: ownReplica.isVoter,
    nodes: graph.nodeCount,
    edges: graph.edgeCount,
    prepared: prepared.size,
    unconfirmed: decisions.size,
    memory_bytes: graph.sizeBytes,
    disk_full: ownReplica.isDiskFull,
  };
}

export async function startGraphServer(options: ServerOptions): Promise<GraphServer> {
  const { layout, http, log } = options;
  await using resources = new AsyncDisposableStack();
  const folder = new DataFolder(options.dataPath, layout);
  const router = new Router();
  const { clients, peers } = connect(options, router, resources);
  const ownReplica = await PartitionReplica.start({
    position: layout,
    folder,
    peers,
    clientOf: (each) => clients[each - 1]!,
    log,
  });
  resources.defer(() => ownReplica.close());
  ownReplica.route(router);
  router.handle(ping, () => null);
  await listenForServers(options, router, resources);
  const hostNames = [http.host, ...layout.addresses.flat().map((address) => parseAddress(address).host)];
  const app = await createApi({
    graph: new Graph(clients),
    status: () => statusOf(layout, ownReplica),
    hostNames,
    log,
  });
  resources.defer(() => app.close());
  const port = await listenHttp(app, http, { port: 'PORT', bind: '--http-bind' });
  const running = resources.move();
  return {
    url: `http://${formatAddress({ ...http, port })}`,
    failure: ownReplica.failure,
    stop: () => running.disposeAsync(),
  };
}
