// Asks a search master over HTTP, as any other client would.

import { get, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { OperationError, UsageError, causeOf, formatDuration } from '../../base/index.ts';
import { RpcError } from '../../net/index.ts';

const TIMEOUT_MS = 30_000;

function parseObject(body: string): { error?: unknown } | undefined {
  try {
    return Object(JSON.parse(body)) as object;
  } catch {
    return undefined;
  }
}

/** `field` is one that the answer has, if it is a master's. */
export async function askMaster<Reply>(
  address: string,
  path: string,
  field: keyof Reply,
  signal: AbortSignal,
): Promise<Reply> {
  let status, reply;
  try {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const request = get(`http://${address}${path}`, { signal, agent: false, timeout: TIMEOUT_MS }, resolve);
      request.on('error', reject);
      request.on('timeout', () =>
        request.destroy(new Error(`it was silent for ${formatDuration(TIMEOUT_MS)}`)),
      );
    });
    [status, reply] = [response.statusCode, parseObject(await text(response))];
  } catch (error) {
    signal.throwIfAborted();
    throw new RpcError(
      'unreachable',
      `No search master answers at ${address}: ${causeOf(error)}. Start one with search dev, or name its HTTP_PORT with --server.`,
    );
  }
  if (status === 200 && reply && field in reply) return reply as Reply;
  if (status !== 404 && typeof reply?.error === 'string')
    throw new (status === 400 ? UsageError : OperationError)(reply.error);
  throw new RpcError(
    'unreachable',
    `What answers at ${address} is not a search master. Name its HTTP_PORT with --server.`,
  );
}
