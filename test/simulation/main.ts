// `npm run sim`: bundles the product with its stand-ins, and runs seeds on it.

import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { OUT } from '../../build/paths.ts';
import { standIns } from './stand-ins.ts';

// Several runs may share a checkout.
const outfile = join(OUT, `simulation-${process.pid}.cjs`);
await build({
  entryPoints: [join(import.meta.dirname, 'run-seeds.ts')],
  outfile,
  bundle: true,
  platform: 'node',
  define: { 'import.meta.dirname': '__dirname', 'import.meta.filename': '__filename' },
  plugins: [standIns],
  logLevel: 'error',
});
await import(outfile).finally(() => rmSync(outfile));
