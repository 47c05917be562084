// The search page, in Chromium.

import { afterAll, beforeAll, expect, test } from 'vitest';
import { bruteForce } from './reference.ts';
import { Service } from './service.ts';
import { screenshot, useBrowser } from '../support/browser.ts';

const SENTENCES = [
  'Sap runs when a freezing night is followed by a mild day.',
  'It takes about forty litres of sap to make one litre of syrup.',
  'The grove lies on the north slope, an hour from the road.',
  'We tapped the oldest Maple first, and hung two buckets on it.',
  'The evaporator was lit before dawn and fed with dry spruce.',
  'Late in the season the syrup darkens, and tastes of caramel.',
  'Snow still covered the track, so the tank came down by sledge.',
];
const HOSTILE = '"><img src=x onerror=alert(1)></title><script>alert(2)</script>';
const TEXTS = {
  ...Object.fromEntries(
    Array.from({ length: 95 }, (_, n) => {
      const lines = Array.from({ length: 2 + (n % 5) }, (_, at) => SENTENCES[(n + at) % SENTENCES.length]);
      return [`journal/${1930 + n}/spring.txt`, `Season ${1930 + n}\n\n${lines.join('\n')}\n`];
    }),
  ),
  '<img src=x onerror=alert(3)>.html': `${HOSTILE} ${'long'.repeat(100)}`,
};

const open = useBrowser();
const service = new Service();
beforeAll(async () => void (await service.serve(await service.index(TEXTS, 2))));
afterAll(() => service.close());

const namesOn = (page) => page.getByRole('heading', { level: 2 }).allTextContents();

test('a user searches, sees the words marked, and pages through the results', async () => {
  const names = bruteForce(TEXTS, 'maple syrup').map(({ file }) => file);
  const page = await open(service.url);
  expect(await page.getByRole('main').textContent()).toBe('96 documents in 2 shards');
  await screenshot(page, 'search-home');
  await page.getByRole('searchbox').fill('maple syrup');
  await page.keyboard.press('Enter');
  await page.getByText(`${names.length} documents, page 1 of 10`).waitFor();
  expect(await namesOn(page)).toEqual(names.slice(0, 10));
  expect(new Set(await page.locator('.excerpt mark').allTextContents())).toEqual(new Set(['Maple', 'syrup']));
  await page.getByText('How it begins').nth(1).click();
  expect(await page.locator('pre:visible').textContent()).toBe(TEXTS[names[1]]);
  await screenshot(page, 'search-results');
  await page.getByRole('link', { name: 'Next' }).click();
  await page.getByText('page 2 of 10').waitFor();
  expect(await namesOn(page)).toEqual(names.slice(10, 20));
  await page.getByRole('link', { name: '10', exact: true }).click();
  await page.getByText('page 10 of 10').waitFor();
  expect(await namesOn(page)).toEqual(names.slice(90));
  expect(await page.getByRole('link', { name: 'Next' }).count()).toBe(0);
});

test('documents, names and queries stay text, and fit a dark phone', async () => {
  const query = `${HOSTILE} 1931`;
  const page = await open(`${service.url}/?${new URLSearchParams({ q: query })}`, {
    viewport: { width: 375, height: 700 },
    colorScheme: 'dark',
  });
  expect(await page.getByRole('searchbox').inputValue()).toBe(query);
  expect(await page.title()).toBe(`${query} - MapleJuice Search`);
  expect((await namesOn(page))[0]).toBe('<img src=x onerror=alert(3)>.html');
  expect(await page.locator('.excerpt').first().textContent()).toContain(HOSTILE);
  expect(await page.locator('img, script').count()).toBe(0);
  expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(375);
  await screenshot(page, 'search-phone');
});

test('the page says why it has no results', async () => {
  const page = await open(service.url);
  const noticeAt = async (search: string) => {
    await page.goto(`${service.url}/?${search}`);
    return page.locator('.notice').textContent();
  };
  expect(await noticeAt('q=birch')).toBe('No document holds that word.');
  expect(await noticeAt('q=%3F')).toContain('That query has no words');
  expect(await noticeAt('q=maple+syrup&page=40')).toBe('There is no page 40. The results end on page 10.');
  expect(await noticeAt('q=maple&page=x')).toContain('The page must be a whole number');
  await service.servers.at(-1).server.stop();
  expect(await noticeAt('')).toBe('No server has document shard 1.');
  expect(await noticeAt('q=maple')).toContain('No replica of document shard 1 answers');
  await screenshot(page, 'search-error');
});
