// A way to call one server, which may be this one.

import { RpcError, type Method, type Reply, type Router, type WireError } from '../../net/index.ts';

export interface Caller {
  /** Fails with the code `unreachable` if the server does not answer. The call may then have run. */
  call<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response>;
}

/** No call is cancelled: each ends by itself, and one that is given up on may still take effect. */
export const CONTEXT = { signal: new AbortController().signal };

export function responseOf<Response>({ isError, json }: Reply): Response {
  if (!isError) return JSON.parse(json) as Response;
  const { code, message, ...details } = JSON.parse(json) as WireError;
  throw new RpcError(code, message, details);
}

export function localCaller(router: Router): Caller {
  return {
    call: async (method, request) =>
      responseOf(await router.dispatch(method.name, JSON.stringify(request), CONTEXT)),
  };
}
