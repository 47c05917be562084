// The folders of the build. They are absolute, so a script works from any working folder.

import { join } from 'node:path';

export const ROOT: string = join(import.meta.dirname, '..');
export const OUT: string = join(ROOT, 'build/out');
export const DIST: string = join(OUT, 'dist');
