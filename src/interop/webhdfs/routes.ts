// WebHDFS on a node's HTTP port: checks the token, picks the operation, and sends its response.

import { Readable } from 'node:stream';
import { quote } from '../../base/index.ts';
import type { HttpServiceContext } from '../../client/connection.ts';
import { HttpError, accessOf, type Access, type HttpApp, type HttpTokens } from '../../net/http-app.ts';
import * as reads from './reads.ts';
import { ROOT_PATH, WebHdfsError, WebHdfsRequest, errorResponseOf, type WebHdfsResponse } from './request.ts';
import { append, create, mkdirs, remove, rename, setPermission, setReplication, setTimes } from './writes.ts';

const TOKEN_PATH = '/webhdfs/token';
/** Hadoop requires a lifetime, and asks again after it. The token itself does not expire. */
const LIFETIME_SECONDS = 3600;

/**
 * Lets Hadoop's own client log in. It cannot be given a bearer token, but it can ask an OAuth 2 server for one
 * with a secret (RFC 6749, section 4.4). Here the secret is the token, and the answer repeats it.
 */
function serveOAuth(scope: HttpApp, tokens: HttpTokens): void {
  // Some versions of Hadoop label the form as JSON.
  scope.removeAllContentTypeParsers();
  scope.addContentTypeParser('*', { parseAs: 'string' }, (_request, body, done) => done(null, body));
  scope.post<{ Body: string | undefined }>(TOKEN_PATH, ({ body }, reply) => {
    const secret = new URLSearchParams(body).get('client_secret') ?? '';
    const access = accessOf(tokens, { headers: { authorization: `Bearer ${secret}` } });
    if (access) return { access_token: tokens[access], token_type: 'Bearer', expires_in: LIFETIME_SECONDS };
    const advice = 'Set dfs.webhdfs.oauth2.credential to what `maplejuice token` prints.';
    reply.code(400);
    return { error: 'invalid_client', error_description: `The token is missing or wrong. ${advice}` };
  });
}

type Operation = (request: WebHdfsRequest) => Promise<WebHdfsResponse>;

/** Each operation's HTTP method and code. A token that only reads may use just those with GET. */
const OPERATIONS = new Map<string, [method: string, run: Operation]>([
  ['GETFILESTATUS', ['GET', reads.getFileStatus]],
  ['LISTSTATUS', ['GET', reads.listStatus]],
  ['LISTSTATUS_BATCH', ['GET', reads.listStatusBatch]],
  ['GETCONTENTSUMMARY', ['GET', reads.getContentSummary]],
  ['GETFILECHECKSUM', ['GET', reads.getFileChecksum]],
  ['GETHOMEDIRECTORY', ['GET', reads.getHomeDirectory]],
  ['GETSERVERDEFAULTS', ['GET', reads.getServerDefaults]],
  ['GETFILEBLOCKLOCATIONS', ['GET', reads.getFileBlockLocations]],
  ['OPEN', ['GET', reads.open]],
  ['CREATE', ['PUT', create]],
  ['APPEND', ['POST', append]],
  ['MKDIRS', ['PUT', mkdirs]],
  ['RENAME', ['PUT', rename]],
  ['SETPERMISSION', ['PUT', setPermission]],
  ['SETTIMES', ['PUT', setTimes]],
  ['SETREPLICATION', ['PUT', setReplication]],
  ['DELETE', ['DELETE', remove]],
]);

function checkAccess(access: Access | undefined, method: string): void {
  if (access === undefined) {
    const advice = 'Pass what `maplejuice token` prints, as delegation= or as Authorization: Bearer.';
    throw new WebHdfsError('SecurityException', `The token is missing or wrong. ${advice}`);
  }
  if (access === 'read' && method !== 'GET')
    throw new WebHdfsError(
      'AccessControlException',
      'This token only reads. Use that of `maplejuice token --write`.',
    );
}

function operationOf(request: WebHdfsRequest): Operation {
  const op = request.text('op')?.toUpperCase() ?? '';
  const [method, run] = OPERATIONS.get(op) ?? [];
  if (!run) {
    const known = [...OPERATIONS.keys()].join(', ');
    throw new WebHdfsError(
      'UnsupportedOperationException',
      `SDFS has no operation ${quote(op)}. It has ${known}.`,
    );
  }
  if (method !== request.http.method)
    throw new WebHdfsError('IllegalArgumentException', `${op} takes the HTTP method ${method}.`);
  return run;
}

function serveOperations(scope: HttpApp, { cluster, tokens }: HttpServiceContext): void {
  // A body is a file's bytes whatever its type, and is read as a stream.
  scope.removeAllContentTypeParsers();
  scope.addContentTypeParser('*', (_request, _body, done) => done(null));
  scope.setErrorHandler((error, _request, reply) => {
    const { status, body } = errorResponseOf(
      error instanceof HttpError ? new WebHdfsError('AccessControlException', error.message) : error,
    );
    if (status === 401) reply.header('www-authenticate', 'Bearer');
    return reply.code(status).type('application/json').send(body);
  });
  for (const url of [ROOT_PATH, `${ROOT_PATH}/*`]) {
    scope.route({
      url,
      method: ['GET', 'PUT', 'POST', 'DELETE'],
      exposeHeadRoute: false,
      handler: async ({ raw: http, method }, reply) => {
        checkAccess(accessOf(tokens, http), method);
        const client = new AbortController();
        reply.raw.on('close', () => client.abort());
        const request = new WebHdfsRequest(cluster, http, client.signal);
        const { status = 200, headers = {}, json, stream } = await operationOf(request)(request);
        return reply
          .code(status)
          .headers(headers)
          .send(stream ? Readable.from(stream, { objectMode: false }) : json);
      },
    });
  }
}

export function serveWebHdfs(scope: HttpApp, host: HttpServiceContext): void {
  scope.register(async (inner) => serveOperations(inner, host));
  scope.register(async (inner) => serveOAuth(inner, host.tokens));
}
