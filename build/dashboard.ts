// Bundles the dashboard's page for the browser, into dashboard.* beside the other bundles.

import type { BuildOptions } from 'esbuild';
import { DIST, ROOT } from './paths.ts';

const PAGE = 'src/web/page';

export const DASHBOARD_OPTIONS = {
  absWorkingDir: ROOT,
  outdir: DIST,
  entryPoints: ['main.tsx', 'styles/main.css', 'index.html', 'logo.svg'].map((file) => ({
    in: `${PAGE}/${file}`,
    out: 'dashboard',
  })),
  loader: { '.html': 'copy', '.svg': 'copy' },
  bundle: true,
  minify: true,
  target: ['chrome117', 'firefox119', 'safari17.4'],
  metafile: true,
  logLevel: 'warning',
} satisfies BuildOptions;
