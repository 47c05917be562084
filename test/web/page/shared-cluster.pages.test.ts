// The dashboard while several jobs run and others wait. The tests follow the same jobs, in order.

import { userInfo } from 'node:os';
import { beforeAll, expect, test } from 'vitest';
import { screenshot, useBrowser } from '../../support/browser.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { watchedCluster } from '../watched-cluster.ts';

const LABEL = '<img src=x onerror=alert(1)> nightly';
const LONG_WORD = 'w'.repeat(90);
const { cluster, link, metrics, submit } = watchedCluster(2, { 'lines.txt': 'a line\n'.repeat(8) });
const open = useBrowser();

const card = (page, name) => page.getByRole('region', { name, exact: true });
const rowOf = (page, name, id) =>
  card(page, name)
    .getByRole('row')
    .filter({ has: page.getByRole('rowheader', { name: id }) });
const shows = (place, text) => place.getByText(text).first().waitFor();
const gated = `until [ -e ${cluster.folder}/gate ]; do sleep 0.2; done; cat`;
const jobs = { wide: '', reader: '', follower: '', late: '' };

async function visit(place: string, options = {}) {
  const page = await open(link(cluster.nodes[1]), options);
  await page.getByRole('link', { name: 'Jobs', exact: true }).waitFor();
  await page.goto(`${cluster.nodes[1].httpUrl}/#/${place}`);
  return page;
}

beforeAll(async () => {
  const detached = async (...words) => (await cluster.ok([...words, '--detach'])).stdout.trim();
  const flags = ['--name', LABEL, '--priority', 'low', '--env', 'PASSWORD=hunter2', '--no-speculation'];
  jobs.wide = await detached('maple', gated, '8', 'keys', 'data/lines.txt', ...flags);
  jobs.reader = await detached('juice', 'cat', '1', 'keys', 'out', 'delete_input=0', '--name', LONG_WORD);
  jobs.follower = await submit('cat', 'data/lines.txt', 1, ['--after', jobs.wide]);
  const master = await cluster.settled();
  await waitFor(async () => (await metrics(master))[`maplejuice_job_slots{job_id="${jobs.wide}"}`] === 4);
});

test('the lists show each running job’s slots, and what each queued job waits for', async () => {
  const page = await visit('jobs');
  const wide = rowOf(page, 'Running', jobs.wide);
  for (const text of [LABEL, 'low priority', `${userInfo().username}@`, 'holds 4 of 4 slots'])
    await shows(wide, text);
  await shows(rowOf(page, 'Queue', jobs.reader), `Waits for ${jobs.wide}, because both use keys`);
  await shows(rowOf(page, 'Queue', jobs.follower), `Waits for ${jobs.wide}, because of --after`);

  jobs.late = await submit(gated, 'data/lines.txt', 1, ['--cpus', '2']);
  await shows(rowOf(page, 'Running', jobs.late), 'waits for a slot');
  await screenshot(page, 'shared-jobs-waiting');
  await shows(rowOf(page, 'Running', jobs.late), 'holds 2 of 4 slots');
  await shows(wide, /maple: 0 of 8 tasks.*holds 2 of 4 slots/);
  expect(await page.locator('main img').count()).toBe(0);
});

test('the cluster’s page counts the running jobs, and a task’s slots', async () => {
  const page = await visit('');
  await shows(page, '2 queued');
  await expect.poll(() => card(page, 'Members').getByText('2 of 2', { exact: true }).count()).toBe(2);
  await screenshot(page, 'shared-cluster');
  await page.getByRole('link', { name: '2 jobs' }).click();
  await card(page, 'Running').waitFor();
});

test('a queued job’s page leads to the job ahead, with its whole command and the attempts that made way', async () => {
  const page = await visit(`jobs?id=${jobs.reader}`);
  await shows(page, /queued for/);
  await screenshot(page, 'queued-job');
  await page.getByRole('link', { name: jobs.wide }).click();
  await shows(card(page, 'What cost time'), '2 attempts made way');
  await shows(card(page, 'Attempts'), `It made way for ${jobs.late}.`);
  await shows(card(page, 'Timeline'), 'made way');
  await shows(page, new RegExp(`Submitted .* by ${userInfo().username}@`));
  const command = await card(page, 'Command').innerText();
  expect(command).toMatch(/maple .* 8 keys data\/lines.txt --name .* --priority low --env PASSWORD/);
  expect(await page.content()).not.toContain('hunter2');
  expect(await page.locator('main img').count()).toBe(0);
  await screenshot(page, 'job-that-made-way');
});

test('on a phone, the jobs’ progress and waits need no scrolling sideways', async () => {
  const page = await visit('jobs', { viewport: { width: 390, height: 800 } });
  const widthOf = (selector) =>
    page
      .locator(selector)
      .first()
      .evaluate(({ scrollWidth }) => scrollWidth);
  await shows(page, 'holds 2 of 4 slots');
  await screenshot(page, 'shared-jobs-phone');
  for (const table of await page.locator('.scrolls').all())
    expect(await table.evaluate(({ scrollWidth, clientWidth }) => scrollWidth - clientWidth)).toBe(0);
  for (const name of ['reader', 'wide']) {
    await page.goto(`${cluster.nodes[1].httpUrl}/#/jobs?id=${jobs[name]}`);
    await page.getByRole('heading', { name: jobs[name] }).waitFor();
    await screenshot(page, `shared-${name}-phone`);
    expect(await widthOf('html')).toBeLessThanOrEqual(390);
  }
});

test('jobs keep their labels in the history', async () => {
  const page = await visit('jobs');
  writeFiles(cluster.folder, { gate: '' });
  for (const id of Object.values(jobs)) await shows(rowOf(page, 'History', id), 'succeeded');
  await shows(rowOf(page, 'History', jobs.wide), LABEL);
  await shows(page, 'No job is running.');
  expect(await card(page, 'Queue').count()).toBe(0);
});
