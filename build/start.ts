// `npm start`: brings the bundle up to date, and runs it in the folder where the user typed the command.

import { createRequire } from 'node:module';
import { join } from 'node:path';
import { bundle } from './bundle.ts';
import { DIST } from './paths.ts';

await bundle();
process.chdir(process.env.INIT_CWD ?? '.');
process.env.PWD = process.cwd();
process.argv[1] = join(DIST, 'main.cjs');
createRequire(import.meta.url)(process.argv[1]);
