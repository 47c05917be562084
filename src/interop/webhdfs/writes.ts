// CREATE and APPEND. A first request is checked and redirected; the second brings the data, all or nothing.

import { once } from 'node:events';
import { PassThrough, finished } from 'node:stream';
import { Semaphore } from '../../base/index.ts';
import { appendFile, putFile, type AppendOptions } from '../../client/index.ts';
import { MAX_REPLICAS, checkNames } from '../../sdfs/index.ts';
import { firstAttributes, permissionOf } from './attributes.ts';
import type { Answer, Call } from './call.ts';
import { afterArrival } from './empty-folders.ts';
import { Fault, shown, taken } from './faults.ts';

/** Each may hold four blocks in memory. The others wait their turn. */
const uploads = new Semaphore(32);

type Store = (body: AsyncIterable<Buffer>, options: AppendOptions) => Promise<unknown>;

/**
 * Whether to take this request's body and not redirect it. A client that sends data with its first request
 * would have to send it all again, and one that reads a pipe would send nothing the second time.
 */
async function bringsData(call: Call): Promise<boolean> {
  const { request, signal } = call;
  if (call.flag('data')) return true;
  if (call.flag('noredirect')) return false;
  const isOnItsWay = request.headers.expect === undefined && !request.complete;
  if (isOnItsWay && request.readableLength === 0) await once(request, 'readable', { signal });
  return request.readableLength > 0;
}

/** Gives the answer's headers, which carry any warning. */
async function receive({ request, signal }: Call, store: Store): Promise<Record<string, string>> {
  const headers: Record<string, string> = {};
  const onWarning = (message: string): void => {
    headers['x-maplejuice-warning'] = message.replaceAll(/[^ -~]/g, '?');
  };
  // Whoever reads the body next finds the error in it.
  const body = new PassThrough().on('error', () => undefined);
  finished(request, (error) => error && body.destroy(error));
  // The first read sends `100 Continue`, so it waits until the upload has its turn and the master's consent.
  async function* chunks(): AsyncGenerator<Buffer> {
    yield* request.pipe(body);
  }
  const length = request.headers['content-length'];
  try {
    await uploads.run(() =>
      store(chunks(), { signal, onWarning, sizeBytes: length === undefined ? undefined : Number(length) }),
    );
    return headers;
  } finally {
    // A client that is still sending reads the reason only if its bytes keep being taken.
    const isUninvited = request.headers.expect !== undefined && request.readableFlowing === null;
    if (!isUninvited) request.unpipe(body).resume();
  }
}

export async function create(call: Call): Promise<Answer> {
  const { cluster, name, signal } = call;
  const overwrites = call.flag('overwrite');
  const replicas = call.count('replication', 1, MAX_REPLICAS);
  const attributes = firstAttributes('file', permissionOf(call));
  const entry = await call.find();
  if (entry?.kind === 'folder')
    throw new Fault('FileAlreadyExistsException', `${shown(name)} already exists as a folder.`);
  if (entry && !overwrites) throw taken(name);
  if (!(await bringsData(call))) {
    await cluster.call(checkNames, { names: [name], force: true }, { signal });
    return call.redirect();
  }
  const headers = await receive(call, (body, options) =>
    overwrites
      ? putFile(cluster, body, name, { ...options, replicas, attributes, force: true })
      : appendFile(cluster, body, name, { ...options, replicas, attributes, expects: 'nothing' }),
  );
  if (!entry) await afterArrival(call, name);
  return { status: 201, headers };
}

export async function append(call: Call): Promise<Answer> {
  await call.requireFile();
  if (!(await bringsData(call))) return call.redirect();
  const headers = await receive(call, (body, options) =>
    appendFile(call.cluster, body, call.name, { ...options, expects: 'file' }),
  );
  return { headers };
}
