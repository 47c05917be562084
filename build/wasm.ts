// Compiles the AssemblyScript kernels into the modules that the source imports as `#wasm/NAME`.

import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import asc from 'assemblyscript/asc';

const OUTPUT_FOLDER = 'build/out/wasm';

const KERNELS: Record<string, string> = {
  engine: 'src/workers/kernel/assembly/index.ts',
  words: 'exe_src/wordcount/assembly/index.ts',
};

// The kernels allocate nothing, so they need no runtime. `--debug` keeps function names for profiles.
const FLAGS = ['--optimizeLevel', '3', '--enable', 'simd', '--runtime', 'stub', '--use', 'abort=', '--debug'];

export async function compileKernels(): Promise<void> {
  mkdirSync(OUTPUT_FOLDER, { recursive: true });
  for (const [name, entry] of Object.entries(KERNELS)) {
    const binary = `${OUTPUT_FOLDER}/${name}.wasm`;
    const { error } = await asc.main([entry, '--outFile', binary, ...FLAGS], { stderr: process.stderr });
    if (error) throw error;
    const base64 = readFileSync(binary).toString('base64');
    writeFileSync(`${OUTPUT_FOLDER}/${name}.js`, `export default Buffer.from('${base64}', 'base64');\n`);
  }
}
