// Starts the master: its port for shard servers, and its port for clients.

import { isIPv4 } from 'node:net';
import { KIB } from '../../base/index.ts';
import {
  Router,
  RpcClient,
  createHttpApp,
  formatAddress,
  listen,
  listenHttp,
  type ClusterKeys,
  type HostAndPort,
} from '../../net/index.ts';
import { SERVICE_PORT_OPTIONS, register } from '../protocol.ts';
import { addRoutes } from '../web/routes.ts';
import { Coordinator, type CoordinatorOptions } from './coordinator.ts';

/** Room for the longest query, with every byte written as an entity. */
const MAX_BODY_BYTES = 64 * KIB;

export interface MasterOptions extends CoordinatorOptions {
  service: HostAndPort;
  http: HostAndPort;
  /** What clients may call this machine, beside its own name and its addresses. */
  hostNames?: string[];
  keys: Pick<ClusterKeys, 'tls'>;
}

export interface Master {
  port: number;
  httpPort: number;
  stop(): Promise<void>;
}

/** A socket that takes both kinds of address spells an IPv4 one as IPv6. */
function plainHost(host: string): string {
  const inner = host.replace(/^::ffff:/, '');
  return isIPv4(inner) ? inner : host;
}

export async function startMaster(options: MasterOptions): Promise<Master> {
  const { service, http, hostNames = [], keys, log } = options;
  const app = await createHttpApp({
    bodyLimitBytes: MAX_BODY_BYTES,
    hostNames: [http.host, ...hostNames],
    log,
  });
  const rpc = new RpcClient(keys);
  const coordinator = new Coordinator(rpc, options);
  const router = new Router();
  router.handle(register, async (registration, { callerHost = '' }) => {
    const { host = plainHost(callerHost), port } = registration;
    await coordinator.admit(formatAddress({ host, port }), registration);
    return null;
  });
  addRoutes(app, coordinator);
  const listener = await listen({ ...service, keys, router, log, portOptions: SERVICE_PORT_OPTIONS });
  const stop = async (): Promise<void> => {
    coordinator.close();
    await Promise.all([app.close(), listener.close()]);
    rpc.close();
  };
  try {
    const httpPort = await listenHttp(app, http, { port: 'HTTP_PORT or --http-port', bind: '--http-bind' });
    return { port: listener.port, httpPort, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
