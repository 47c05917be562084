// Real replicas, each with its SQLite thread, joined by a network of function calls.

import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { messageSchema } from '../../src/raft/messages.ts';
import { RaftNode } from '../../src/raft/raft-node.ts';
import type { StateMachine } from '../../src/raft/types.ts';
import { temporaryFolder } from '../support/folders.ts';

/** A list of texts. Each command adds one, and its result is the new length. */
export function listMachine() {
  const machine = {
    items: [] as string[],
    apply: (item: string) => machine.items.push(item),
    snapshot: () => [...machine.items],
    startRestore(items: string[] = []) {
      return { add: (item: string) => void items.push(item), finish: () => void (machine.items = items) };
    },
  };
  return machine;
}

export function realGroup() {
  const folder = temporaryFolder();
  const running = new Map<string, RaftNode<unknown, unknown>>();
  const traffic = { largestMessageBytes: 0 };
  let onWire = (json: string) => json;
  const pathOf = (id: string) => join(folder, `${id}.sqlite`);

  async function openWith<Machine extends StateMachine<unknown, unknown>>(selfId: string, machine: Machine) {
    const lines: string[] = [];
    const fatalErrors: Error[] = [];
    const note = (line: string) => void lines.push(line);
    const replica = await RaftNode.open({
      path: pathOf(selfId),
      selfId,
      machine,
      send(to, message) {
        const json = onWire(JSON.stringify(message));
        traffic.largestMessageBytes = Math.max(traffic.largestMessageBytes, Buffer.byteLength(json));
        running.get(to)?.receive(selfId, messageSchema.parse(JSON.parse(json)));
      },
      log: { info: note, warn: note, error: note },
      nameOf: (id) => `${id}:7000`,
      onChange() {},
      onFatal: (error) => void fatalErrors.push(error),
    });
    running.set(selfId, replica);
    onTestFinished(() => replica.close());
    return { replica, machine, lines, fatalErrors };
  }

  function setPeers(ids: string[], deadIds: string[] = []) {
    const peers = ids.map((id, rank) => ({
      id,
      rank,
      isLive: !deadIds.includes(id),
      mayVote: true,
      mayLead: true,
    }));
    for (const replica of running.values()) replica.setPeers(peers);
  }

  /** Changes the text of each message from now on. */
  function rewrite(change: typeof onWire) {
    onWire = change;
  }

  return {
    open: (selfId: string) => openWith(selfId, listMachine()),
    openWith,
    setPeers,
    rewrite,
    pathOf,
    traffic,
  };
}
