// Serves the page's own files, which the build puts beside the bundles. They hold no data, and need no token.

import { readFileSync } from 'node:fs';
import { bundledAsset } from '../base/index.ts';
import type { HttpApp } from '../net/index.ts';

const ASSETS = [
  ['/', 'dashboard.html', 'text/html'],
  ['/dashboard.js', 'dashboard.js', 'text/javascript'],
  ['/dashboard.css', 'dashboard.css', 'text/css'],
  ['/dashboard.svg', 'dashboard.svg', 'image/svg+xml'],
] as const;

export function serveAssets(app: HttpApp): void {
  for (const [path, name, type] of ASSETS) {
    const bytes = readFileSync(bundledAsset(name));
    app.get(path, (_request, reply) => reply.type(`${type}; charset=utf-8`).send(bytes));
  }
}
