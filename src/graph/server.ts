// A graph server: its replica of one partition, its channels to the other servers, and its HTTP port.

import type { Log } from '../base/index.ts';
import { formatAddress, parseAddress, type HostAndPort } from '../net/address.ts';
import { Channel, localCaller, serveChannel, type Caller } from '../net/channel.ts';
import { listenHttp } from '../net/http-app.ts';
import { RpcError } from '../net/method.ts';
import { RpcClient } from '../net/rpc-client.ts';
import { Router, listen } from '../net/rpc-server.ts';
import type { ClusterKeys } from '../net/secret.ts';
import { RaftTransport } from '../raft/transport.ts';
import { DataFolder, replicaNumberOf } from './data-folder.ts';
import { Graph } from './graph.ts';
import { createApi } from './http-api.ts';
import { describePosition, isSamePosition, numbersUpTo, type Layout } from './layout.ts';
import { TIMINGS } from './limits.ts';
import { openChannel, ping } from './methods.ts';
import { PartitionClient } from './partition-client.ts';
import { PartitionReplica, Peers } from './partition-replica.ts';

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

interface Network {
  clients: PartitionClient[];
  peers: Peers;
  transport: RaftTransport;
}

function connect(
  { layout, rpc, log }: ServerOptions,
  selfId: string,
  router: Router,
  resources: AsyncDisposableStack,
): Network {
  const { partitionCount, addresses } = layout;
  const rpcClient = rpc && resources.adopt(new RpcClient(rpc.keys), (client) => client.close());
  // A server that has no RPC client stands alone, and so opens no channel.
  const newChannel = (partition: number, replica: number): Channel => {
    const replicas = addresses[partition - 1]!;
    const address = replicas[replica - 1]!;
    const position = { partition, partitionCount, replica, replicaCount: replicas.length };
    return new Channel({
      address,
      open: (options) => rpcClient!.open({ address }, openChannel, position, options),
    });
  };
  const callerOf = (partition: number, replica: number): Caller =>
    partition === layout.partition && replica === layout.replica
      ? localCaller(router)
      : resources.adopt(newChannel(partition, replica), (channel) => channel.close());

  const clients = numbersUpTo(partitionCount).map((partition) => {
    const replicas = numbersUpTo(addresses[partition - 1]?.length ?? 1);
    return new PartitionClient(
      partition,
      replicas.map((replica) => callerOf(partition, replica)),
      TIMINGS,
    );
  });
  const others = numbersUpTo(layout.replicaCount).filter((replica) => replica !== layout.replica);
  const peers = new Peers(
    new Map(others.map((replica) => [replica, callerOf(layout.partition, replica)])),
    log,
  );
  const addressOf = (id: string): string | undefined =>
    addresses[layout.partition - 1]?.[replicaNumberOf(id) - 1];
  const transport = new RaftTransport({
    self: { id: selfId, address: addressOf(selfId) ?? '' },
    addressOf,
    connect: ({ id }) => newChannel(layout.partition, replicaNumberOf(id)),
  });
  resources.defer(() => transport.close());
  return { clients, peers, transport };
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
      `it is ${describePosition(layout)}, not ${describePosition(expected)}. Give every server the same -l.`,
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
  const { clients, peers, transport } = connect(options, folder.id, router, resources);
  const ownReplica = await PartitionReplica.start({
    position: layout,
    folder,
    peers,
    transport,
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
