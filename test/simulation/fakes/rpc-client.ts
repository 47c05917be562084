// Stands in for TLS and HTTP, at both ends. A call that fails may have run, or may still run later.

import { Readable } from 'node:stream';
import { readRuns } from '../../../src/jobs/executor/shuffle.ts';
import { RpcError, type Method, type Peer, type StreamMethod } from '../../../src/net/method.ts';
import { errorReply, type CallContext, type Reply, type Router } from '../../../src/net/rpc-server.ts';
import type { CallOptions, StreamOptions } from '../../../src/net/rpc-client.ts';
import { count } from '../coverage.ts';
import { random, world } from '../world.ts';
import { openStream } from './open-stream.ts';

const DEFAULT_TIMEOUT_MS = 30_000;

type Answer = Reply | Buffer;
type Serve = (router: Router, context: CallContext) => Promise<Answer>;

function streamOf(bytes: Buffer) {
  const stream = new Readable({ read() {} });
  if (bytes.length > 0) stream.push(bytes);
  stream.push(null);
  return stream;
}

/** A call is also the context that its handler is given. */
class Call {
  readonly #caller = world.running;
  readonly #peer: Peer;
  readonly #serve: Serve;
  readonly #signal: AbortSignal | undefined;
  readonly #settle = Promise.withResolvers<Answer>();
  readonly #timer: NodeJS.Timeout | undefined;
  #callerGone: AbortController | undefined;
  #isOver = false;
  #isAnswered = false;

  constructor(peer: Peer, serve: Serve, { signal, timeoutMs = DEFAULT_TIMEOUT_MS }: CallOptions) {
    signal?.throwIfAborted();
    this.#peer = peer;
    this.#serve = serve;
    this.#signal = signal;
    signal?.addEventListener('abort', this.#abort);
    if (timeoutMs > 0)
      this.#timer = setTimeout(() => this.#hangUp(this.#failure('it was silent')), timeoutMs);
  }

  get signal() {
    return (this.#callerGone ??= new AbortController()).signal;
  }

  start() {
    const { network } = world;
    const isReset = this.#server !== this.#caller.machine && random.chance(network.resets);
    if (isReset) {
      count('connection reset');
      this.#caller.after(4 * network.latencyMs * random.fraction(), () =>
        this.#hangUp(this.#failure('connection reset')),
      );
    }
    const arrive = () => this.#arrive();
    if (!isReset || random.chance(0.7))
      network.sendReliably(this.#caller.machine, this.#server, arrive, this.#isWanted);
    return this.#settle.promise;
  }

  get #server() {
    return world.network.at(this.#peer.address);
  }

  readonly #isWanted = () => !this.#isOver && this.#caller.isAlive;

  readonly #abort = () => this.#hangUp(this.#signal!.reason);

  #failure(cause: string) {
    return new RpcError('unreachable', `No node answers at ${this.#peer.address}: ${cause}.`);
  }

  #arrive() {
    const { listener } = this.#server;
    if (!listener) return this.#reply(errorReply(this.#failure('connection refused')));
    // A machine that has lost power resets its connections only when it is back.
    const reset = () =>
      this.#server.whenPowered(() => this.#reply(errorReply(this.#failure('connection reset'))));
    listener.process.exitListeners.add(reset);
    listener.process.enter(async () => {
      const isMine = (this.#peer.id ?? listener.nodeId) === listener.nodeId;
      const answer = isMine
        ? await this.#serve(listener.router, this).catch(errorReply)
        : errorReply(new RpcError('wrong-node', 'Another node has taken over that address.'));
      listener.process.exitListeners.delete(reset);
      this.#isAnswered = true;
      this.#reply(answer);
    });
  }

  #reply(answer: Answer) {
    if (!this.#isWanted()) return;
    const arrive = () => this.#caller.enter(() => this.#finish() && this.#settle.resolve(answer));
    world.network.sendReliably(this.#server, this.#caller.machine, arrive, this.#isWanted);
  }

  #hangUp(reason: unknown) {
    if (!this.#finish()) return;
    this.#settle.reject(reason);
    const arrive = () =>
      this.#server.listener?.process.enter(() => this.#isAnswered || this.#callerGone?.abort());
    if (!this.#isAnswered)
      world.network.sendReliably(this.#caller.machine, this.#server, arrive, () => false);
  }

  #finish() {
    if (this.#isOver) return false;
    clearTimeout(this.#timer);
    this.#signal?.removeEventListener('abort', this.#abort);
    return (this.#isOver = true);
  }
}

function parse({ isError, json }: Reply) {
  if (!isError) return JSON.parse(json);
  const { code, message, ...details } = JSON.parse(json);
  throw new RpcError(code, message, details);
}

export class RpcClient {
  async call(peer: Peer, { name }: Method<unknown, unknown>, request: unknown, options: CallOptions = {}) {
    const json = JSON.stringify(request);
    const call = new Call(peer, (router, context) => router.dispatch(name, json, context), options);
    return parse((await call.start()) as Reply);
  }

  async open(peer: Peer, { name }: StreamMethod<unknown>, request: unknown, options: StreamOptions = {}) {
    const json = JSON.stringify(request);
    if (name === 'node.raft-channel') return openStream(peer, name, json, options);
    const body = Buffer.concat([...((options.body as Iterable<Buffer>) ?? [])]);
    const serve: Serve = async (router, context) => {
      const reply = await router.dispatchStream(name, json, streamOf(body), context);
      return Buffer.concat(await Array.fromAsync((reply as AsyncIterable<Buffer>) ?? []));
    };
    const answer = await new Call(peer, serve, options).start();
    if (!Buffer.isBuffer(answer)) return parse(answer);
    if (name !== readRuns.name || !world.isInjectingFaults || !random.chance(0.02)) return streamOf(answer);
    count('fetch of runs cut short');
    return streamOf(answer.subarray(0, random.between(0, answer.length - 1)));
  }

  close() {}
}
