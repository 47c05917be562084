// The limits of a search, against a listener in this process. grep.test.ts has what the command prints.

import { chmodSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { searchLog, type LogQuery } from '../../src/client/log-search.ts';
import { RpcClient } from '../../src/net/rpc-client.ts';
import { Router, listen } from '../../src/net/rpc-server.ts';
import { deriveKeys } from '../../src/net/secret.ts';
import { serveLogSearch, type SearchLimits } from '../../src/node/log-search.ts';
import { temporaryFolder, type Files } from '../support/folders.ts';
import { isRunning, waitFor } from '../support/waiting.ts';

async function serve(files: Files, limits?: Partial<SearchLimits>) {
  const keys = deriveKeys('a test');
  const router = new Router();
  serveLogSearch({ router, folder: temporaryFolder(files), limits });
  const listener = await listen({ host: '127.0.0.1', port: 0, keys, router });
  const rpc = new RpcClient(keys);
  onTestFinished(() => listener.close().then(() => rpc.close()));
  const begin = (query: Partial<LogQuery>, signal = new AbortController().signal) =>
    searchLog(
      rpc,
      { address: `127.0.0.1:${listener.port}` },
      { patterns: '', switches: [], ...query },
      signal,
    );
  const search = async (...args: Parameters<typeof begin>) => (await Array.fromAsync(begin(...args))).flat();
  return { begin, search };
}

function setPath(path: string) {
  vi.stubEnv('PATH', path);
  onTestFinished(() => void vi.unstubAllEnvs());
}

/** Puts a script in grep's place, and resolves with its pid once it has run. */
function replaceGrep(script: string): () => Promise<number> {
  const folder = temporaryFolder({ grep: `#!/bin/sh\necho $$ > "$0.pid"\n${script}\n` });
  chmodSync(join(folder, 'grep'), 0o755);
  setPath(`${folder}:${process.env.PATH}`);
  return () => waitFor(() => Number(readFileSync(join(folder, 'grep.pid'), 'utf8')));
}

test('finds every line of rotated and current files, oldest first, across many chunks', async () => {
  const lines = Array.from({ length: 30_000 }, (_, index) => `żółw ${index}`);
  const { search } = await serve({ 'vm.log': 'żółw\0 now', 'vm.log.2': lines.join('\n'), other: 'żółw' });
  expect(await search({ patterns: 'ŻÓŁW', switches: ['i'] })).toEqual([
    ...lines.map((text, index) => ({ kind: 'match', file: 'vm.log.2', line: index + 1, text })),
    { kind: 'match', file: 'vm.log', line: 1, text: 'żółw\0 now' },
  ]);
});

test('a pattern is never an option or a command', async () => {
  const marker = join(temporaryFolder(), 'made');
  const patterns = ['--version', `$(touch ${marker})`];
  const { search } = await serve({ 'vm.log': `${patterns.join('\n')}\nneither\n` });
  for (const pattern of patterns)
    expect(await search({ patterns: pattern, switches: ['F'] })).toMatchObject([{ text: pattern }]);
  expect(existsSync(marker)).toBe(false);
  await expect(search({ switches: ['r' as 'i'] })).rejects.toMatchObject({ code: 'bad-request' });
});

test('a search past the limit is refused, and a caller that goes ends its grep and frees its place', async () => {
  const { search } = await serve({ 'vm.log': 'a\n' }, { searches: 1 });
  const started = replaceGrep('exec sleep 600');
  const caller = new AbortController();
  const first = search({}, caller.signal).catch(() => 'aborted');
  const pid = await started();
  await expect(search({})).rejects.toMatchObject({ code: 'busy' });
  caller.abort();
  expect(await first).toBe('aborted');
  await waitFor(() => !isRunning(pid));
  vi.unstubAllEnvs();
  expect(await waitFor(() => search({}))).toHaveLength(1);
});

test('a search that works too long is ended, with the reason', async () => {
  const { search } = await serve({ 'vm.log': 'a\n' }, { workMs: 2000 });
  const started = replaceGrep('exec sleep 600');
  const outcome = expect(search({})).rejects.toThrow('Simplify the pattern');
  const pid = await started();
  await outcome;
  await waitFor(() => !isRunning(pid));
});

test('a reader that stops holds grep back, until the time is up', async () => {
  const { begin } = await serve({ 'vm.log': '' }, { totalMs: 3000 });
  const started = replaceGrep(`yes vm.log:1:${'x'.repeat(1000)} | head -c 100000000 && touch "$0.done"`);
  await begin({}).next();
  const pid = await started();
  await waitFor(() => !isRunning(pid));
  expect(existsSync(join(process.env.PATH?.split(':')[0] ?? '', 'grep.done'))).toBe(false);
});

test('a machine without grep says so', async () => {
  const { search } = await serve({ 'vm.log': 'a\n' });
  setPath(temporaryFolder());
  await expect(search({})).rejects.toThrow(/Cannot run grep.*Install it/);
});
