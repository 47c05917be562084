// One WebHDFS request, with its path and parameters, and the errors that can answer it. An error is named after a Java
// exception, because clients choose what to raise by that name.

import type { IncomingMessage } from 'node:http';
import { OperationError, causeOf, quote } from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import { describeName, type TreeEntry } from '../../sdfs/methods.ts';
import { folderName } from '../../sdfs/names.ts';
import { actingAs, type Cluster } from '../../sdfs/transfer/transfer.ts';

/** Each exception's HTTP status and Java package. fsspec shows the message only for these statuses. */
const EXCEPTIONS = {
  IllegalArgumentException: [400, 'java.lang'],
  UnsupportedOperationException: [400, 'java.lang'],
  SecurityException: [401, 'java.lang'],
  AccessControlException: [403, 'org.apache.hadoop.security'],
  FileAlreadyExistsException: [403, 'org.apache.hadoop.fs'],
  PathIsNotEmptyDirectoryException: [403, 'org.apache.hadoop.fs'],
  FileNotFoundException: [404, 'java.io'],
  IOException: [500, 'java.io'],
  RetriableException: [500, 'org.apache.hadoop.ipc'],
} as const;

type Exception = keyof typeof EXCEPTIONS;

const EXCEPTION_OF_CODE = new Map<string, Exception>([
  ['bad-name', 'IllegalArgumentException'],
  ['bad-request', 'IllegalArgumentException'],
  ['name-taken', 'FileAlreadyExistsException'],
  ['not-found', 'FileNotFoundException'],
  ['no-master', 'RetriableException'],
  ['not-member', 'RetriableException'],
]);

export class WebHdfsError extends OperationError {
  readonly exception: Exception;

  constructor(exception: Exception, message: string) {
    super(message);
    this.exception = exception;
  }
}

export function quotedPath(name: string): string {
  return quote(`/${name}`);
}

/** Python's `hdfs` looks for the words "does not exist". */
export function notFoundError(name: string): WebHdfsError {
  return new WebHdfsError('FileNotFoundException', `${quotedPath(name)} does not exist.`);
}

export function alreadyExistsError(name: string): WebHdfsError {
  return new WebHdfsError('FileAlreadyExistsException', `${quotedPath(name)} already exists.`);
}

export function errorResponseOf(error: unknown): { status: number; body: object } {
  const known = error instanceof RpcError ? EXCEPTION_OF_CODE.get(error.code) : undefined;
  const exception = error instanceof WebHdfsError ? error.exception : (known ?? 'IOException');
  const [status, javaPackage] = EXCEPTIONS[exception];
  const message = error instanceof OperationError ? error.message : `${causeOf(error)}.`;
  return {
    status,
    body: { RemoteException: { exception, javaClassName: `${javaPackage}.${exception}`, message } },
  };
}

export const ROOT_PATH = '/webhdfs/v1';
const MAX_USER_LENGTH = 100;

export interface WebHdfsResponse {
  /** 200 by default. */
  status?: number;
  headers?: Record<string, string | number>;
  json?: object;
  stream?: AsyncIterable<Buffer | string>;
}

/** Whether this is the output of `maple`, whose bytes are runs and would mean nothing to a WebHDFS client. */
export function isKeyed(entry: TreeEntry | null): boolean {
  return entry?.kind === 'file' && entry.isKeyed === true;
}

export class WebHdfsRequest {
  readonly cluster: Cluster;
  readonly http: IncomingMessage;
  /** Aborts when the client has gone. */
  readonly signal: AbortSignal;
  /** The SDFS name, normalised. The root's name is the empty string. */
  readonly name: string;
  readonly #path: string;
  /**
   * As in Hadoop, a parameter's name may be in any letter case. Some clients add parameters of their own, which are
   * ignored.
   */
  readonly #parameters: URLSearchParams;

  constructor(cluster: Cluster, http: IncomingMessage, signal: AbortSignal) {
    const [, path = '', query] = /^([^?]*)(.*)$/s.exec(http.url ?? '') ?? [];
    this.http = http;
    this.signal = signal;
    this.name = folderName(decodeURIComponent(path).slice(ROOT_PATH.length));
    this.#path = path;
    this.#parameters = new URLSearchParams(
      [...new URLSearchParams(query)].map(([key, value]): [string, string] => [key.toLowerCase(), value]),
    );
    const user = this.text('user.name')?.slice(0, MAX_USER_LENGTH) ?? 'anonymous';
    this.cluster = actingAs(`${user}@${http.socket.remoteAddress} (WebHDFS)`, cluster);
  }

  text(key: string): string | undefined {
    return this.#parameters.get(key) || undefined;
  }

  flag(key: string): boolean {
    const value = this.text(key) ?? 'false';
    if (/^(true|false)$/i.test(value)) return value.toLowerCase() === 'true';
    throw new WebHdfsError('IllegalArgumentException', `${key} must be true or false, not ${quote(value)}.`);
  }

  count(key: string, least: number = 0, most: number = Number.MAX_SAFE_INTEGER): number | undefined {
    const value = this.text(key);
    if (value === undefined) return undefined;
    if (/^\d+$/.test(value) && Number(value) >= least && Number(value) <= most) return Number(value);
    const cause = `${key} must be a whole number from ${least} to ${most}, not ${quote(value)}.`;
    throw new WebHdfsError('IllegalArgumentException', cause);
  }

  /** Sends the client to this same node for the data. `data=true` marks that second request, as in HttpFS. */
  redirect(): WebHdfsResponse {
    const { host, 'x-forwarded-proto': proxied } = this.http.headers;
    const parameters = new URLSearchParams(this.#parameters);
    parameters.delete('noredirect');
    parameters.set('data', 'true');
    const location = `${proxied === 'https' ? 'https' : 'http'}://${host}${this.#path}?${String(parameters)}`;
    return this.flag('noredirect')
      ? { json: { Location: location } }
      : { status: 307, headers: { location } };
  }

  find(name: string = this.name): Promise<TreeEntry | null> {
    return this.cluster.call(describeName, { name }, { signal: this.signal });
  }

  async require(): Promise<TreeEntry> {
    const entry = await this.find();
    if (!entry) throw notFoundError(this.name);
    if (!isKeyed(entry)) return entry;
    const cause = `${quotedPath(this.name)} holds the keys of a maple. Make a file of them with juice.`;
    throw new WebHdfsError('UnsupportedOperationException', cause);
  }

  async requireFile(): Promise<void> {
    if ((await this.require()).kind === 'folder')
      throw new WebHdfsError('FileNotFoundException', `${quotedPath(this.name)} is a folder, not a file.`);
  }
}
