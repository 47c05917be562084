// The dashboard with 100,000 files and a job of 10,000 tasks. What it puts on a page must not grow with them.

import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { inBatches } from '../../../src/sdfs/batches.ts';
import { beginUpload, commitFiles } from '../../../src/sdfs/methods.ts';
import { screenshot, useBrowser } from '../../support/browser.ts';
import { watchedCluster } from '../watched-cluster.ts';

const MAX_ELEMENTS = 1500;
const { cluster, link } = watchedCluster(1, { 'lines.txt': 'a line\n' });
const open = useBrowser();

const shows = (place, text) => place.getByText(text).first().waitFor();
const elementCount = (page) => page.locator('*').count();

test('100,000 files in one folder, and then in its trash', async () => {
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

  await cluster.ok(['deletedir', 'many']);
  await shows(page, 'This file is deleted.');
  await page.getByRole('link', { name: 'many', exact: true }).click();
  await shows(page, '100,000 old versions');
  await page.getByRole('link', { name: 'Next page' }).click();
  await shows(page, 'part-00199');
  expect(await elementCount(page)).toBeLessThan(MAX_ELEMENTS);
  await page.getByRole('searchbox').pressSequentially('part-9999');
  await expect.poll(() => page.locator('tbody tr').count()).toBe(10);
  await screenshot(page, 'many-deleted-files');
});

/** The attempts of 50 nodes with four threads each. One node is slow, and one task in a thousand fails. */
function manyTasks(count: number, firstMs: number) {
  const freeAtMs = Array(200).fill(firstMs);
  return Array.from({ length: count }, (_, index) => {
    const startedMs = Math.min(...freeAtMs);
    const thread = freeAtMs.indexOf(startedMs);
    const node = `vm${1 + (thread >> 2)}:7400`;
    const endedMs = (freeAtMs[thread] += (4000 + ((index * 7919) % 3000)) * (node === 'vm7:7400' ? 3 : 1));
    const ending = index % 1000 === 500 ? { state: 'failed', error: 'It crashed.' } : { state: 'succeeded' };
    const attempt = { number: 1, node, startedMs, endedMs, inputBytes: 2 ** 26, ...ending };
    return { id: `maple-${index + 1}`, phase: 'maple', attempts: [attempt] };
  });
}

// Running so many would take minutes, so they are put into the node's answer about a job of one task.
test('a job of 10,000 tasks, while it runs and afterwards', async () => {
  await cluster.ok(['maple', 'cat', '1', 'keys', 'data/lines.txt']);
  const page = await open(link());
  let taskCount = 9000;
  await page.route('**/dashboard/job?*', async (route) => {
    const job = await (await route.fetch()).json();
    const tasks = manyTasks(taskCount, job.startedMs);
    const nowMs = Math.max(...tasks.map(({ attempts }) => attempts[0].endedMs));
    const ending = taskCount < 10_000 ? { state: 'running', endedMs: undefined } : { endedMs: nowMs };
    await route.fulfill({ json: { ...job, totals: undefined, tasks, nowMs, ...ending } });
  });
  await page.getByRole('link', { name: 'job-0001' }).click();
  await shows(page, '1–15 of 9,000');
  taskCount = 10_000;
  await shows(page, '1–15 of 10,000');
  await shows(page, /A maple task takes .* on vm7:7400/);
  expect(await elementCount(page)).toBeLessThan(MAX_ELEMENTS);
  const barCount = async () =>
    (await page.locator('.bars').evaluateAll((paths) => paths.map((path) => path.getAttribute('d'))))
      .join('')
      .split('M').length - 1;
  expect(await barCount()).toBe(10_000);
  await screenshot(page, 'many-tasks');

  await page.getByRole('application').evaluate((plot) => plot.scrollIntoView());
  const { x, y, width } = await page.getByRole('application').boundingBox();
  await page.mouse.move(x + width / 2, y + 10);
  await page.mouse.down();
  await page.mouse.move(x + width / 2 + 10, y + 10);
  await page.mouse.up();
  await expect.poll(barCount).toBeLessThan(1000);
  await screenshot(page, 'many-tasks-zoomed');
  await page.getByRole('searchbox').fill('maple-10000');
  await shows(page, '1–1 of 1');
  await page.getByRole('link', { name: 'maple-10000', exact: true }).waitFor();
});
