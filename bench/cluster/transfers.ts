// Times `put`, `get` and `putdir` on four nodes, in turn with SeaweedFS. SeaweedFS is driven both by its own client and
// by curl, and the faster of the two counts.

import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { KIB, formatSize } from '../../src/base/index.ts';
import { median, sha256OfFiles } from '../measure.ts';
import { atLeast, medianTime, ratio, type Figure } from './figures.ts';
import { freePorts, isFree } from './free-ports.ts';
import type { Cluster } from './nodes.ts';
import { flushDisks, waitUntil, type Finished, type Sandbox } from './processes.ts';
import { checkBytes, sha256OfFolder, writeNoise, writeNoiseFolder, type CaseContext } from './trial.ts';

const VOLUME_SERVERS = 4;
/** This asks for three more copies, on other servers of the same rack. */
const REPLICATION = '003';
/** SeaweedFS's clients expect the filer's gRPC port this far above the HTTP one. */
const GRPC_OFFSET = 10_000;

const WEED = ['weed', '-logtostderr'];

/** Starts a master, four volume servers that each keep a copy, and a filer for names. Resolves with the filer's URL. */
async function startSeaweed(sandbox: Sandbox): Promise<string> {
  let filerPort = await freePorts();
  while (!(await isFree(filerPort + GRPC_OFFSET))) filerPort = await freePorts();
  const serve = (
    role: string,
    port: number,
    grpcPort: number,
    folderFlag: string,
    args: string[],
  ): Promise<number> => {
    const folder = sandbox.path(`weed-${port}`);
    mkdirSync(folder);
    const flags = ['-ip=127.0.0.1', '-ip.bind=127.0.0.1', `-port=${port}`, `-port.grpc=${grpcPort}`];
    return sandbox
      .start([...WEED, role, ...flags, `${folderFlag}=${folder}`, ...args])
      .printed(/Start Seaweed/);
  };
  const masterPort = filerPort + 2;
  const master = `-master=127.0.0.1:${masterPort}.${masterPort + 1}`;
  await serve('master', masterPort, masterPort + 1, '-mdir', [
    ...['-peers=none', '-telemetry=false', `-defaultReplication=${REPLICATION}`],
  ]);
  const volumePorts = Array.from({ length: VOLUME_SERVERS }, (_, index) => masterPort + 2 * (index + 1));
  await Promise.all([
    ...volumePorts.map((port) => serve('volume', port, port + 1, '-dir', [master])),
    serve('filer', filerPort, filerPort + GRPC_OFFSET, '-defaultStoreDir', [
      master,
      '-localSocket=filer.sock',
    ]),
  ]);
  const filer = `http://127.0.0.1:${filerPort}`;
  // Its first write also makes the volumes, which should not count in a timed one.
  await waitUntil(
    'SeaweedFS to take a file',
    async () => (await fetch(`${filer}/first`, { method: 'PUT', body: 'first' })).ok,
  );
  // SeaweedFS's client has to wait during the master's first 15 seconds, so that wait is spent here.
  writeFileSync(sandbox.path('second'), 'second');
  await sandbox.run([...WEED, 'filer.copy', 'second', `${filer}/`]);
  const { locations } = (await (
    await fetch(`http://127.0.0.1:${masterPort}/dir/lookup?volumeId=1`)
  ).json()) as {
    locations?: unknown[];
  };
  if (locations?.length !== VOLUME_SERVERS) throw new Error('SeaweedFS does not keep four copies.');
  return filer;
}

const SMALL_FILES = 2000;
const SMALL_FILE_BYTES = 4 * KIB;
const REQUESTS_AT_ONCE = 16;
const CURL = ['curl', '--silent', '--show-error', '--fail', '--fail-early'];

/** Each stores `large.bin` or `small` under a prefix, or fetches it from there as `copy`. */
interface Client {
  name: string;
  put(prefix: string): Promise<Finished>;
  get(prefix: string): Promise<Finished>;
  putdir(prefix: string): Promise<Finished>;
  getdir(prefix: string): Promise<Finished>;
}

type Operation = 'put' | 'get' | 'putdir';
type Timed = { name: string } & Record<Operation, number[]>;

function ourClient(cluster: Cluster): Client {
  return {
    name: 'maplejuice',
    put: (prefix) => cluster.run(['put', 'large.bin', `${prefix}/`]),
    get: (prefix) => cluster.run(['get', `${prefix}/large.bin`, 'copy']),
    putdir: (prefix) => cluster.run(['putdir', 'small', `${prefix}/small`]),
    getdir: (prefix) => cluster.run(['getdir', `${prefix}/small`, 'copy']),
  };
}

function seaweedClients(sandbox: Sandbox, filer: string, fileCount: number): Client[] {
  // SeaweedFS does not fsync by default, and one sync at the end is its cheapest way to be as durable as we are.
  const synced = (command: string[]): Promise<Finished> =>
    sandbox.run(['bash', '-c', '"$@" && sync', 'bash', ...command]);
  const curlMany = [
    ...CURL,
    '--parallel',
    '--parallel-immediate',
    '--parallel-max',
    String(REQUESTS_AT_ONCE),
  ];
  const files = `small/[0-${fileCount - 1}].bin`;
  const getdir: Client['getdir'] = (prefix) =>
    sandbox.run([...curlMany, '--create-dirs', '-o', 'copy/#1.bin', `${filer}/${prefix}/${files}`]);
  return [
    {
      name: 'SeaweedFS, its client',
      put: (prefix) => synced([...WEED, 'filer.copy', 'large.bin', `${filer}/${prefix}/`]),
      get: (prefix) => sandbox.run([...WEED, 'filer.cat', '-o', 'copy', `${filer}/${prefix}/large.bin`]),
      putdir: (prefix) =>
        synced([...WEED, 'filer.copy', `-c=${REQUESTS_AT_ONCE}`, 'small', `${filer}/${prefix}/`]),
      getdir,
    },
    {
      name: 'SeaweedFS, curl',
      put: (prefix) => synced([...CURL, '-T', 'large.bin', `${filer}/${prefix}/`]),
      get: (prefix) => sandbox.run([...CURL, '-o', 'copy', `${filer}/${prefix}/large.bin`]),
      putdir: (prefix) => synced([...curlMany, '-H', 'Expect:', '-T', files, `${filer}/${prefix}/small/`]),
      getdir,
    },
  ];
}

function compare([ours, ...peers]: Timed[], operation: Operation, what: string, required: number): Figure[] {
  const [best = []] = peers.map((peer) => peer[operation]).sort((a, b) => median(a) - median(b));
  return [
    medianTime(`\`${operation}\` of ${what}`, ours![operation]),
    ...peers.map((peer) => medianTime(`the same with ${peer.name}`, peer[operation])),
    ratio(`\`${operation}\` throughput over SeaweedFS's best`, best, ours![operation], atLeast(required)),
  ];
}

export async function transfers(context: CaseContext): Promise<Figure[]> {
  const { sandbox, settings } = context;
  const fileCount = context.scaled(SMALL_FILES);
  // On a whole number of its chunks, SeaweedFS's client loses a second to an empty last one.
  const largeSha256 = writeNoise(sandbox.path('large.bin'), settings.sizeBytes - 1);
  const smallSha256 = writeNoiseFolder(sandbox.path('small'), fileCount, SMALL_FILE_BYTES);
  const hasSeaweed = context.hasPeer('SeaweedFS', 'weed', 'curl');
  const peers = hasSeaweed ? seaweedClients(sandbox, await startSeaweed(sandbox), fileCount) : [];
  const cluster = await context.startCluster(4);
  await cluster.run(['put', 'small/0.bin', 'first']);
  const clients = [ourClient(cluster), ...peers];

  const copy = sandbox.path('copy');
  const timed = clients.map(({ name }): Timed => ({ name, put: [], get: [], putdir: [] }));
  await context.repeat(async (round) => {
    for (const [index, client] of clients.entries()) {
      const prefix = `round-${round}-${index}`;
      const time = async (operation: Operation): Promise<void> => {
        flushDisks();
        timed[index]![operation].push((await client[operation](prefix)).seconds);
      };
      await time('put');
      await time('get');
      checkBytes(`the file from ${client.name}`, await sha256OfFiles([copy]), largeSha256);
      rmSync(copy);
      await time('putdir');
      await client.getdir(prefix);
      checkBytes(`the folder from ${client.name}`, sha256OfFolder(copy), smallSha256);
      rmSync(copy, { recursive: true });
    }
  });
  return [
    ...compare(timed, 'put', formatSize(settings.sizeBytes), 1.25),
    ...compare(timed, 'get', formatSize(settings.sizeBytes), 0.8),
    ...compare(timed, 'putdir', `${fileCount} files of 4 KiB`, 1),
  ];
}
