// Every link within the README and the docs leads to a file, and to a heading if it names one.

import { existsSync, globSync, readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { expect, test } from 'vitest';

const ROOT = resolve(import.meta.dirname, '../..');

function proseOf(path: string): string {
  return readFileSync(path, 'utf8').replace(/^ *```[^]*?^ *```/gm, '');
}

/** As GitHub makes them. */
function anchorsOf(path: string): string[] {
  return [...proseOf(path).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

function isDead(page: string, link: string): boolean {
  const [file, anchor] = link.split('#');
  const target = file === '' ? page : resolve(dirname(page), file);
  return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
}

test.each(globSync(['README.md', 'docs/*.md'], { cwd: ROOT }))('%s has no dead link', (name) => {
  const page = resolve(ROOT, name);
  const links = [...proseOf(page).matchAll(/\]\((?!\w+:)([^)\s]+)\)/g)].map(([, link]) => link);
  expect(links.filter((link) => isDead(page, link))).toEqual([]);
});
