// Versions and the trash on the dashboard. The commands that it offers are run by a real shell.

import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { deleteFiles } from '../../../src/sdfs/methods.ts';
import { screenshot, useBrowser } from '../../support/browser.ts';
import { MAPLEJUICE, start } from '../../support/command.ts';
import { writeFiles } from '../../support/folders.ts';
import { watchedCluster } from '../watched-cluster.ts';

const MARKUP = '<img src=x onerror=alert(1)>';
const ODD_NAME = `-${MARKUP}  it's $(echo no) "é" *!#.txt`;
const { cluster, link } = watchedCluster(1, {
  'old logs/a.log': 'a\n',
  'old logs/2024/b.log': 'b\n',
  kept: '',
});
const open = useBrowser();

const card = (page, name) => page.getByRole('region', { name, exact: true });
const go = (page, name) => page.getByRole('link', { name, exact: true }).first().click();
const shows = (place, text) => place.getByText(text).first().waitFor();
const cat = async (name) => (await cluster.ok(['cat', `/${name}`])).stdout;

async function put(name: string, ...texts: string[]) {
  for (const text of texts) {
    writeFiles(cluster.folder, { text });
    await cluster.ok(['put', '--force', 'text', `/${name}`]);
  }
}

async function openAt(parameters: Record<string, string>, options = {}) {
  const page = await open(link(), { permissions: ['clipboard-read', 'clipboard-write'], ...options });
  await shows(page, '1 of 1 alive');
  await page.goto(`${cluster.nodes[0].httpUrl}/#/files?${new URLSearchParams(parameters)}`);
  return page;
}

async function downloaded(page, name) {
  const button = page.getByRole('button', { name, exact: true });
  const [download] = await Promise.all([page.waitForEvent('download'), button.click()]);
  return readFileSync(await download.path(), 'utf8');
}

async function copyAndRun(page, place) {
  await place.getByRole('button', { name: 'Copy' }).click();
  await shows(place, 'Copied');
  const command = await page.evaluate(() => navigator.clipboard.readText());
  const script = `words=("$@"); maplejuice() { "\${words[@]}" "$@"; }; ${command}`;
  const env = { ...cluster.env, MAPLEJUICE_NODE: cluster.nodes[0].address };
  const { outcome } = start(['bash', '-c', script, 'bash', ...MAPLEJUICE], { cwd: cluster.folder, env });
  expect(await outcome).toMatchObject({ status: 0 });
}

test('a file lists its versions, each of which can be downloaded and restored', async () => {
  await put('report.csv', 'one\n', 'second\n', 'the third\n');
  const page = await openAt({ name: 'report.csv' });
  const versions = card(page, 'Versions').getByRole('listitem');
  await shows(page, '2 old versions kept');
  expect(await versions.allInnerTexts()).toEqual([
    expect.stringMatching(/^Version 3 · 10 B · written .*The current version/s),
    expect.stringMatching(/^Version 2 · 7 B · written .*Replaced .* by .+@.+ · 7 days left/s),
    expect.stringMatching(/^Version 1 · 4 B .*maplejuice restore report.csv --file-version 1/s),
  ]);
  expect(await downloaded(page, 'Download version 1')).toBe('one\n');
  expect(await downloaded(page, 'Download version 3')).toBe('the third\n');
  await screenshot(page, 'versions');
  await copyAndRun(page, versions.last());
  await shows(page, 'Version 4');
  await expect.poll(() => page.getByLabel('The file’s text').textContent()).toBe('one\n');
});

test('a deleted file keeps its page, where its name and its deleter stay text', async () => {
  await put(ODD_NAME, 'before\n', 'last words\n');
  const page = await openAt({ name: ODD_NAME });
  await shows(page, '1 old version kept');
  await cluster.nodes[0].call(deleteFiles, { requestId: 'odd', names: [ODD_NAME], by: MARKUP });
  await shows(page, 'This file is deleted.');
  await shows(card(page, 'Versions'), `by ${MARKUP}`);
  expect(await page.getByLabel('The file’s text').textContent()).toBe('last words\n');
  expect(await downloaded(page, 'Download')).toBe('last words\n');
  await screenshot(page, 'deleted-file');
  expect(await page.locator('main img').count()).toBe(0);

  await go(page, 'Files');
  await go(page, 'Trash');
  await shows(card(page, 'Trash'), `by ${MARKUP}`);
  expect(await page.locator('main img').count()).toBe(0);
  await card(page, 'Trash').getByRole('link', { name: 'onerror' }).click();
  await copyAndRun(page, card(page, 'Versions').getByRole('listitem').first());
  expect(await cat(ODD_NAME)).toBe('last words\n');
  await card(page, 'Replicas').waitFor();
});

test('a deleted folder is found from the cluster’s page, and comes back by the command that is shown', async () => {
  await cluster.ok(['deletedir', 'data/old logs']);
  const { storage } = await cluster.json(['status']);
  const page = await open(link(), { permissions: ['clipboard-read', 'clipboard-write'] });
  await shows(page, `in ${storage.trash.fileCount} old versions`);
  await screenshot(page, 'cluster-trash');
  await go(page, `${storage.trash.sizeBytes} B`);
  await go(page, 'data/');
  await page.getByRole('link', { name: 'Current files' }).waitFor();
  await go(page, 'old logs/');
  await shows(page, 'a.log');
  await shows(page, '4 B in 2 old versions');
  await page.emulateMedia({ colorScheme: 'dark' });
  await screenshot(page, 'trash-dark');
  await copyAndRun(page, card(page, 'Trash'));
  await shows(page, 'Nothing from here is in the trash.');
  await go(page, 'Current files');
  await shows(card(page, 'Contents'), '2024/');
  expect(await cat('data/old logs/2024/b.log')).toBe('b\n');
});

test('on a phone, and with no clipboard, the pages fit and the command is selected', async () => {
  const name = `phone/${'a-long-name-'.repeat(8)}.txt`;
  await put(name, 'one\n', 'two\n');
  await cluster.ok(['delete', name]);
  const page = await openAt({ name: 'phone' }, { viewport: { width: 390, height: 800 } });
  const width = () => page.evaluate(() => document.documentElement.scrollWidth);
  await shows(card(page, 'Trash'), 'Deleted');
  expect(await width()).toBeLessThanOrEqual(390);
  await screenshot(page, 'phone-trash');
  await page.getByRole('link', { name: 'a-long-name' }).click();
  await page.getByLabel('The file’s text').waitFor();
  expect(await width()).toBeLessThanOrEqual(390);
  await page.evaluate(() => delete Navigator.prototype.clipboard);
  await page.getByRole('button', { name: 'Copy' }).first().click();
  await shows(page, 'Selected');
  expect(await page.evaluate(() => String(getSelection()))).toBe(
    `maplejuice restore ${name} --file-version 2`,
  );
  await screenshot(page, 'phone-versions');
});
