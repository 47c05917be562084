// The HTTP thread. It holds the port from the start, and loads the bundle of its routes at the first request.

import type { RequestListener } from 'node:http';
import { createRequire } from 'node:module';
import { parentPort, workerData, type MessagePort } from 'node:worker_threads';
import { ThreadLink, bundleFile, logThrough, type Log } from '../base/index.ts';
import { listenLazily } from '../net/http-server.ts';
import type * as routes from './http-routes.ts';
import type { HttpSettings, HttpThreadMethods } from './http-thread.ts';

const settings = workerData as HttpSettings;

const methods: HttpThreadMethods = {
  listen: async (): Promise<void> => {
    await listenLazily(settings, loadRoutes);
  },
};

const mainThread = new ThreadLink<Log>(parentPort as MessagePort, { serve: methods });

function loadRoutes(): Promise<RequestListener> {
  const { routeRequests } = createRequire(import.meta.filename)(bundleFile('http-routes')) as typeof routes;
  const log = logThrough((level, message) => mainThread.notify(level, [message]));
  return routeRequests(settings, log);
}
