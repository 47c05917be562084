// Three real replicas in one process, so that the log's messages to one of them can be held back.

import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { DataFolder, replicaNumberOf } from '../../src/graph/data-folder.ts';
import { Graph } from '../../src/graph/graph.ts';
import { TIMINGS } from '../../src/graph/limits.ts';
import { PartitionClient } from '../../src/graph/partition-client.ts';
import { PartitionReplica, Peers } from '../../src/graph/partition-replica.ts';
import { localCaller, type Caller } from '../../src/net/channel.ts';
import { Router } from '../../src/net/rpc-server.ts';
import { RaftTransport } from '../../src/raft/transport.ts';
import { temporaryFolder } from '../support/folders.ts';
import { waitFor } from '../support/waiting.ts';

const REPLICAS = [1, 2, 3];

test('requests go on for as long as a replica with an empty folder is being refilled', async () => {
  const root = temporaryFolder();
  const routers = new Map(REPLICAS.map((replica) => [replica, new Router()]));
  const notes: string[] = [];
  const note = (text: string) => void notes.push(text);
  const log = { info: note, warn: note, error: note };
  let heldBack: number | undefined;

  const channelTo = (replica: number) => {
    const call: Caller['call'] = (method, request) =>
      localCaller(routers.get(replica)!).call(method, request);
    const notify = (...message: Parameters<Caller['call']>) => {
      if (replica !== heldBack) call(...message).catch(() => undefined);
    };
    return { call, notify, close() {} };
  };
  const client = new PartitionClient(1, REPLICAS.map(channelTo), TIMINGS);
  const start = async (replica: number, name: string) => {
    const position = { partition: 1, partitionCount: 1, replica, replicaCount: REPLICAS.length };
    const others = REPLICAS.filter((other) => other !== replica);
    const peers = new Peers(new Map(others.map((other) => [other, channelTo(other)])), log);
    const folder = new DataFolder(join(root, name), position);
    const transport = new RaftTransport({
      self: { id: folder.id, address: String(replica) },
      addressOf: (id) => String(replicaNumberOf(id)),
      connect: ({ address }) => channelTo(Number(address)),
    });
    onTestFinished(() => transport.close());
    const started = await PartitionReplica.start({
      position,
      folder,
      peers,
      transport,
      clientOf: () => client,
      log,
    });
    onTestFinished(() => started.close());
    const router = new Router();
    started.route(router);
    routers.set(replica, router);
    return started;
  };

  const graph = new Graph([client]);
  const replicas = await Promise.all(REPLICAS.map((replica) => start(replica, `old-${replica}`)));
  await waitFor(() => replicas.some((each) => each.isLeader));
  expect(await graph.addNode(1n)).toEqual({ kind: 'done' });

  heldBack = 3;
  await replicas[2].close();
  const empty = await start(3, 'empty');
  await waitFor(() => notes.some((text) => text.startsWith('Taking the vote from replica 3')));
  expect(await graph.addNode(2n)).toEqual({ kind: 'done' });
  expect(await graph.hasNode(1n)).toBe(true);
  expect(empty.state.graph.nodeCount).toBe(0);
  expect(empty.isVoter).toBe(false);

  heldBack = undefined;
  await waitFor(() => empty.isVoter && empty.state.graph.nodeCount === 2);
});
