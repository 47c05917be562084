// Packs the bundle, a V8 code cache for it and a Node binary into one executable, build/out/maplejuice.

import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { bundle } from './bundle.ts';
import { addCodeCache } from './code-cache.ts';
import { NOTICES_FILE, noticeOf, packageNotices } from './notices.ts';
import { stagePiscina } from './patches.ts';
import { DIST, OUT } from './paths.ts';
import { runPkg } from './pkg.ts';

const THIS_PLATFORM = `${process.platform}-${process.arch}`;

/** These are in the binary but not in the bundle. The last two are pkg's start-up code. */
const EMBEDDED_PACKAGES = ['piscina', '@yao-pkg/pkg', '@roberts_lando/vfs'];

/** Lays out what goes into the binary, and returns the manifest that describes it to pkg. */
async function stage(folder: string, node: string, target: string): Promise<string> {
  cpSync(DIST, join(folder, 'dist'), { recursive: true });
  await stagePiscina(folder);
  // A code cache is good only on the platform that made it.
  const useCodeCache = target === THIS_PLATFORM;
  if (useCodeCache) addCodeCache(join(folder, 'dist'), node);
  const manifest = {
    name: 'maplejuice',
    bin: 'dist/main.cjs',
    pkg: {
      assets: ['dist/*', 'node_modules/piscina/package.json', 'node_modules/piscina/dist/*.js'],
      seaConfig: { useCodeCache },
    },
  };
  writeFileSync(join(folder, 'package.json'), JSON.stringify(manifest));
  return join(folder, 'package.json');
}

function writeNotices(node: string, folder: string): void {
  const notices = [
    readFileSync(join(DIST, NOTICES_FILE), 'utf8'),
    packageNotices(EMBEDDED_PACKAGES.map((name) => `node_modules/${name}`)),
    noticeOf(`Node.js ${process.version}`, join(dirname(node), '..')),
  ];
  writeFileSync(join(folder, NOTICES_FILE), notices.join(''));
}

function refuse(message: string): never {
  console.error(`error: ${message}`);
  process.exit(2);
}

const { values } = parseArgs({
  options: {
    node: { type: 'string', default: process.execPath },
    target: { type: 'string', default: THIS_PLATFORM },
    output: { type: 'string', default: join(OUT, 'maplejuice') },
  },
});
// npm runs scripts in the project's folder, but the user typed the paths in their own.
const userFolder = process.env.INIT_CWD ?? '.';
const node = resolve(userFolder, values.node);
const output = resolve(userFolder, values.output);

if (values.target !== THIS_PLATFORM && node === process.execPath) {
  refuse(`A build for ${values.target} needs that platform's Node. Name it with --node.`);
}
if (!existsSync(node) || !existsSync(join(dirname(node), '../LICENSE'))) {
  refuse(`${node} is not the bin/node of an unpacked Node download, with its LICENSE. Name one with --node.`);
}

await bundle();
mkdirSync(dirname(output), { recursive: true });
writeNotices(node, dirname(output));
const scratch = realpathSync(mkdtempSync(join(tmpdir(), 'maplejuice-build-')));
try {
  const manifest = await stage(join(scratch, 'maplejuice'), node, values.target);
  // A running binary cannot be written to, but it can be replaced.
  await runPkg({ manifest, node, target: values.target, output: `${output}.new`, home: scratch });
  renameSync(`${output}.new`, output);
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
console.error(`Built ${output}`);
