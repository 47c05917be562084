// Clients' work on files, through the real client code, and the check of what they saw. Names come in pairs, and
// a rename stays within its pair, so each pair has a history of its own.

import { randomUUID } from 'node:crypto';
import { causeOf } from '../../src/base/index.ts';
import { isRpcError } from '../../src/net/method.ts';
import { deleteFiles, lookupFile, rename } from '../../src/sdfs/methods.ts';
import { Download } from '../../src/sdfs/transfer/download.ts';
import { ProgressMeter, type Cluster } from '../../src/sdfs/transfer/transfer.ts';
import { OverwritePolicy, Upload } from '../../src/sdfs/transfer/upload.ts';
import { findViolation, type Model, type Operation } from '../support/linearizability.ts';
import { random, sleep, world } from './world.ts';

type Side = 0 | 1;
type Input = { kind: 'put' | 'get' | 'delete' | 'rename'; side: Side; value?: string };
type Pair = [string | null, string | null];

const MISSING = 'not-found';
const DONE = 'done';

const MODEL: Model<Pair, Input, string> = {
  initial: [null, null],
  step(state, { kind, side, value }, output) {
    const held = state[side];
    const gives = (expected: string, next: Pair) => ((output ?? expected) === expected ? [next] : []);
    if (kind === 'put') return gives(DONE, state.with(side, value!));
    if (held === null) return gives(MISSING, state);
    if (kind === 'get') return gives(held, state);
    return gives(DONE, (kind === 'rename' ? state.with(1 - side, held) : state).with(side, null));
  },
};

export async function readFile(cluster: Cluster, name: string, stale = false, version?: number) {
  const file = await cluster.call(lookupFile, { name, stale, version });
  const download = new Download(cluster, { stale });
  download.keep([file]);
  try {
    return (await Array.fromAsync(download.read(file))).join('');
  } finally {
    await download.close();
  }
}

/** Each part becomes a block. */
export async function writeFile(cluster: Cluster, name: string, parts: string[], onCommit = () => {}) {
  const plan = {
    names: [name],
    sizeBytes: 100,
    overwritePolicy: new OverwritePolicy({ force: true }),
    meter: new ProgressMeter({}, 0, 1),
  };
  await Upload.run(cluster, plan, {}, async (upload) => {
    const written = await upload.sendSmallFiles(parts.map((part) => ({ name, data: Buffer.from(part) })));
    // A large file's first blocks wait long for their commit.
    if (random.chance(0.25)) await sleep(random.between(0, 2500));
    onCommit();
    await upload.finish([{ ...written[0], blocks: written.flatMap(({ blocks }) => blocks) }]);
    world.safety.checkAcknowledged(upload.id, world.isBeforeFaults);
  });
}

export class FileLoad {
  readonly #histories = new Map<string, Operation<Input, string>[]>();
  readonly #values = new Set<string>();

  /** Clients compete for two pairs. Other names are written once, so that no later write hides a loss. */
  act(cluster: Cluster) {
    const pair = random.pick(['red', 'blue']);
    const side = random.pick<Side>([0, 1]);
    const put = () => this.#put(cluster, pair, side);
    const get = () => this.get(cluster, pair, side);
    const [name, to] = [`${pair}/${side}`, `${pair}/${1 - side}`];
    const change = (kind: Input['kind'], method, request) => () =>
      this.#record(pair, { kind, side }, async (begin) => {
        begin();
        await cluster.call(method, { requestId: randomUUID(), ...request });
        return DONE;
      });
    return random.pick([
      ...[put, put, get, get, get],
      change('delete', deleteFiles, { names: [name] }),
      change('rename', rename, { from: name, to, force: true }),
      () => this.#put(cluster, `once-${this.#values.size}`, 0),
      () => this.#getStale(cluster, name),
    ])();
  }

  /** Lists the names that may exist. */
  names() {
    return [...this.#histories.keys()].flatMap((pair) =>
      (pair.startsWith('once') ? [0] : [0, 1]).map((side) => [pair, side] as [string, Side]),
    );
  }

  get(cluster: Cluster, pair: string, side: Side) {
    return this.#record(pair, { kind: 'get', side }, () => readFile(cluster, `${pair}/${side}`));
  }

  checkHistories() {
    for (const [pair, history] of this.#histories) {
      const violation = findViolation(MODEL, history);
      if (violation)
        world.fail(
          'linearizable',
          `No order of the operations on ${pair}/ explains ${JSON.stringify(violation)}.`,
        );
    }
  }

  #put(cluster: Cluster, pair: string, side: Side) {
    const parts = Array.from(
      { length: random.pick([1, 1, 2]) },
      (_, part) => `v${this.#values.size}.${part};`,
    );
    const value = parts.join('');
    this.#values.add(value);
    return this.#record(pair, { kind: 'put', side, value }, (begin) =>
      writeFile(cluster, `${pair}/${side}`, parts, begin).then(() => DONE),
    );
  }

  async #getStale(cluster: Cluster, name: string) {
    const value = await readFile(cluster, name, true);
    world.reach('stale get', `${name}: ${value}`);
    if (!this.#values.has(value))
      world.fail('linearizable', `A stale read gave ${value}, which nobody wrote.`);
  }

  /** From `begin` on, the operation counts as one that may have happened, even if its client is killed. */
  async #record(pair: string, input: Input, work: (begin: () => void) => Promise<string>) {
    const operation: Operation<Input, string> = { input, calledAt: world.clock.nowMs };
    const history = this.#histories.get(pair) ?? [];
    this.#histories.set(pair, history);
    const begin = () => void (history.includes(operation) || history.push(operation));
    const title = `${pair}/${input.side} ${input.value ?? ''}`;
    const output = await work(begin).catch((error) => {
      // A read can also find that its file has gone since it was looked up.
      if (isRpcError(error, MISSING) && !/while it was read/.test(error.message)) return MISSING;
      if (history.includes(operation))
        world.reach('outcome unknown', `${input.kind} ${title}: ${causeOf(error)}`);
      throw error;
    });
    begin();
    operation.outcome = { output, returnedAt: world.clock.nowMs };
    world.reach(input.kind, `${title}: ${output}, since ${operation.calledAt.toFixed(1)}`);
  }
}
