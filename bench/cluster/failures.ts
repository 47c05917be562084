// How soon a cluster notices dead nodes, takes writes again, and has all its replicas back.

import { KIB, MIB, formatSize } from '../../src/base/index.ts';
import { members } from '../../src/client/cluster-methods.ts';
import { atMost, medianTime, over, ratio, worstTime, type Figure } from './figures.ts';
import { freePorts } from './free-ports.ts';
import type { Cluster, Node } from './nodes.ts';
import { secondsSince, sendSignal, waitUntil, type Sandbox } from './processes.ts';
import { checkBytes, sha256OfFolder, writeNoise, writeNoiseFolder, type CaseContext } from './trial.ts';

const NODE_COUNT = 10;
const VICTIM_COUNT = 3;
const STORED_FILES = 20;
const STORED_FILE_BYTES = 10 * MIB;
/** How a command knows of other nodes than its first. */
const WAYS = ['a list', 'remembered members'] as const;

type Way = (typeof WAYS)[number];
type Member = Pick<Node, 'port' | 'process'>;

/** The seconds from killing the victims until the last survivor has logged the last of them as failed. */
async function timeDetection(all: Member[], failureOf: (port: number) => RegExp): Promise<number> {
  const victims = all.slice(0, VICTIM_COUNT);
  const killedMs = performance.now();
  await Promise.all(victims.map(({ process }) => process.kill()));
  let lastMs = killedMs;
  for (const { process } of all.slice(VICTIM_COUNT))
    for (const { port } of victims)
      lastMs = Math.max(lastMs, await process.printed(failureOf(port), killedMs));
  return (lastMs - killedMs) / 1000;
}

/** Serf's timings are its defaults. Without -discover it sends no mDNS. */
async function startSerf(sandbox: Sandbox): Promise<Member[]> {
  const firstPort = await freePorts();
  const agents: Member[] = [];
  for (let port = firstPort; agents.length < NODE_COUNT; port += 2) {
    const process = sandbox.start([
      ...[
        'serf',
        'agent',
        `-node=agent-${port}`,
        `-bind=127.0.0.1:${port}`,
        `-rpc-addr=127.0.0.1:${port + 1}`,
      ],
      // Each agent joins all the earlier ones, so none has to wait for gossip to know them.
      ...agents.map((agent) => `-join=127.0.0.1:${agent.port}`),
    ]);
    await process.printed(/Log data will now stream/);
    agents.push({ port, process });
  }
  for (const { process } of agents)
    for (const { port } of agents) await process.printed(new RegExp(`EventMemberJoin: agent-${port} `));
  return agents;
}

export async function detection(context: CaseContext): Promise<Figure[]> {
  const cluster = await context.startCluster(NODE_COUNT);
  const ours = await context.repeat(async () => {
    await cluster.restartDeadNodes();
    const masterFirst = [cluster.master, ...cluster.workers];
    return timeDetection(masterFirst, (port) => new RegExp(`Member [\\d.]+:${port} .* has failed`));
  });
  await cluster.kill(cluster.running);
  const timeSerf = async (): Promise<number> => {
    const agents = await startSerf(context.sandbox);
    const seconds = await timeDetection(agents, (port) => new RegExp(`EventMemberFailed: agent-${port} `));
    await Promise.all(agents.map(({ process }) => process.kill()));
    return seconds;
  };
  const serf = context.hasPeer('Serf', 'serf') ? await context.repeat(timeSerf) : [];
  return [
    worstTime('3 of 10 killed, until every survivor knows', ours, atMost(4)),
    medianTime('the same with Serf', serf),
    ratio("Serf's median time over ours", serf, ours, over(1)),
  ];
}

export async function failover(context: CaseContext): Promise<Figure[]> {
  const cluster = await context.startCluster(4);
  const sha256 = writeNoise(context.sandbox.path('file'), MIB);
  const seconds = await context.repeat(async (round) => {
    await cluster.restartDeadNodes();
    const name = `file-${round}`;
    const killedMs = performance.now();
    await Promise.all([cluster.kill([cluster.master]), cluster.run(['put', 'file', name])]);
    const elapsed = secondsSince(killedMs);
    checkBytes(name, await cluster.sha256Of(name), sha256);
    return elapsed;
  });
  return [worstTime('`put` begun as the master of 4 is killed', seconds, atMost(5))];
}

/** How much longer a command takes when `dead` is named first, than it took just before at a live node. */
async function delaysOf(cluster: Cluster, dead: Node, command: string[]): Promise<Record<Way, number>> {
  const live = cluster.workers.find((node) => node !== dead)!;
  const usual = await cluster.run(command, live);
  // A HOME that does not exist remembers nothing, so only the list can help.
  const list = { MAPLEJUICE_NODE: `${dead.address},${live.address}`, HOME: cluster.sandbox.path('no-home') };
  const listed = await cluster.run(command, undefined, list);
  const remembered = await cluster.run(command, dead);
  if (listed.stdout !== usual.stdout || remembered.stdout !== usual.stdout)
    throw new Error(`Another member gave another answer to ${command[0]}.`);
  return {
    'a list': listed.seconds - usual.seconds,
    'remembered members': remembered.seconds - usual.seconds,
  };
}

export async function deadFirstNode(context: CaseContext): Promise<Figure[]> {
  const cluster = await context.startCluster(4);
  const sha256 = writeNoise(context.sandbox.path('file'), KIB);
  await cluster.run(['put', 'file', 'first']);
  const figures: Figure[] = [];
  for (const [condition, signal] of [
    ['killed', 'SIGKILL'],
    ['stopped', 'SIGSTOP'],
  ] as const) {
    const rounds = await context.repeat(async (round) => {
      await cluster.restartDeadNodes();
      const dead = cluster.workers.at(-1)!;
      sendSignal(dead.process.pid, signal);
      const versions = await delaysOf(cluster, dead, ['versions', 'first']);
      // Until then a write waits for the dead node's replica, whichever node it names.
      await waitUntil('the failure to be noticed', async () => {
        const listed = await cluster.call(cluster.master, members, {});
        return listed.some(({ address, state }) => address === dead.address && state === 'failed');
      });
      const name = `${condition}-${round}`;
      const put = await delaysOf(cluster, dead, ['put', '--force', 'file', name]);
      await cluster.kill([dead]);
      checkBytes(name, await cluster.sha256Of(name), sha256);
      const writeCount = (await cluster.json<unknown[]>(['versions', name])).length;
      if (writeCount !== 1 + WAYS.length) throw new Error(`${name} was written ${writeCount} times.`);
      return { versions, put };
    });
    for (const command of ['versions', 'put'] as const)
      for (const way of WAYS) {
        const delays = rounds.map((round) => round[command][way]);
        figures.push(
          worstTime(
            `first node ${condition}, with ${way}: \`${command}\` takes longer by`,
            delays,
            atMost(1),
          ),
        );
      }
  }
  return figures;
}

/** Returns the master and other nodes that hold one of its files, so that killing them leaves that file one replica. */
async function worstVictims(cluster: Cluster): Promise<Node[]> {
  const { master, workers } = cluster;
  const files = await cluster.json<{ replicas: string[] }[]>(['ls']);
  const { replicas } = files.find((file) => file.replicas.includes(master.address)) ?? files[0]!;
  return [master, ...workers.filter(({ address }) => replicas.includes(address))].slice(0, VICTIM_COUNT);
}

export async function repair(context: CaseContext): Promise<Figure[]> {
  const cluster = await context.startCluster(NODE_COUNT);
  const fileBytes = context.scaled(STORED_FILE_BYTES);
  const sha256 = writeNoiseFolder(context.sandbox.path('files'), STORED_FILES, fileBytes);
  await cluster.run(['putdir', 'files', 'files']);

  const killAndRecover = async (copy: string): Promise<{ read: number; repaired: number }> => {
    const victims = await worstVictims(cluster);
    const killedMs = performance.now();
    await cluster.kill(victims);
    const [read, repaired] = await Promise.all([
      cluster.run(['getdir', 'files', copy]).then(() => secondsSince(killedMs)),
      cluster.replicated().then(() => secondsSince(killedMs)),
    ]);
    checkBytes('the files that were read', sha256OfFolder(context.sandbox.path(copy)), sha256);
    await cluster.settle();
    await cluster.run(['fsck']);
    return { read, repaired };
  };
  const first = await killAndRecover('first-copy');
  const second = await killAndRecover('second-copy');
  return [
    medianTime(`3 of 10 killed, until all ${formatSize(STORED_FILES * fileBytes)} are read`, [first.read]),
    medianTime('until four replicas again', [first.repaired], atMost(20)),
    medianTime('3 more killed, until all is read', [second.read]),
    medianTime('until four replicas once more', [second.repaired]),
  ];
}
