// What a page of another site can do to an HTTP port, in a real browser.

import { createServer } from 'node:http';
import { afterAll, expect, test } from 'vitest';
import { createHttpApp, listenHttp } from '../../../src/net/http-app.ts';
import { useBrowser } from '../../support/browser.ts';

const open = useBrowser();
let changes = 0;
const app = await createHttpApp();
app.get('/', (_request, reply) => reply.type('text/html').send('<p>private</p>'));
app.post('/change', async () => ({ changes: ++changes }));
const port = await listenHttp(app, { host: '127.0.0.1', port: 0 });
const otherSite = createServer((_request, response) => response.end('another site'));
await new Promise((resolve) => otherSite.listen(0, '127.0.0.1', resolve));
afterAll(() => Promise.all([app.close(), otherSite.close()]));

const change = (url) => fetch(url, { method: 'POST', mode: 'no-cors', body: '{}' }).then(Boolean, Boolean);

test('only the port’s own pages can change anything', async () => {
  const target = `http://127.0.0.1:${port}/change`;
  const other = await open(`http://127.0.0.1:${otherSite.address().port}/`);
  await other.evaluate(change, target);
  expect(changes).toBe(0);
  const own = await open(`http://127.0.0.1:${port}/`);
  await own.evaluate(change, target);
  expect(changes).toBe(1);
});

test('a site whose name points at this machine reads nothing', async () => {
  const page = await open(`http://rebound.test:${port}/`);
  expect(await page.content()).toContain('This server is not known as');
});
