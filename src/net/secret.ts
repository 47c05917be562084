// The cluster's shared secret: where it comes from, and the keys that are derived from it.

import { hkdfSync, randomBytes } from 'node:crypto';
import { existsSync, linkSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';
import { UsageError, causeOf, errorCode, makeDurableFolder, syncPathNow } from '../base/index.ts';

const KEY_BYTES = 32;

export interface ClusterKeys {
  tls: Buffer;
  datagram: Buffer;
}

export interface SecretSource {
  /** The value of `--secret-file`. It beats `MAPLEJUICE_SECRET`, which beats the default file. */
  file?: string | undefined;
  /** Whether to make the file if there is none, as servers do. */
  create?: boolean;
}

export function defaultSecretFile(): string {
  return join(homedir(), '.maplejuice', 'secret');
}

export function generateSecret(): string {
  return randomBytes(KEY_BYTES).toString('hex');
}

export function deriveKeys(secret: string): ClusterKeys {
  const derive = (use: string): Buffer =>
    Buffer.from(hkdfSync('sha256', secret, 'maplejuice', use, KEY_BYTES));
  return { tls: derive('tls'), datagram: derive('datagram') };
}

/** Linking a finished file lets nodes that start together agree on one whole secret. It never replaces a file. */
function linkIntoPlace(draft: string, file: string): void {
  try {
    linkSync(draft, file);
  } catch {
    // Many shared file systems have no hard links. If the cause was anything else, this write fails too.
    writeFileSync(file, readFileSync(draft), { mode: 0o600, flag: 'wx', flush: true });
  }
}

function createSecretFile(file: string): void {
  const draft = `${file}.${process.pid}`;
  makeDurableFolder(dirname(file), 0o700);
  try {
    writeFileSync(draft, `${generateSecret()}\n`, { mode: 0o600, flush: true });
    linkIntoPlace(draft, file);
    syncPathNow(dirname(file));
  } catch (error) {
    if (errorCode(error) !== 'EEXIST') throw error;
  } finally {
    rmSync(draft, { force: true });
  }
}

function readSecretFile(file: string, create: boolean): string {
  try {
    if (create && !existsSync(file)) createSecretFile(file);
    return readFileSync(file, 'utf8');
  } catch (error) {
    // The first server on a machine makes the default file, so none has run here.
    const isFirstUse = errorCode(error) === 'ENOENT' && file === defaultSecretFile();
    throw new UsageError(
      `Cannot read the cluster's secret from ${file}: ${causeOf(error)}. ` +
        'Copy it there from a node, name another file with --secret-file, or set MAPLEJUICE_SECRET.' +
        (isFirstUse ? ' If you have no cluster yet, start one with: maplejuice dev' : ''),
    );
  }
}

export function loadSecret({ file, create = false }: SecretSource): string {
  const variable = file === undefined ? process.env.MAPLEJUICE_SECRET : undefined;
  const path = file ?? defaultSecretFile();
  const origin = variable ? 'MAPLEJUICE_SECRET' : path;
  const secret = (variable || readSecretFile(path, create)).trim();
  if (secret === '') throw new UsageError(`${origin} is empty. Make a secret with: maplejuice keygen`);
  if (/\p{Cc}/u.test(secret)) {
    throw new UsageError(`${origin} must hold the secret alone, as one line of UTF-8 text.`);
  }
  return secret;
}
