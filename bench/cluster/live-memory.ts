// The memory that a node's threads still hold after a full collection, asked of V8's inspector.
//
// A resident set moves by tens of MiB with garbage and with the allocator, which would hide a leak of a few
// hundred bytes a write. This counts each thread's live objects and their buffers, but not what SQLite holds.

import { once } from 'node:events';
import type { Process, Variables } from './site.ts';

/** A node that is started with these prints where its inspector listens. */
export const INSPECTED: Variables = { NODE_OPTIONS: '--inspect=127.0.0.1:0' };

const ANSWER_MAX_WAIT_MS = 30_000;

interface Message {
  id?: number;
  method?: string;
  params?: { sessionId: string; message?: string };
  result?: { usedSize: number; backingStorageSize: number };
  error?: { message: string };
}

export async function liveBytesOf({ output }: Process): Promise<number> {
  const url = /ws:\/\/127\.0\.0\.1:\S+/.exec(output)?.[0];
  if (url === undefined)
    throw new Error('The node has opened no inspector. Its binary must heed NODE_OPTIONS.');
  const socket = new WebSocket(url);
  const answers = new EventTarget();
  const threadIds: string[] = [];
  let lastId = 0;

  function receive(text: string): void {
    const message = JSON.parse(text) as Message;
    const { id, method, params } = message;
    if (method === 'NodeWorker.attachedToWorker') threadIds.push(params!.sessionId);
    else if (method === 'NodeWorker.receivedMessageFromWorker') receive(params!.message!);
    else if (id !== undefined) answers.dispatchEvent(new CustomEvent(String(id), { detail: message }));
  }

  /** Without a `threadId` it asks the main thread, which also carries the others' messages. */
  async function ask(method: string, threadId?: string, params?: object): Promise<Message['result']> {
    const id = ++lastId;
    const message = JSON.stringify({ id, method, params });
    const carried = {
      id: 0,
      method: 'NodeWorker.sendMessageToWorker',
      params: { sessionId: threadId, message },
    };
    socket.send(threadId === undefined ? message : JSON.stringify(carried));
    const signal = AbortSignal.timeout(ANSWER_MAX_WAIT_MS);
    const [{ detail }] = (await once(answers, String(id), { signal })) as [CustomEvent<Message>];
    if (detail.error) throw new Error(`The inspector refused ${method}: ${detail.error.message}`);
    return detail.result;
  }

  socket.addEventListener('message', ({ data }) => receive(data as string));
  try {
    await once(socket, 'open', { signal: AbortSignal.timeout(ANSWER_MAX_WAIT_MS) });
    await ask('NodeWorker.enable', undefined, { waitForDebuggerOnStart: false });
    // The threads announce themselves while this runs.
    await ask('HeapProfiler.collectGarbage');
    let liveBytes = 0;
    for (const threadId of [undefined, ...threadIds]) {
      await ask('HeapProfiler.collectGarbage', threadId);
      const { usedSize, backingStorageSize } = (await ask('Runtime.getHeapUsage', threadId))!;
      liveBytes += usedSize + backingStorageSize;
    }
    return liveBytes;
  } finally {
    socket.close();
  }
}
