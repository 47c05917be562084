// Users' processes, each on a machine of its own, and the operator's commands.

import { OperationError, causeOf } from '../../src/base/index.ts';
import { Connection } from '../../src/client/connection.ts';
import type { Method } from '../../src/net/method.ts';
import { Machine } from './machine.ts';
import { Process, random, sleep, world } from './world.ts';

export function connectTo({ address }: Machine) {
  return new Connection({ address, keys: {} });
}

function checkClientError(error: unknown) {
  if (error instanceof OperationError) world.trace(`gave up: ${causeOf(error)}`);
  else world.fail('no crash', `A client crashed: ${(error as Error).stack}`);
}

/** Sends an operator's command, and does not wait for the answer. */
export function command(machine: Machine, method: Method<object, unknown>) {
  void connectTo(machine).callNode(method, {}, { timeoutMs: 0 }).catch(checkClientError);
}

/** Half the time, this picks a node that takes itself for the master, rightly or not. */
function someNode() {
  const inService = world.machines.filter(({ isRetired }) => !isRetired);
  return (
    (random.chance(0.5) && random.pick(inService.filter(({ member }) => member?.isMaster))) ||
    random.pick(inService)
  );
}

export interface Workload {
  restMs: number;
  /** How many of its commands may be under way at once. */
  atOnce: number;
  act(connection: Connection): Promise<unknown>;
}

/** A client acts again and again while the faults last. */
export class Client {
  readonly machine: Machine;
  waitingCount = 0;
  readonly #workload: Workload;
  #process!: Process;

  constructor(name: string, workload: Workload) {
    this.machine = new Machine(name);
    this.#workload = workload;
    this.#start();
  }

  killAndReplace() {
    this.#process.end();
    this.#start();
  }

  #start() {
    const { restMs, atOnce, act } = this.#workload;
    this.waitingCount = 0;
    this.#process = new Process(this.machine);
    this.#process.after(1, async () => {
      for (; world.isInjectingFaults; await sleep(random.between(1, restMs))) {
        if (this.waitingCount === atOnce) continue;
        this.waitingCount++;
        void act(connectTo(someNode()))
          .catch(checkClientError)
          .then(() => this.waitingCount--);
      }
    });
  }
}
