// Serves searches of the node log, by running the system's grep on each of its files.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { open, type FileHandle } from 'node:fs/promises';
import { join } from 'node:path';
import { PassThrough, type Readable, type Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { causeOf, errorCode, formatDuration } from '../base/index.ts';
import { searchLogMethod, type LogQuery, type SearchOutcome } from '../client/log-search.ts';
import { RpcError, toWireError } from '../net/method.ts';
import type { Router } from '../net/rpc-server.ts';
import { LOG_FILES } from './log-files.ts';

const KEEP_ALIVE_INTERVAL_MS = 1000;
const LF = 0x0a;

export interface SearchLimits {
  searches: number;
  /** This limit counts only the time in which a search is not waiting for its reader. */
  workMs: number;
  totalMs: number;
}

const LIMITS: SearchLimits = { searches: 16, workMs: 60_000, totalMs: 30 * 60_000 };

export interface LogSearchOptions {
  router: Router;
  folder: string;
  limits?: Partial<SearchLimits>;
}

interface OpenFile {
  name: string;
  handle: FileHandle;
  inode: number;
}

/**
 * Opens the newest first, which is the direction in which a rotation moves them. A file may then be met twice, but
 * none is missed.
 */
async function openLogFiles(folder: string, files: OpenFile[]): Promise<void> {
  for (const name of LOG_FILES.toReversed()) {
    const handle = await open(join(folder, name)).catch((error: unknown) => {
      if (errorCode(error) !== 'ENOENT')
        throw new RpcError('failed', `Cannot read ${name}: ${causeOf(error)}.`);
    });
    if (!handle) continue;
    const { ino: inode } = await handle.stat();
    if (files.some((file) => file.inode === inode)) await handle.close();
    else files.unshift({ name, handle, inode });
  }
}

function grepArguments(query: LogQuery, label: string): string[] {
  const counts = { m: query.maxCount, A: query.linesAfter, B: query.linesBefore };
  return [
    ...query.switches.map((letter) => `-${letter}`),
    ...Object.entries(counts).flatMap(([letter, count]) => (count === undefined ? [] : `-${letter}${count}`)),
    ...['-a', '-n', '-H', `--label=${label}`, '-e', query.patterns],
  ];
}

/** Writes whole lines only, so that a keep-alive line or the outcome can follow at any moment. */
async function copyLines(source: Readable, reply: Writable, signal: AbortSignal): Promise<void> {
  let held: Buffer[] = [];
  for await (const chunk of source as AsyncIterable<Buffer>) {
    const end = chunk.lastIndexOf(LF) + 1;
    const hasRoom = end === 0 || reply.write(Buffer.concat([...held, chunk.subarray(0, end)]));
    if (end > 0) held = [];
    held.push(chunk.subarray(end));
    if (!hasRoom) await once(reply, 'drain', { signal });
  }
}

async function grepFile(
  file: OpenFile,
  query: LogQuery,
  reply: Writable,
  signal: AbortSignal,
): Promise<void> {
  const grep = spawn('grep', grepArguments(query, file.name), {
    stdio: [file.handle.fd, 'pipe', 'pipe'],
    // The locale is fixed, so that every node reads a pattern in the same way.
    env: { PATH: process.env.PATH, LC_ALL: 'C.UTF-8' },
    signal,
    killSignal: 'SIGKILL',
  });
  await once(grep, 'spawn').catch((error: unknown) => {
    throw new RpcError('failed', `Cannot run grep: ${causeOf(error)}. Install it on that machine.`);
  });
  const [[status, cause], stderr] = await Promise.all([
    once(grep, 'close') as Promise<[number | null, string | null]>,
    text(grep.stderr as Readable),
    copyLines(grep.stdout as Readable, reply, signal),
  ]);
  if (status === null) throw new RpcError('failed', `grep was ended by ${cause}.`);
  if (status > 1) throw new RpcError('bad-pattern', stderr.trim());
}

/** Tells the caller that the search goes on, and ends one that has gone on too long. */
function startKeepAlive(
  reply: Writable,
  limits: SearchLimits,
  stop: (reason: Error) => void,
): NodeJS.Timeout {
  let workMs = 0;
  let totalMs = 0;
  return setInterval(() => {
    totalMs += KEEP_ALIVE_INTERVAL_MS;
    if (totalMs >= limits.totalMs) reply.destroy();
    if (reply.destroyed || reply.writableNeedDrain) return;
    reply.write('\n');
    workMs += KEEP_ALIVE_INTERVAL_MS;
    if (workMs >= limits.workMs)
      stop(
        new RpcError(
          'failed',
          `The search took over ${formatDuration(limits.workMs)}. Simplify the pattern.`,
        ),
      );
  }, KEEP_ALIVE_INTERVAL_MS);
}

async function search(folder: string, query: LogQuery, reply: Writable, limits: SearchLimits): Promise<void> {
  const controller = new AbortController();
  const { signal } = controller;
  reply.once('close', () => controller.abort());
  const keepAlive = startKeepAlive(reply, limits, (reason) => controller.abort(reason));
  const files: OpenFile[] = [];
  const outcome: SearchOutcome = {};
  try {
    await openLogFiles(folder, files);
    for (const file of files) {
      signal.throwIfAborted();
      await grepFile(file, query, reply, signal);
    }
  } catch (error) {
    outcome.error = toWireError(signal.aborted ? signal.reason : error);
  }
  clearInterval(keepAlive);
  await Promise.allSettled(files.map(({ handle }) => handle.close()));
  reply.end(`${JSON.stringify(outcome)}\n`);
}

export function serveLogSearch({ router, folder, limits: given }: LogSearchOptions): void {
  const limits = { ...LIMITS, ...given };
  let runningCount = 0;
  router.handleStream(searchLogMethod, (query) => {
    if (runningCount >= limits.searches)
      throw new RpcError('busy', `It is running ${limits.searches} searches already. Try again shortly.`);
    runningCount++;
    // The listener destroys the reply when the caller goes.
    const reply = new PassThrough();
    void search(folder, query, reply, limits).finally(() => runningCount--);
    return reply;
  });
}
