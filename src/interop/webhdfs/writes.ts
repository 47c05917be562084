// CREATE and APPEND. A first request is checked and redirected; the second brings the data, all or nothing.

import { PassThrough, finished } from 'node:stream';
import { Turns } from '../../base/index.ts';
import { appendFile, putFile, type AppendOptions } from '../../client/index.ts';
import { MAX_REPLICAS } from '../../sdfs/index.ts';
import type { Answer, Call } from './call.ts';
import { afterArrival } from './empty-folders.ts';
import { Fault, shown, taken } from './faults.ts';

/** Each may hold four blocks in memory. The others wait their turn. */
const uploads = new Turns(32);

type Store = (body: PassThrough, options: AppendOptions) => Promise<unknown>;

async function receive({ request, signal }: Call, store: Store): Promise<void> {
  // Whoever reads the body next finds the error in it.
  const body = new PassThrough().on('error', () => undefined);
  finished(request, (error) => error && body.destroy(error));
  request.pipe(body);
  const length = request.headers['content-length'];
  try {
    await uploads.run(() =>
      store(body, { signal, sizeBytes: length === undefined ? undefined : Number(length) }),
    );
  } finally {
    // A client that is still sending reads the reason only if its bytes keep being taken.
    request.unpipe(body).resume();
  }
}

export async function create(call: Call): Promise<Answer> {
  const { cluster, name } = call;
  const overwrites = call.flag('overwrite');
  const replicas = call.count('replication', 1, MAX_REPLICAS);
  const entry = await call.find();
  if (entry?.kind === 'folder')
    throw new Fault('FileAlreadyExistsException', `${shown(name)} already exists as a folder.`);
  if (entry && !overwrites) throw taken(name);
  if (!call.flag('data')) return call.redirect();
  await receive(call, (body, options) =>
    overwrites
      ? putFile(cluster, body, name, { ...options, replicas, force: true })
      : appendFile(cluster, body, name, { ...options, replicas, expects: 'nothing' }),
  );
  if (!entry) await afterArrival(call, name);
  return { status: 201 };
}

export async function append(call: Call): Promise<Answer> {
  await call.requireFile();
  if (!call.flag('data')) return call.redirect();
  await receive(call, (body, options) =>
    appendFile(call.cluster, body, call.name, { ...options, expects: 'file' }),
  );
  return {};
}
