// Authenticated, encrypted traffic between processes. It knows nothing of what it carries.

export * from './address.ts';
export * from './buffers.ts';
export * from './channel.ts';
export * from './http-app.ts';
export { listenLazily } from './http-server.ts';
export * from './rpc-server.ts';
export * from './method.ts';
export { retry, type RetryOptions } from './retry.ts';
export { OWN_RELEASE, type Release } from './protocol.ts';
export * from './rpc-client.ts';
export * from './secret.ts';
export * from './datagrams.ts';
