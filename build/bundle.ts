// Bundles the source into build/out/dist: `main.cjs` is the command, `worker.cjs` the task code, and
// each `NAME.thread.ts` under src/ becomes `NAME.thread.cjs`.

import { copyFileSync, globSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { directImports } from './direct-imports.ts';
import { NOTICES_FILE, packageNotices } from './notices.ts';
import { DIST, ROOT } from './paths.ts';
import { runIfChanged } from './stamp.ts';
import { compileKernels } from './wasm.ts';

const INPUTS = ['{src,exe_src}/**/*.*', 'build/*.ts', 'package.json', 'package-lock.json', 'tsconfig.json'];

function entryPoints(): Record<string, string> {
  const entries: Record<string, string> = { main: 'src/main.ts', worker: 'src/workers/worker.ts' };
  for (const path of globSync('src/**/*.thread.ts', { cwd: ROOT })) {
    const name = basename(path, '.ts');
    if (name in entries) throw new Error(`${path} has the same name as ${entries[name]}. Rename one.`);
    entries[name] = path;
  }
  return entries;
}

async function writeBundle(): Promise<void> {
  const { build } = await import('esbuild');
  rmSync(DIST, { recursive: true, force: true });
  const { metafile } = await build({
    absWorkingDir: ROOT,
    entryPoints: entryPoints(),
    outdir: DIST,
    outExtension: { '.js': '.cjs' },
    bundle: true,
    platform: 'node',
    format: 'cjs',
    target: 'node20',
    // Piscina starts its threads from a file of its own, and both sides must share one copy of its code.
    external: ['piscina'],
    define: { 'import.meta.dirname': '__dirname', 'import.meta.filename': '__filename' },
    plugins: [directImports],
    metafile: true,
    logLevel: 'warning',
  });
  // The kernels hold parts of AssemblyScript's standard library.
  const thirdParty = [...Object.keys(metafile.inputs), 'node_modules/assemblyscript'];
  writeFileSync(join(DIST, NOTICES_FILE), packageNotices(thirdParty));
  // The file holds only types, so it is its own declaration.
  copyFileSync(join(ROOT, 'src/base/module.ts'), join(DIST, 'module.d.ts'));
}

export async function bundle(): Promise<void> {
  await compileKernels();
  await runIfChanged({ name: 'bundle', inputs: INPUTS, output: join(DIST, 'main.cjs') }, writeBundle);
}

if (import.meta.main) await bundle();
