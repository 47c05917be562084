// The base of every HTTP port that clients and browsers use: tokens, guards against other sites, limits and errors.

import { createHash, createHmac, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { isIP, type AddressInfo } from 'node:net';
import { hostname } from 'node:os';
import type { FastifyError, FastifyInstance, FastifyReply } from 'fastify';
import { MIB, OperationError, causeOf, formatSize, quote, rateLimited, type Log } from '../base/index.ts';
import { portError, type HostAndPort, type PortOptions } from './address.ts';
import { HTTP_PORT_OPTIONS, limitServer } from './http-server.ts';
import type { ClusterKeys } from './secret.ts';

const TOKEN_DIGITS = 40;
const ACCESSES = ['read', 'write'] as const;

/** `read` also allows cancelling jobs. `write` allows all that, and changing files. */
export type Access = (typeof ACCESSES)[number];

export type HttpTokens = Record<Access, string>;

/** The tokens are derived from the cluster's secret, and reveal nothing about it. */
export function httpTokens({ tls }: Pick<ClusterKeys, 'tls'>): HttpTokens {
  const derive = (access: Access): string =>
    createHmac('sha256', tls).update(`http ${access} token`).digest('hex').slice(0, TOKEN_DIGITS);
  return { read: derive('read'), write: derive('write') };
}

export function isSameToken(one: string, other: string): boolean {
  const digest = (token: string): Buffer => createHash('sha256').update(token).digest();
  return timingSafeEqual(digest(one), digest(other));
}

/** What the token in `Authorization: Bearer`, or else in `?delegation=`, allows. */
export function accessOf(
  tokens: HttpTokens,
  { headers, url = '' }: Pick<IncomingMessage, 'headers' | 'url'>,
): Access | undefined {
  const token =
    /^Bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1] ??
    new URLSearchParams(/\?.*/s.exec(url)?.[0]).get('delegation');
  return token ? ACCESSES.find((access) => isSameToken(token, tokens[access])) : undefined;
}

// The guards keep the other sites that are open in a user's browser away from the port.

/** The variable lists more names under which a server may be reached, with commas between them. */
const HTTP_HOSTS_VARIABLE = 'MAPLEJUICE_HTTP_HOSTS';

const SECURITY_HEADERS = {
  'content-security-policy':
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
  'x-frame-options': 'DENY',
  'cache-control': 'no-store',
} as const;

function ownHostNames(others: readonly string[]): Set<string> {
  const listed = (process.env[HTTP_HOSTS_VARIABLE] ?? '').split(',');
  return new Set([hostname(), ...others, ...listed].map((name) => name.trim().toLowerCase()));
}

/**
 * A site can point its own name at this machine, and then read our answers as its own (DNS rebinding).
 * It cannot do that with an IP address, or with a name that no public registry sells.
 */
function isOwnHost(header: string | undefined, names: ReadonlySet<string>): boolean {
  // Every browser sends the header.
  if (header === undefined) return true;
  const name = URL.parse(`http://${header}`)?.hostname.replace(/^\[|\]$|\.$/g, '');
  if (name === undefined) return false;
  return isIP(name) !== 0 || !name.includes('.') || name.endsWith('.localhost') || names.has(name);
}

/** Programs send neither header. Browsers send `Sec-Fetch-Site` to loopback and HTTPS only. */
function isFromAnotherSite({ origin, host, 'sec-fetch-site': site }: IncomingHttpHeaders): boolean {
  if (site !== undefined) return site !== 'same-origin' && site !== 'none';
  return origin !== undefined && URL.parse(origin)?.host !== host?.toLowerCase();
}

const REQUEST_TIMEOUT_MS = 60_000;
const FAULT_LOG_INTERVAL_MS = 1000;

export type HttpApp = FastifyInstance;

export interface HttpAppOptions {
  /** The limit for bodies that are parsed. The default is 1 MiB. */
  bodyLimitBytes?: number;
  /** How long a request may take to arrive. 0, for uploads, leaves only the limit on silence. */
  requestTimeoutMs?: number;
  /** The accepted names, beside the machine's own. `any` suits a port where a token guards all that matters. */
  hostNames?: readonly string[] | 'any';
  /** It is appended to the error for a request that no route takes. */
  notFoundHint?: string;
  log?: Pick<Log, 'error'>;
}

/** Thrown by a route, it is answered with its status and `{"error": message}`. */
export class HttpError extends OperationError {
  readonly statusCode: number;

  constructor(statusCode: number, message: string) {
    super(message);
    this.statusCode = statusCode;
  }
}

function guard(app: HttpApp, hostNames: readonly string[] | 'any'): void {
  const names = hostNames === 'any' ? undefined : ownHostNames(hostNames);
  app.addHook('onRequest', ({ method, headers }, reply, done) => {
    reply.headers(SECURITY_HEADERS);
    if (names && !isOwnHost(headers.host, names)) {
      const remedy = `Use its IP address, or start it with that name in ${HTTP_HOSTS_VARIABLE}.`;
      done(new HttpError(403, `This server is not known as ${quote(headers.host ?? '')}. ${remedy}`));
    } else if (method !== 'GET' && method !== 'HEAD' && isFromAnotherSite(headers)) {
      done(new HttpError(403, 'A page of another site may not send this request.'));
    } else done();
  });
}

/** Fastify's schema compilers are left out, because they would add a megabyte of code to every server. */
function refuseSchemas(): never {
  throw new Error('Routes take no JSON Schema. Check requests with zod.');
}

/** Fastify is loaded here, and not before. Add routes, and then call `listenHttp`. */
export async function createHttpApp(options: HttpAppOptions = {}): Promise<HttpApp> {
  const { bodyLimitBytes = MIB, requestTimeoutMs = REQUEST_TIMEOUT_MS, hostNames = [], log } = options;
  const { fastify } = await import('fastify');
  const logFault = rateLimited((message) => log?.error(message), FAULT_LOG_INTERVAL_MS);
  const sendError = (error: Partial<FastifyError>, reply: FastifyReply): void => {
    if (error.statusCode === undefined) logFault(`An HTTP request failed: ${causeOf(error)}`);
    const isTooLarge = error.code === 'FST_ERR_CTP_BODY_TOO_LARGE';
    const message = isTooLarge ? `A request may be ${formatSize(bodyLimitBytes)} at most.` : causeOf(error);
    void reply
      .code(error.statusCode ?? 500)
      .type('application/json')
      .send({ error: message });
  };
  const app = fastify({
    bodyLimit: bodyLimitBytes,
    forceCloseConnections: true,
    schemaController: { compilersFactory: { buildValidator: refuseSchemas, buildSerializer: refuseSchemas } },
    frameworkErrors: (error, _request, reply) => sendError(error, reply.headers(SECURITY_HEADERS)),
  });
  limitServer(app.server, requestTimeoutMs);
  guard(app, hostNames);
  app.setErrorHandler((error: FastifyError, _request, reply) => sendError(error, reply));
  app.setNotFoundHandler(({ method, url }) => {
    const cause = `Nothing answers ${method} ${quote(url.split('?')[0] ?? '')} here.`;
    throw new HttpError(404, options.notFoundHint ? `${cause} ${options.notFoundHint}` : cause);
  });
  return app;
}

/** Returns the port. `app.close()` stops listening, and drops the connections. */
export async function listenHttp(
  app: HttpApp,
  where: HostAndPort,
  options: PortOptions = HTTP_PORT_OPTIONS,
): Promise<number> {
  await app.ready();
  await app.listen({ host: where.host, port: where.port }).catch((error: unknown) => {
    throw portError('TCP', where, error, options);
  });
  return (app.server.address() as AddressInfo).port;
}
