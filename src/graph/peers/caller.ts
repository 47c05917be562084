// A way to call one server, which may be this one.

import { responseOf, type Method, type Router } from '../../net/index.ts';

export interface Caller {
  /** Fails with the code `unreachable` if the server does not answer. The call may then have run. */
  call<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response>;
}

/** No call is cancelled: each ends by itself, and one that is given up on may still take effect. */
export const CONTEXT = { signal: new AbortController().signal };

export function localCaller(router: Router): Caller {
  return {
    call: async (method, request) =>
      responseOf(await router.dispatch(method.name, JSON.stringify(request), CONTEXT)),
  };
}
