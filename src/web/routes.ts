// The routes of the dashboard and of monitoring.

import { identify, type HttpHost } from '../client/index.ts';
import type { HttpApp } from '../net/index.ts';

export function serveWeb(app: HttpApp, { cluster }: HttpHost): void {
  app.get('/healthz', async () => {
    await cluster.call(identify, {});
    return 'ok\n';
  });
}
