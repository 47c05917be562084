// Runs pkg offline, on a Node binary that is already here. It leans on the insides of one exact version
// of pkg, and fails if they have changed.

import { mkdirSync, promises, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { exec } from '@yao-pkg/pkg';
import { log } from '@yao-pkg/pkg/lib-es5/log.js';
import { UNUSED_FASTIFY_PACKAGES, stalePatchError } from './patches.ts';

export interface PkgRequest {
  manifest: string;
  /** The path of a Node binary, which must have the same version as the Node that runs the build. */
  node: string;
  /** The platform, as Node names its downloads: `linux-x64`, `linux-arm64` or `darwin-arm64`. */
  target: string;
  output: string;
  /** An empty folder, for pkg's cache. */
  home: string;
}

const BOOTSTRAP_FILE = 'sea-bootstrap.bundle.js';

/** What is cut from pkg's start-up code. Worker threads get a second copy of it, as a string. */
const BOOTSTRAP_CUTS = [
  // With it, `spawn('node')` in a user's module would start this binary, and `promisify(exec)` would break.
  /shared\.patchChildProcess\(entrypoint\d*\);/g,
  // Each thread would spend 10 ms on these, which serve only that patch and embedded native addons.
  /var childProcess = require\("child_process"\);/g,
  /var \{ createHash, randomBytes \} = require\("crypto"\);/g,
];

const PISCINA_OPTIONAL_ADDON = '@napi-rs/nice';

/** Warnings about modules that are left out on purpose would make a sound build look broken. */
export function dropNeedlessWarnings(): void {
  const warn = log.warn.bind(log);
  log.warn = (text, lines): void => {
    const missing = /Cannot find module '(.+?)'/.exec(text)?.[1] ?? '';
    if (![...UNUSED_FASTIFY_PACKAGES, PISCINA_OPTIONAL_ADDON].includes(missing)) warn(text, lines);
  };
}

/** Makes `node` look like a download that pkg has already checked and unpacked. */
function fillCache({ node, target, home }: PkgRequest): void {
  const download = join(home, '.pkg-cache/sea', `node-${process.version}-${target}`);
  mkdirSync(join(download, 'bin'), { recursive: true });
  symlinkSync(node, join(download, 'bin/node'));
  for (const mark of ['/bin/node.ok', '.tar.gz', '.tar.gz.ok']) writeFileSync(download + mark, '');
}

/** pkg has no setting for this, so the file is edited as pkg copies it. Returns the cuts not yet made. */
function cutBootstrap(): Set<RegExp> {
  const pending = new Set(BOOTSTRAP_CUTS);
  const { copyFile } = promises;
  promises.copyFile = async (from, to, mode): Promise<void> => {
    if (basename(String(from)) !== BOOTSTRAP_FILE) return copyFile(from, to, mode);
    let bootstrap = readFileSync(from, 'utf8');
    for (const cut of BOOTSTRAP_CUTS) {
      if (bootstrap.search(cut) >= 0) pending.delete(cut);
      bootstrap = bootstrap.replace(cut, '');
    }
    writeFileSync(to, bootstrap);
  };
  return pending;
}

export async function runPkg(request: PkgRequest): Promise<void> {
  fillCache(request);
  process.env.HOME = request.home;
  globalThis.fetch = (url): never => {
    throw stalePatchError('@yao-pkg/pkg', `its cache: it tried to download ${String(url)}`, 'build/pkg.ts');
  };
  dropNeedlessWarnings();
  const pendingCuts = cutBootstrap();
  // The version is given in full, because pkg would look a bare major version up online.
  const target = `node${process.versions.node}-${request.target.replace('darwin', 'macos')}`;
  await exec([request.manifest, '--sea', '--targets', target, '--output', request.output]);
  const [missedCut] = pendingCuts;
  if (missedCut) throw stalePatchError('@yao-pkg/pkg', `${missedCut} in ${BOOTSTRAP_FILE}`, 'build/pkg.ts');
}
