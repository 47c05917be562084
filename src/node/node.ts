// Starts and stops a node: its data folder, its sockets, its threads, and the answers that need no cluster.

import { causeOf, pause, type Log } from '../base/index.ts';
import * as methods from '../client/cluster-methods.ts';
import { TaskIoLink } from '../jobs/executor/task-io-link.ts';
import { bindGossip, type Gossip } from '../membership/gossip-driver.ts';
import { formatAddress } from '../net/address.ts';
import { OWN_RELEASE } from '../net/protocol.ts';
import { RpcClient } from '../net/rpc-client.ts';
import { Router, errorReply } from '../net/rpc-server.ts';
import type { ClusterKeys } from '../net/secret.ts';
import { advertisedHost, localHost, type NodeConfig } from './config.ts';
import { DataFolder } from './data-folder.ts';
import { startHttpThread } from './http-thread.ts';
import { startIoThread } from './io-thread.ts';
import { Joiner } from './joining.ts';
import { Lifecycle } from './lifecycle.ts';
import { displayId } from './member-commands.ts';

const SEARCH_INTERVAL_MS = 500;

/** What a node has for as long as its process lives, whether it is a member or not. */
export interface NodeContext {
  readonly config: NodeConfig;
  readonly folder: DataFolder;
  /** The address at which the others reach this node. */
  readonly address: string;
  /** The address at which it reaches itself. */
  readonly localAddress: string;
  readonly rpc: RpcClient;
  readonly gossip: Gossip;
  readonly taskIo: TaskIoLink;
  readonly log: Log;
  /** Logs a sentence, and shows it to whoever started the node. */
  announce(message: string, level?: keyof Log): void;
  /** Stops the node because of a fault. */
  fail(error: Error): void;
}

export interface NodeOptions {
  config: NodeConfig;
  keys: ClusterKeys;
  log: Log;
  /** Gets each sentence that is meant for whoever started the node. The node log has it too. */
  onNotice(message: string): void;
}

export interface RunningNode {
  /** The address at which this process reaches the node. */
  readonly localAddress: string;
  /** Settles when the node has stopped, and rejects if a fault stopped it. */
  readonly ended: Promise<void>;
  describe(): methods.NodeDescription;
  stop(): Promise<void>;
}

function describe(
  { folder, address, config }: NodeContext,
  { services }: Lifecycle,
  { standing }: Joiner,
): methods.NodeDescription {
  const admission = services?.self.admission;
  const httpAddress = formatAddress({ host: config.httpBind, port: config.httpPort });
  const description = {
    id: address,
    nodeId: folder.id,
    address,
    httpAddress,
    dataFolder: folder.path,
    release: OWN_RELEASE,
    standing,
    cluster: null,
  };
  if (!admission) return description;
  const { clusterId, number, joinedMs } = admission;
  const cluster = { id: clusterId, number, joined: new Date(joinedMs).toISOString() };
  return { ...description, id: displayId(address, joinedMs), cluster };
}

function routeCalls(node: NodeContext, lifecycle: Lifecycle, joiner: Joiner): Router {
  const router = new Router(
    async (name, json, context) =>
      lifecycle.services?.self.router.dispatch(name, json, context) ?? errorReply(joiner.refusal()),
  );
  router.handle(methods.identify, () => describe(node, lifecycle, joiner));
  router.handle(methods.join, ({ address }) => joiner.command(address));
  router.handle(methods.leave, () => lifecycle.leave());
  router.handle(methods.found, async () => {
    const changed = await lifecycle.found();
    const cluster = `cluster ${describe(node, lifecycle, joiner).cluster?.id}`;
    const message = changed
      ? `${node.address} has founded ${cluster}.`
      : `${node.address} is a member of ${cluster} already.`;
    return { changed, message };
  });
  return router;
}

async function assemble(
  options: NodeOptions,
  resources: AsyncDisposableStack,
  fail: (error: Error) => void,
): Promise<Omit<RunningNode, 'ended' | 'stop'>> {
  const { config, keys, log } = options;
  const { bind: host, port } = config;
  const address = formatAddress({ host: advertisedHost(config), port });
  const localAddress = formatAddress({ host: localHost(host), port });
  // The port is bound before the folder is locked. The default folder is named after the port, so when both are
  // taken, the error should ask for another port.
  const gossip = await bindGossip({ host, port, key: keys.datagram, log });
  resources.defer(() => gossip.close());
  const folder = resources.adopt(new DataFolder(config.data), (opened) => opened.close());
  const rpc = resources.adopt(new RpcClient(keys), (client) => client.close());
  const announce = (message: string, level: keyof Log = 'info'): void => {
    log[level](message);
    options.onNotice(message);
  };
  const taskIo = new TaskIoLink();
  const node: NodeContext = {
    config,
    folder,
    address,
    localAddress,
    rpc,
    gossip,
    taskIo,
    log,
    announce,
    fail,
  };
  const lifecycle = new Lifecycle(node, (nodeId) => io.rename(nodeId));
  const joiner = new Joiner(node, lifecycle);
  const { dispatch } = routeCalls(node, lifecycle, joiner);
  const { id: nodeId, path: dataFolder, blocksFolder } = folder;
  const http = startHttpThread(
    { host: config.httpBind, port: config.httpPort, tlsKey: keys.tls, localAddress },
    log,
  );
  resources.defer(() => http.close());
  const io = await startIoThread({
    host,
    port,
    tlsKey: keys.tls,
    nodeId,
    dataFolder,
    blocksFolder,
    tmp: config.tmp,
    localAddress,
    taskIoPort: taskIo.farPort,
    dispatch,
    log,
    onFatal: fail,
  });
  resources.defer(() => io.close());
  resources.defer(() => lifecycle.stop());
  const httpFailure = await http.startFailure;
  if (httpFailure) throw httpFailure;
  log.info(`Started on ${address}, with its data in ${dataFolder}.`);
  if (folder.admission) await lifecycle.resume(folder.admission);
  else await joiner.search();
  const stopping = resources.adopt(new AbortController(), (controller) => controller.abort());
  void keepSearching(joiner, stopping.signal);
  return { localAddress, describe: () => describe(node, lifecycle, joiner) };
}

/** The interval is random, or two founders could keep giving way to each other at the same moment. */
async function keepSearching(joiner: Joiner, signal: AbortSignal): Promise<void> {
  while (await pause(SEARCH_INTERVAL_MS * (0.5 + Math.random()), signal)) await joiner.search();
}

/** Resolves once the node listens, and has tried once to found or join a cluster. */
export async function startNode(options: NodeOptions): Promise<RunningNode> {
  const resources = new AsyncDisposableStack();
  const { promise: endWanted, resolve: end } = Promise.withResolvers<Error | undefined>();
  const parts = await assemble(options, resources, end).catch(async (error: unknown) => {
    await resources.disposeAsync();
    throw error;
  });
  const ended = endWanted.then(async (fault) => {
    if (fault) options.log.error(`Stopping after a fault: ${causeOf(fault)}`);
    await resources.disposeAsync();
    options.log.info('Stopped.');
    if (fault) throw fault;
  });
  const stop = (): Promise<void> => {
    end(undefined);
    return ended;
  };
  return { ...parts, ended, stop };
}
