// The HTTP thread. It holds the port from the start, and loads the bundle of its routes at the first request.

import { createRequire } from 'node:module';
import { parentPort, workerData } from 'node:worker_threads';
import { bundleFile, causeOf, errorKindOf, logThrough } from '../base/index.ts';
import { listenLazily } from '../net/index.ts';
import type * as routes from './http-routes.ts';
import type { FromHttpThread, HttpSettings } from './http-thread.ts';

const settings = workerData as HttpSettings;

function tell(message: FromHttpThread): void {
  parentPort?.postMessage(message);
}

const log = logThrough((level, message) => tell({ type: 'log', level, message }));

listenLazily(settings, () => {
  const { routeRequests } = createRequire(import.meta.filename)(bundleFile('http-routes')) as typeof routes;
  return routeRequests(settings, log);
}).then(
  () => tell({ type: 'listening' }),
  (error: unknown) => tell({ type: 'failed', cause: causeOf(error), kind: errorKindOf(error) }),
);
