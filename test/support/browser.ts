// The system's Chromium, for the tests named NAME.pages.test.ts.

import { existsSync, mkdirSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium, type Browser, type BrowserContextOptions, type Page } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';
import { OUT } from '../../build/paths.ts';

const PROGRAMS = ['chromium', 'chromium-browser', 'google-chrome'];
const FLAGS = [
  '--disable-gpu',
  '--disable-quic',
  // Chromium looks up its maker's hosts at every start. Names under .test stand for other sites.
  '--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost',
  '--no-proxy-server',
];

export function launchChromium(): Promise<Browser> {
  const folders = (process.env.PATH ?? '').split(delimiter);
  const candidates = PROGRAMS.flatMap((program) => folders.map((folder) => join(folder, program)));
  const executablePath = process.env.CHROMIUM ?? candidates.find((path) => existsSync(path));
  if (!executablePath)
    throw new Error('Install Chromium (apt install chromium), or set CHROMIUM to its path.');
  return chromium.launch({ executablePath, args: FLAGS });
}

/**
 * Shares one browser among a file's tests, and returns the way for a test to open a page in a fresh profile.
 * The test fails if the page throws, opens a dialog, breaks its security policy or asks another host for anything.
 */
export function useBrowser() {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchChromium();
  });
  afterAll(() => browser?.close());
  return async (url: string, options: BrowserContextOptions = {}): Promise<Page> => {
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
    const page = await context.newPage();
    const faults: string[] = [];
    page.setDefaultTimeout(60_000);
    page.on('pageerror', (error) => faults.push(`Thrown: ${error.message}`));
    page.on('dialog', (dialog) => {
      faults.push(`Dialog: ${dialog.message()}`);
      return dialog.dismiss();
    });
    page.on('console', (line) => /Content Security Policy/i.test(line.text()) && faults.push(line.text()));
    page.on('request', (request) => {
      const { protocol, hostname } = new URL(request.url());
      const isOutside = protocol.startsWith('http') && !/^(127\.0\.0\.1|localhost|.*\.test)$/.test(hostname);
      if (isOutside) faults.push(`Asked for ${request.url()}`);
    });
    onTestFinished(async () => {
      await context.close();
      expect(faults).toEqual([]);
    });
    await page.goto(url);
    return page;
  };
}

/** Saves build/out/screenshots/NAME.png, for a person to look at. */
export async function screenshot(page: Page, name: string): Promise<void> {
  const folder = join(OUT, 'screenshots');
  mkdirSync(folder, { recursive: true });
  await page.screenshot({ path: join(folder, `${name}.png`), fullPage: true, caret: 'initial' });
}
