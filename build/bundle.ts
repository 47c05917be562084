// Bundles the source into build/out/dist: `main.cjs`, the command, and `worker.cjs`, the task code.

import { build } from 'esbuild';
import { compileKernels } from './wasm.ts';

await compileKernels();
await build({
  entryPoints: { main: 'src/main.ts', worker: 'src/workers/worker.ts' },
  outdir: 'build/out/dist',
  outExtension: { '.js': '.cjs' },
  bundle: true,
  platform: 'node',
  format: 'cjs',
  target: 'node20',
  external: ['piscina'],
  define: { 'import.meta.dirname': '__dirname' },
  logLevel: 'warning',
});
