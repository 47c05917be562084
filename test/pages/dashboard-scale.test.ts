// The dashboard with 100,000 files and a job of 10,000 tasks. What it puts on a page must not grow with them.

import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { beginUpload, commitFiles, inBatches } from '../../src/sdfs/index.ts';
import { screenshot, useBrowser } from '../support/browser.ts';
import { watchedCluster } from '../web/watched-cluster.ts';

const MAX_ELEMENTS = 1500;
const lines = Array.from({ length: 10_000 }, (_, index) => `line ${10_000 + index}\n`).join('');
const { cluster, link } = watchedCluster(1, { 'lines.txt': lines });
const open = useBrowser();

const shows = (place, text) => place.getByText(text).first().waitFor();
const elementCount = (page) => page.locator('*').count();

test('100,000 files in one folder', async () => {
  const [node] = cluster.nodes;
  const files = Array.from({ length: 100_000 }, (_, index) => ({
    name: `many/part-${String(index).padStart(5, '0')}`,
    digest: '',
    blocks: [],
  }));
  for (const batch of inBatches(files, 5000)) {
    const { uploadId } = await node.call(beginUpload, { requestId: randomUUID(), names: [], sizesBytes: [] });
    await node.call(commitFiles, { requestId: randomUUID(), uploadId, files: batch, isLast: true });
  }
  const page = await open(link());
  await shows(page, '100,001');
  await page.getByRole('link', { name: 'Files' }).click();
  await page.getByRole('link', { name: 'many/' }).click();
  await page.getByRole('link', { name: 'Next page' }).click();
  await shows(page, 'part-00199');
  expect(await elementCount(page)).toBeLessThan(MAX_ELEMENTS);
  await page.getByRole('searchbox').pressSequentially('part-9999');
  await expect.poll(() => page.locator('tbody tr').count()).toBe(10);
  await screenshot(page, 'many-files');
  await page.getByRole('link', { name: 'part-99999' }).click();
  await shows(page, 'This file is empty.');
});

test('a job of 10,000 tasks, while it runs and afterwards', { timeout: 400_000 }, async () => {
  const page = await open(link());
  const words =
    'run grep --env PATTERN=19999 --maples 10000 --no-speculation sdfs:data/lines.txt -o sdfs:found';
  const running = cluster.ok(words.split(' '));
  await page.getByRole('link', { name: 'job-0001' }).first().click();
  await shows(page, /maple: [\d,]+ of 10,000 tasks/);
  await running;
  await shows(page, '1–15 of 10,000');
  expect(await elementCount(page)).toBeLessThan(MAX_ELEMENTS);
  const barCount = async () =>
    (await page.locator('.bars').evaluateAll((paths) => paths.map((path) => path.getAttribute('d'))))
      .join('')
      .split('M').length - 1;
  expect(await barCount()).toBe(10_000);
  await screenshot(page, 'many-tasks');

  const { x, y, width } = await page.getByRole('application').boundingBox();
  await page.mouse.move(x + width / 2, y + 10);
  await page.mouse.down();
  await page.mouse.move(x + width / 2 + 10, y + 10);
  await page.mouse.up();
  await expect.poll(barCount).toBeLessThan(1000);
  await screenshot(page, 'many-tasks-zoomed');
  await page.getByRole('searchbox').fill('maple-10000');
  await shows(page, '1–1 of 1');
  await page.getByRole('link', { name: 'maple-10000', exact: true }).click();
  await shows(page.getByRole('dialog'), 'Attempt 1');
});
