// The page of a job whose master died in the middle of it.

import { expect, test } from 'vitest';
import { runThroughMasterChange } from '../../jobs/master-change.ts';
import { screenshot, useBrowser } from '../../support/browser.ts';
import { watchedCluster } from '../watched-cluster.ts';

const { cluster, link } = watchedCluster(4);
const open = useBrowser();

const card = (page, name) => page.getByRole('region', { name, exact: true });

test('it shows true times, the lost attempts and their cause, and no straggler', async () => {
  const { id, master, survivor, before, killedMs, openedMs } = await runThroughMasterChange(cluster);
  const page = await open(link(survivor));
  await page.getByRole('link', { name: id }).first().click();
  expect(await card(page, 'What cost time').innerText()).toContain(
    `2 attempts were lost on ${master.address}. The first: The master changed`,
  );
  expect(await card(page, 'What cost time').innerText()).toContain('A new master took over 6 attempts');
  await screenshot(page, 'master-change');
  expect(await page.locator('main').innerText()).not.toMatch(/straggler|slow node/i);
  await card(page, 'Timeline').getByText(master.address).waitFor();

  const rows = await card(page, 'Attempts').locator('tbody tr').allInnerTexts();
  expect(rows.filter((row) => /lost.*The master changed/s.test(row))).toHaveLength(2);
  const adopted = rows.filter((row) => /^maple-\d\s+1\s.*succeeded/s.test(row));
  expect(adopted).toHaveLength(before.length - 2);
  // A time that began with the new master would be shorter than the time since the old one died.
  for (const row of adopted)
    expect(1000 * Number(/([\d.]+) s/.exec(row)![1])).toBeGreaterThan(openedMs - killedMs);
});
