// For methods whose answer comes from the master, yet depends on which node was asked.

import { z } from 'zod';
import { RpcError, defineMethod, isRpcError, type Method } from '../../net/index.ts';
import type { SdfsHost } from '../host.ts';

type Answer<Request, Response> = (request: Request, askedId: string) => Response | Promise<Response>;

/** Gives back a function that puts a request to the master in this node's name. */
export function forwarder<Request, Response>(
  host: SdfsHost,
  method: Method<Request, Response>,
  answer: Answer<Request, Response>,
): (request: Request) => Promise<Response> {
  const schema = z.object({ askedId: z.string().max(100), request: method.request });
  const forwarded = defineMethod<Response>()(`${method.name}.forwarded`, schema);
  host.handleOnMaster(forwarded, ({ request, askedId }) => answer(request, askedId));
  return (request) => host.callMaster(forwarded, { askedId: host.self.id, request });
}

/** A stale read is answered here and now. Any other is answered by a master that has proved itself. */
export function serveRead<Request extends { stale?: boolean | undefined }, Response>(
  host: SdfsHost,
  method: Method<Request, Response>,
  answer: Answer<Request, Response>,
): void {
  const askMaster = forwarder(host, method, async (request, askedId) => {
    await host.confirmMaster();
    return answer(request, askedId);
  });
  host.handle(method, async (request) => {
    if (request.stale) return answer(request, host.self.id);
    return askMaster(request).catch((error: unknown) => {
      if (!isRpcError(error, 'no-master')) throw error;
      const hint = "With --stale, reads use this node's copy of the file list, which may be out of date.";
      throw new RpcError(error.code, `${error.message} ${hint}`, { data: error.data });
    });
  });
}
