// The routes from which the dashboard's page gets its data: the cluster, jobs, the node logs and files. views.ts
// describes their answers, and routes.ts checks the token.

import { basename } from 'node:path/posix';
import { Readable } from 'node:stream';
import type { FastifyReply } from 'fastify';
import * as z from 'zod';
import { KIB, formatDuration, quote } from '../base/index.ts';
import { members, readOverview, readVitals, status, type ListedMember } from '../client/cluster-methods.ts';
import { bytesOf, readName } from '../client/files/get-file.ts';
import { readLogs } from '../client/jobs/wait.ts';
import { MAX_PATTERN_CHARACTERS, searchLog, type LogQuery } from '../client/log-search.ts';
import { cancelJob, describeJob, listProgress, type JobProgress } from '../jobs/methods.ts';
import { failedInputOf, type FailedAttempt } from '../jobs/report.ts';
import { isLive } from '../membership/member.ts';
import { HttpError, isSameToken, type HttpApp, type HttpTokens } from '../net/http-app.ts';
import { RpcError, isRpcError } from '../net/method.ts';
import { blockSpace } from '../sdfs/blocks/methods.ts';
import {
  describeName,
  listChildren,
  listFiles,
  listTrashChildren,
  listVersions,
  lookupFile,
  trashTotal,
  type KeptVersion,
  type VersionInfo,
} from '../sdfs/methods.ts';
import { folderName, folderPrefix } from '../sdfs/names.ts';
import { unlessUnavailable, type NodeClient } from './node-client.ts';
import type {
  AttemptLog,
  ClusterEvent,
  ClusterView,
  DeletedView,
  FailureView,
  FileView,
  FolderView,
  JobHeading,
  JobPageView,
  JobsView,
  Listing,
  LogLine,
  LogSearchView,
  MemberView,
  NameView,
  Preview,
  TrashView,
} from './views.ts';

export const NO_TOKEN_MESSAGE =
  "This needs the cluster's token. `maplejuice token` prints it; send it as `Authorization: Bearer TOKEN`.";

/** The signal aborts when the answer has been sent, or when the browser no longer waits for it. */
function abortOnClose(reply: FastifyReply): AbortSignal {
  const controller = new AbortController();
  reply.raw.once('close', () => controller.abort());
  return controller.signal;
}

// The cluster's page is gathered from every member.

const MAX_EVENTS = 30;
const MEMBER_TIMEOUT_MS = 1500;

async function viewMember({ rpc }: NodeClient, member: ListedMember): Promise<MemberView> {
  if (member.state !== 'alive') return member;
  const peer = { id: member.nodeId, address: member.address };
  const options = { timeoutMs: MEMBER_TIMEOUT_MS };
  const [vitals, space] = await Promise.all([
    unlessUnavailable(rpc.call(peer, readVitals, {}, options)),
    unlessUnavailable(rpc.call(peer, blockSpace, {}, options)),
  ]);
  return { ...member, vitals, space };
}

function latestEventOf({ id: job, state, startedMs, endedMs }: JobHeading): ClusterEvent[] {
  const timeMs = endedMs ?? startedMs;
  if (timeMs === undefined) return [];
  const verb = state === 'cancelled' ? 'was cancelled' : state;
  const after = startedMs === undefined ? '' : ` after ${formatDuration(Math.max(0, timeMs - startedMs))}`;
  const message = state === 'running' ? 'has started.' : `${verb}${after}.`;
  return [{ timeMs, level: state === 'failed' ? 'error' : 'info', job, message }];
}

export async function viewCluster(node: NodeClient): Promise<ClusterView> {
  const [{ master, survivableFailures, members }, { health, jobs, events }] = await Promise.all([
    node.callShared(status, {}),
    node.callShared(readOverview, {}),
  ]);
  return {
    master,
    survivableFailures,
    members: await Promise.all(members.map((member) => viewMember(node, member))),
    health,
    runningJobIds: jobs.filter(({ state }) => state === 'running').map(({ id }) => id),
    queuedJobCount: jobs.filter(({ state }) => state === 'queued').length,
    events: [...events, ...jobs.flatMap(latestEventOf)]
      .sort((a, b) => a.timeMs - b.timeMs)
      .slice(-MAX_EVENTS)
      .reverse(),
  };
}

// The jobs' pages show the lists of jobs, one job's attempts and their task logs, and can cancel a job.

const JOB_QUERY = z.object({ id: z.string() });
const TASK_QUERY = JOB_QUERY.extend({ task: z.string() });

function viewFailure(failed: FailedAttempt): FailureView {
  const { planned, attempt, node, failure, log } = failed;
  return { task: planned.id, attempt, node, input: failedInputOf(failed), line: failure.line, stderr: log };
}

/** Gives the running jobs' progress by id. Only the master knows that, so it is empty while there is no master. */
export async function readProgress(node: NodeClient, jobs: JobHeading[]): Promise<Map<string, JobProgress>> {
  if (!jobs.some(({ state }) => state === 'running')) return new Map();
  const running = await unlessUnavailable(node.callShared(listProgress, {}));
  return new Map(running?.map((job) => [job.id, job]));
}

export function serveJobs(app: HttpApp, node: NodeClient): void {
  app.get('/dashboard/jobs', async (): Promise<JobsView> => {
    const { jobs } = await node.callShared(readOverview, {});
    const running = await readProgress(node, jobs);
    return {
      jobs: jobs.map((job) => ({ ...job, progress: running.get(job.id)?.progress })),
      nowMs: Date.now(),
    };
  });
  app.get('/dashboard/job', async ({ query }): Promise<JobPageView> => {
    const { failed, result, ...job } = await node.callShared(describeJob, JOB_QUERY.parse(query));
    const counters = job.totals?.counters ?? job.countersSoFar ?? [];
    return { ...job, counters, failure: failed && viewFailure(failed), nowMs: Date.now() };
  });
  app.get('/dashboard/task', async ({ query }, reply): Promise<AttemptLog[]> => {
    const logs: AttemptLog[] = [];
    for await (const log of readLogs(node, TASK_QUERY.parse(query), abortOnClose(reply))) logs.push(log);
    return logs;
  });
  app.post('/dashboard/cancel', ({ query }) => node.call(cancelJob, JOB_QUERY.parse(query)));
}

// A log search goes through every member's node log, and keeps the newest matches.

const MAX_LINES = 500;
const MAX_SEARCH_MS = 20_000;
const TIME_LENGTH = new Date(0).toISOString().length;

const flag = z.stringbool().default(false);
const LOG_QUERY = z.object({
  text: z.string().max(MAX_PATTERN_CHARACTERS).default(''),
  regex: flag,
  matchCase: flag,
});

/** Each line starts with its time in ISO 8601, which sorts as text. */
function newestFirst(a: LogLine, b: LogLine): number {
  const [one, other] = [a.text.slice(0, TIME_LENGTH), b.text.slice(0, TIME_LENGTH)];
  return one === other ? b.line - a.line : one < other ? 1 : -1;
}

async function searchMember(
  { rpc }: NodeClient,
  { nodeId: id, address, state }: ListedMember,
  query: LogQuery,
  clientSignal: AbortSignal,
): Promise<LogSearchView['nodes'][number] & { lines: LogLine[] }> {
  let lines: LogLine[] = [];
  let count = 0;
  if (state === 'failed') return { address, count, lines, error: 'It has failed.' };
  const signal = AbortSignal.any([clientSignal, AbortSignal.timeout(MAX_SEARCH_MS)]);
  try {
    for await (const findings of searchLog(rpc, { id, address }, query, signal)) {
      const matches = findings.flatMap((found) =>
        found.kind === 'match' ? { ...found, node: address } : [],
      );
      count += matches.length;
      lines = lines.concat(matches).slice(-MAX_LINES);
    }
    return { address, count, lines };
  } catch (error) {
    const tooLong = `The search was stopped after ${formatDuration(MAX_SEARCH_MS)}, before the newest lines.`;
    if (signal.aborted) return { address, count, lines, error: tooLong };
    if (!(error instanceof RpcError) || ['bad-pattern', 'bad-request'].includes(error.code)) throw error;
    return { address, count, lines, error: error.message };
  }
}

export function serveLogSearch(app: HttpApp, node: NodeClient): void {
  app.get('/dashboard/logs', async (request, reply): Promise<LogSearchView> => {
    const { text, regex, matchCase } = LOG_QUERY.parse(request.query);
    const query: LogQuery = { patterns: text, switches: [regex ? 'E' : 'F'] };
    if (!matchCase) query.switches.push('i');
    const signal = abortOnClose(reply);
    const present = (await node.callShared(members, {})).filter(({ state }) => state !== 'left');
    const results = await Promise.all(present.map((member) => searchMember(node, member, query, signal)));
    return {
      lines: results
        .flatMap(({ lines }) => lines)
        .sort(newestFirst)
        .slice(0, MAX_LINES),
      nodes: results.map(({ lines, ...outcome }) => outcome),
    };
  });
}

// Browsing, previews and downloads read this node's own copy of the namespace, so they work without a master.

const ENTRIES_PER_PAGE = 100;
const MAX_BLOCKS_SHOWN = 64;
const PREVIEW_BYTES = 32 * KIB;
const stale = true;

const NAME_QUERY = z.object({ name: z.string().default('') });
const FILE_QUERY = NAME_QUERY.extend({ version: z.coerce.number().int().min(1).optional() });
type FileQuery = z.infer<typeof FILE_QUERY>;

const BROWSE_QUERY = NAME_QUERY.extend({
  /** A name can be a file and a folder at once, if one of the two is in the trash. This says which is meant. */
  show: z.enum(['trash', 'versions']).optional(),
  /** Only names that begin with `start` are listed, and the page begins at `from`. Both are relative to the folder. */
  start: z.string().default(''),
  from: z.string().optional(),
});
type BrowseQuery = z.infer<typeof BROWSE_QUERY>;

function firstNameOf({ name, start, from }: BrowseQuery): string {
  return folderPrefix(name) + (from ?? start);
}

/** Cuts one page out of `listed`, whose first entry must be the page's first. */
function pageOf<Entry extends { kind: string; name: string }>(
  { name, start }: BrowseQuery,
  listed: Entry[],
): Listing<Entry> {
  const prefix = folderPrefix(name);
  const keyOf = (entry: Entry): string =>
    entry.name.slice(prefix.length) + (entry.kind === 'folder' ? '/' : '');
  const entries = listed.filter((entry) => keyOf(entry).startsWith(start));
  const following = entries[ENTRIES_PER_PAGE];
  return { name, entries: entries.slice(0, ENTRIES_PER_PAGE), next: following && keyOf(following) };
}

async function hasTrash(node: NodeClient, name: string): Promise<boolean> {
  return (await node.call(listTrashChildren, { name, maxCount: 1, stale })).length > 0;
}

async function viewFolder(node: NodeClient, browse: BrowseQuery): Promise<FolderView> {
  const { name } = browse;
  const { files } = await node.call(listChildren, { name, after: firstNameOf(browse), stale });
  return { kind: 'folder', ...pageOf(browse, files), hasTrash: await hasTrash(node, name) };
}

async function viewTrash(node: NodeClient, browse: BrowseQuery, hasFiles: boolean): Promise<TrashView> {
  const { name } = browse;
  const [entries, total, fileVersions] = await Promise.all([
    node.call(listTrashChildren, { name, start: firstNameOf(browse), maxCount: ENTRIES_PER_PAGE + 1, stale }),
    node.callShared(trashTotal, { name, stale }),
    versionsOf(node, name),
  ]);
  // The node's total also counts the old versions of a file with the folder's own name, which are not in the folder.
  const outside = fileVersions.filter(isOld);
  const fileCount = total.fileCount - outside.length;
  const sizeBytes = outside.reduce((left, version) => left - version.sizeBytes, total.sizeBytes);
  return { kind: 'trash', ...pageOf(browse, entries), total: { fileCount, sizeBytes }, hasFiles };
}

function isOld(version: VersionInfo): version is KeptVersion {
  return version.removal !== undefined;
}

async function versionsOf(node: NodeClient, name: string): Promise<VersionInfo[]> {
  if (name === '') return [];
  return node.call(listVersions, { name, stale }).catch((error: unknown) => {
    if (isRpcError(error, 'not-found')) return [];
    throw error;
  });
}

async function viewFile(node: NodeClient, name: string): Promise<FileView | DeletedView | undefined> {
  const versions = await versionsOf(node, name);
  if (versions.length === 0) return undefined;
  if (versions.every(isOld)) return { kind: 'deleted', versions };
  const [{ files }, { blocks, blockCount }, listed] = await Promise.all([
    node.call(listFiles, { name, stale }),
    node.call(lookupFile, { name, stale }),
    node.callShared(members, {}),
  ]);
  const liveIds = listed.filter(isLive).map(({ nodeId }) => nodeId);
  const shown = blocks.slice(0, MAX_BLOCKS_SHOWN).map(({ sizeBytes, holders }) => ({
    sizeBytes,
    holders: holders
      .map(({ id, address }) => ({ address, isLive: liveIds.includes(id) }))
      .sort((a, b) => a.address.localeCompare(b.address)),
  }));
  return files[0] && { ...files[0], kind: 'file', versions, blockCount, blocks: shown };
}

/** A current file or folder is preferred to one in the trash, so an open page follows a deletion and a restore. */
async function viewName(node: NodeClient, browse: BrowseQuery): Promise<NameView> {
  const { name, show } = browse;
  const isFolder = (await node.call(describeName, { name, stale }))?.kind === 'folder';
  const isInTrash = await hasTrash(node, name);
  if (show === 'trash' && (isInTrash || isFolder)) return viewTrash(node, browse, isFolder);
  const file = !isFolder || show === 'versions' ? await viewFile(node, name) : undefined;
  if (file) return file;
  if (isFolder) return viewFolder(node, browse);
  if (isInTrash) return viewTrash(node, browse, false);
  throw new HttpError(404, `There is nothing named ${quote(name)}, in SDFS or in its trash.`);
}

/** The output of `maple` is stored as runs, and is read as lines, as `cat` does. */
async function openFile(
  node: NodeClient,
  { name, version }: FileQuery,
  options: { signal: AbortSignal; end?: number },
): Promise<{ sizeBytes?: number; bytes: AsyncGenerator<Buffer> }> {
  const { signal } = options;
  const file = await node.call(lookupFile, { name, version, stale }, { signal });
  if (file.isKeyed) return readName(node, name, { signal, stale, version });
  return { sizeBytes: file.sizeBytes, bytes: bytesOf(node, file, { ...options, stale }) };
}

async function preview(node: NodeClient, fileQuery: FileQuery, signal: AbortSignal): Promise<Preview> {
  const pieces: Buffer[] = [];
  let sizeBytes = 0;
  for await (const piece of (await openFile(node, fileQuery, { signal, end: PREVIEW_BYTES + 1 })).bytes) {
    pieces.push(piece);
    sizeBytes += piece.length;
    if (sizeBytes > PREVIEW_BYTES) break;
  }
  const head = Buffer.concat(pieces, Math.min(sizeBytes, PREVIEW_BYTES));
  const isWhole = sizeBytes <= PREVIEW_BYTES;
  return { text: head.includes(0) ? null : new TextDecoder().decode(head, { stream: !isWhole }), isWhole };
}

export function serveFiles(app: HttpApp, node: NodeClient): void {
  app.get('/dashboard/files', ({ query }) => {
    const browse = BROWSE_QUERY.parse(query);
    return viewName(node, { ...browse, name: folderName(browse.name) });
  });
  app.get('/dashboard/preview', ({ query }, reply) =>
    preview(node, FILE_QUERY.parse(query), abortOnClose(reply)),
  );
}

function asAttachment(name: string): string {
  const escape = (character: string): string => `%${character.charCodeAt(0).toString(16)}`;
  return `attachment; filename*=UTF-8''${encodeURIComponent(basename(name)).replace(/['()*]/g, escape)}`;
}

/**
 * A download is a posted form, because a link can carry no header and would leave the token in the browser's history.
 */
export function serveDownloads(app: HttpApp, node: NodeClient, tokens: HttpTokens): void {
  app.addContentTypeParser(
    'application/x-www-form-urlencoded',
    { parseAs: 'string' },
    (_request, body, done) => done(null, Object.fromEntries(new URLSearchParams(body as string))),
  );
  app.post('/dashboard/download', async ({ body }, reply) => {
    const { token, ...fileQuery } = FILE_QUERY.extend({ token: z.string().default('') }).parse(body ?? {});
    if (!Object.values(tokens).some((each) => isSameToken(token, each)))
      throw new HttpError(401, NO_TOKEN_MESSAGE);
    const { sizeBytes, bytes } = await openFile(node, fileQuery, { signal: abortOnClose(reply) });
    // The first chunk is read before the headers go out, so that an unreadable file gives an error message and not a
    // download that breaks off.
    const first = await bytes.next();
    const stream = Readable.from(bytes, { objectMode: false });
    if (!first.done) stream.unshift(first.value);
    if (sizeBytes !== undefined) reply.header('content-length', sizeBytes);
    return reply
      .type('application/octet-stream')
      .header('content-disposition', asAttachment(fileQuery.name))
      .send(stream);
  });
}
