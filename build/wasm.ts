// Compiles the AssemblyScript kernels into the modules that the source imports as `#wasm/NAME`.

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { OUT, ROOT } from './paths.ts';
import { runIfChanged } from './stamp.ts';

/** Each kernel's folder, which holds its `index.ts`. */
const KERNELS: Record<string, string> = {
  'csv-rows': 'src/workers/write/assembly',
  engine: 'src/workers/kernel/assembly',
  groups: 'exe_src/group/assembly',
  rows: 'src/workers/rows/assembly',
  join: 'exe_src/join/assembly',
  words: 'exe_src/wordcount/assembly',
};

// The kernels allocate nothing, so they need no runtime. `--debug` keeps function names for profiles.
const FLAGS = ['--optimizeLevel', '3', '--enable', 'simd', '--runtime', 'stub', '--use', 'abort=', '--debug'];

async function compile(folder: string, output: string): Promise<void> {
  // The compiler takes most of a second to load.
  const { default: asc } = await import('assemblyscript/asc');
  const binary = output.replace(/\.js$/, '.wasm');
  const args = [`${folder}/index.ts`, '--baseDir', ROOT, '--outFile', binary, ...FLAGS];
  const { error } = await asc.main(args, { stderr: process.stderr });
  if (error) throw error;
  const base64 = readFileSync(binary).toString('base64');
  writeFileSync(output, `export default Buffer.from('${base64}', 'base64');\n`);
}

export async function compileKernels(): Promise<void> {
  for (const [name, folder] of Object.entries(KERNELS)) {
    const inputs = [`${folder}/**/*.ts`, 'build/wasm.ts', 'node_modules/assemblyscript/package.json'];
    const output = join(OUT, 'wasm', `${name}.js`);
    await runIfChanged({ name: `wasm-${name}`, inputs, output }, () => compile(folder, output));
  }
}
