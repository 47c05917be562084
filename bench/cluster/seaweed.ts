// SeaweedFS on loopback: a master, four volume servers that each keep a copy, and a filer for names.

import { mkdirSync, writeFileSync } from 'node:fs';
import { freePorts, isFree } from './free-ports.ts';
import { until, type Site } from './site.ts';

const VOLUME_SERVERS = 4;
/** Three more copies, on other servers of the same rack. */
const REPLICATION = '003';
/** Its own clients expect the filer's gRPC port this far above the HTTP one. */
const GRPC_OFFSET = 10_000;

export const WEED = ['weed', '-logtostderr'];

/** Resolves with the filer's URL. */
export async function startSeaweed(site: Site): Promise<string> {
  let filerPort = await freePorts();
  while (!(await isFree(filerPort + GRPC_OFFSET))) filerPort = await freePorts();
  const serve = (
    role: string,
    port: number,
    grpcPort: number,
    folderFlag: string,
    args: string[],
  ): Promise<number> => {
    const folder = site.path(`weed-${port}`);
    mkdirSync(folder);
    const place = ['-ip=127.0.0.1', '-ip.bind=127.0.0.1', `-port=${port}`, `-port.grpc=${grpcPort}`];
    return site.start([...WEED, role, ...place, `${folderFlag}=${folder}`, ...args]).printed(/Start Seaweed/);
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
  await until(
    'SeaweedFS to take a file',
    async () => (await fetch(`${filer}/first`, { method: 'PUT', body: 'first' })).ok,
  );
  // Its own client is kept waiting for the master's first 15 seconds.
  writeFileSync(site.path('second'), 'second');
  await site.run([...WEED, 'filer.copy', 'second', `${filer}/`]);
  const { locations } = (await (
    await fetch(`http://127.0.0.1:${masterPort}/dir/lookup?volumeId=1`)
  ).json()) as {
    locations?: unknown[];
  };
  if (locations?.length !== VOLUME_SERVERS) throw new Error('SeaweedFS does not keep four copies.');
  return filer;
}
