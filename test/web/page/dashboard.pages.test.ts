// The dashboard of a real cluster, used as a person would use it. The screenshots go to build/out/screenshots.

import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { OUTLIER_RATIO } from '../../../src/web/page/job-analysis.ts';
import { screenshot, useBrowser } from '../../support/browser.ts';
import { writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { watchedCluster } from '../watched-cluster.ts';

const MARKUP = '<img src=x onerror=alert(1)>';
const ODD_NAME = `${MARKUP} & #?%20 é.html`;
const ODD_TEXT = `</pre><script>alert(2)</script>\n${MARKUP}\n`;

/** Two requests in three are for one page. Every day has the same size, so each is one task. */
function accessLog(day: number): string {
  const pathOf = (index) => (index % 3 > 0 ? '/index.html' : `/items/${1000 + ((index * 7 + day) % 1000)}`);
  return Array.from(
    { length: 3000 },
    (_, index) => `${pathOf(index)} ${10_000 + ((index * 7919 + day) % 90_000)}\n`,
  ).join('');
}

const days = Array.from({ length: 24 }, (_, index) => [`logs/day-${10 + index}.log`, accessLog(index)]);
const { cluster, link, submit } = watchedCluster(4, { ...Object.fromEntries(days), [ODD_NAME]: ODD_TEXT });
const open = useBrowser();

const card = (page, name) => page.getByRole('region', { name, exact: true });
const go = (page, name) => page.getByRole('link', { name, exact: true }).first().click();
const shows = (place, text) => place.getByText(text).first().waitFor();

async function inBothSchemes(page, name) {
  await page.emulateMedia({ colorScheme: 'dark' });
  await screenshot(page, `${name}-dark`);
  const dark = await page.evaluate(() => getComputedStyle(document.body).color);
  await page.emulateMedia({ colorScheme: 'light' });
  await screenshot(page, name);
  expect(await page.evaluate(() => getComputedStyle(document.body).color)).not.toBe(dark);
}

/** Whether the one task that still runs has taken too long for any node's pace to explain. */
async function standsOut(id) {
  const { tasks } = await cluster.json(['job', 'job-0001']);
  const [{ startedMs }] = tasks.find((task) => task.id === id).attempts;
  const ended = tasks.flatMap(({ attempts }) => attempts).filter(({ endedMs }) => endedMs);
  const longestMs = Math.max(...ended.map((attempt) => attempt.endedMs - attempt.startedMs));
  return Date.now() - startedMs > OUTLIER_RATIO * longestMs;
}

/** Presses Tab until that element has the focus. */
async function tabTo(page, target) {
  await target.waitFor();
  for (
    let presses = 0;
    !(await target.evaluate((element) => element === document.activeElement));
    presses++
  ) {
    expect(presses).toBeLessThan(60);
    await page.keyboard.press('Tab');
  }
}

test('the token lets one in, leaves the address, and is asked for when it is wrong', async () => {
  const page = await open(`${cluster.nodes[0].httpUrl}/#token=wrong`);
  await shows(page, 'That is not this cluster’s token.');
  await screenshot(page, 'sign-in');
  await page.getByLabel('Token').fill(` ${link()} `);
  await page.keyboard.press('Enter');
  await shows(page, '4 of 4 alive');
  await page.reload();
  await shows(page, '4 of 4 alive');
  expect(page.url()).not.toContain('token');
  await page.getByRole('button', { name: 'Sign out' }).click();
  await page.getByLabel('Token').waitFor();
  await page.goto(link());
  await shows(page, '4 of 4 alive');
});

test('a job’s page shows its retry, its straggler and its skew, and works by keyboard', async () => {
  const gate = (name) => `until [ -e ${cluster.folder}/${name} ]; do sleep 0.2; done`;
  writeFiles(cluster.folder, {
    'parse.sh': `#!/bin/bash
      sleep 0.$((5 + RANDOM % 5))
      if [[ $MAPLEJUICE_INPUT = *day-19* ]] && mkdir ${cluster.folder}/once 2>/dev/null; then
        echo 'lookup: connection reset' >&2; exit 3
      fi
      if [[ $MAPLEJUICE_INPUT = *day-21* ]]; then ${gate('parsed')}; fi
      echo reporter:counter:logs,files,1 >&2
      tr ' ' '\\t'`,
    'report.sh': `#!/bin/bash
      lines=$(wc -l); echo reporter:counter:logs,requests,$lines >&2
      sleep 0.$((5 + RANDOM % 5))
      if ((lines > 40000)); then ${gate('reported')}; fi
      echo $lines`,
  });
  const page = await open(link(cluster.nodes[1]));
  await tabTo(page, page.getByRole('link', { name: 'Jobs' }));
  await page.keyboard.press('Enter');
  await shows(page, 'No job is running.');
  const words =
    'run --maple parse.sh --juice report.sh --maples 24 --juices 8 --partitioner hash --no-speculation sdfs:data/logs -o sdfs:report';
  const running = cluster.ok(words.split(' '));
  await tabTo(page, page.getByRole('link', { name: 'job-0001' }));
  await page.keyboard.press('Enter');
  await shows(page, 'maple: 23 of 24 tasks');
  await waitFor(() => standsOut('maple-12'));
  await shows(page, /maple-12 has taken/);
  writeFiles(cluster.folder, { parsed: '' });
  await shows(page, 'juice: 7 of 8 tasks');
  await shows(page, /juice-\d has .* of input/);
  writeFiles(cluster.folder, { reported: '' });
  await running;
  await shows(page, 'from local disks');
  const findings = await card(page, 'What cost time').innerText();
  expect(findings).toMatch(/Failures\s+1 attempt failed on 127/);
  expect(findings).toMatch(/Straggler\s+maple-12 took/);
  expect(findings).toMatch(/Skew\s+juice-\d has/);
  expect(await card(page, 'Counters').innerText()).toMatch(/requests\s+72,000/);
  await inBothSchemes(page, 'job');

  await tabTo(page, page.getByRole('application'));
  const caption = card(page, 'Timeline').getByRole('status');
  for (const key of ['Home', 'ArrowDown', 'End', '+']) await page.keyboard.press(key);
  await shows(page, 'Show the whole job');
  const [task] = (await caption.innerText()).split(',');
  await page.keyboard.press('Enter');
  await shows(page.getByRole('dialog', { name: task }), 'Attempt 1');
  await page.keyboard.press('Escape');
  await page.getByRole('dialog').waitFor({ state: 'detached' });
  await page.getByRole('button', { name: 'Show the whole job' }).click();

  const failed = await page.locator('.bars.failed').boundingBox();
  await page.mouse.click(failed.x + failed.width / 2, failed.y + failed.height / 2);
  await shows(page.getByRole('dialog', { name: 'maple-10' }), 'lookup: connection reset');
  await screenshot(page, 'task');
});

test('a failed job says where and why, and its words stay text, in the logs too', async () => {
  const id = await submit(`echo '${MARKUP}' >&2; exit 7`, `data/${ODD_NAME}`);
  const page = await open(link());
  await go(page, id);
  await card(page, 'Why it failed').waitFor();
  expect(await card(page, 'Why it failed').innerText()).toMatch(/status 7.*maple-1, attempt 4/s);
  await shows(card(page, 'Why it failed'), ODD_NAME);
  expect(await page.getByLabel('The end of its stderr').innerText()).toBe(MARKUP);
  await inBothSchemes(page, 'failed-job');

  await go(page, 'Search the logs');
  await shows(card(page, 'Matches'), `${id}: received the job`);
  await inBothSchemes(page, 'logs');
  await page.getByRole('searchbox').fill('started ON 127.0.0.1');
  await page.keyboard.press('Enter');
  await shows(card(page, 'Matches'), /^4 lines$/);
  await page.getByRole('searchbox').fill('(');
  await page.getByLabel('Regular expression').check();
  await page.getByRole('button', { name: 'Search' }).click();
  await shows(page.getByRole('alert'), 'Unmatched');
  await page.goBack();
  await expect.poll(() => page.getByRole('searchbox').inputValue()).toBe('started ON 127.0.0.1');
  expect(await page.locator('main img').count()).toBe(0);
});

test('a running job shows its stderr live, and is cancelled after a question', async () => {
  const id = await submit('echo waiting for the database >&2; sleep 600', 'data/logs', 6);
  const queued = await submit('cat', 'data/logs', 1, ['--after', id]);
  const page = await open(link(cluster.nodes[2]));
  await go(page, 'Jobs');
  await shows(card(page, 'Running'), 'maple: 0 of 6 tasks');
  await shows(card(page, 'Queue'), queued);
  await inBothSchemes(page, 'jobs');
  await go(page, id);
  await go(page, 'maple-1');
  await shows(page.getByRole('dialog'), 'waiting for the database');
  await page.getByRole('button', { name: 'Close' }).click();
  await page.getByRole('button', { name: 'Cancel job' }).click();
  await screenshot(page, 'running-job');
  expect(await cluster.json(['job', id])).toMatchObject({ state: 'running' });
  await page.getByRole('button', { name: 'Yes, cancel' }).click();
  await shows(page, /^cancelled$/);
  expect(await cluster.json(['job', id])).toMatchObject({ state: 'cancelled' });
});

test('files can be browsed, previewed and downloaded, whatever their names and contents', async () => {
  const page = await open(link());
  await go(page, 'Files');
  await go(page, 'data/');
  await go(page, 'logs/');
  await shows(page, 'day-33.log');
  await inBothSchemes(page, 'files');
  await go(page, 'data');
  await go(page, ODD_NAME);
  expect(await page.getByLabel('The file’s text').textContent()).toBe(ODD_TEXT);
  for (const { address } of cluster.nodes) await shows(card(page, 'Replicas'), address);
  await inBothSchemes(page, 'file');
  const [download] = await Promise.all([
    page.waitForEvent('download'),
    page.getByRole('button', { name: 'Download' }).click(),
  ]);
  expect(readFileSync(await download.path(), 'utf8')).toBe(ODD_TEXT);
  expect(download.url()).not.toContain(cluster.tokens.read);
  expect(await page.locator('main img, main script').count()).toBe(0);
});

test('no page is wider than a phone', async () => {
  const page = await open(link(), { viewport: { width: 390, height: 800 } });
  for (const place of ['', 'jobs', 'files?name=data', 'logs', 'jobs?id=1']) {
    await page.goto(`${cluster.nodes[0].httpUrl}/#/${place}`);
    await page.reload();
    await page.locator('table').first().waitFor();
    expect(await page.evaluate(() => document.documentElement.scrollWidth), place).toBeLessThanOrEqual(390);
  }
  await screenshot(page, 'phone');
});

test('the cluster’s page follows a master’s death, and outlives its own node', async () => {
  const master = await cluster.settled();
  const node = cluster.running.find((each) => each !== master);
  const page = await open(link(node));
  await shows(page, 'at least 4 of every block');
  await master.kill();
  await shows(page, '3 of 4 alive');
  await shows(card(page, 'Recent events'), `${master.address} has failed.`);
  await shows(card(page, 'Recent events'), `${(await cluster.settled()).address} is the master.`);
  await inBothSchemes(page, 'cluster');
  await node.kill();
  await shows(page.getByRole('alert'), 'The node does not answer.');
  await Promise.all([node.start(), master.start()]);
  await shows(page, '4 of 4 alive');
  await page.getByRole('alert').waitFor({ state: 'detached' });
});
