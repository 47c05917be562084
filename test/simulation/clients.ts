// Users' processes, each on a machine of its own, and the operator's commands.

import { OperationError, causeOf } from '../../src/base/index.ts';
import { Connection } from '../../src/client/connection.ts';
import type { Method } from '../../src/net/index.ts';
import { Machine } from './machine.ts';
import { Process, sleep, world } from './world.ts';

export function connectTo({ address }: Machine) {
  return new Connection({ address, keys: {} });
}

function outlive(error: unknown) {
  if (error instanceof OperationError) world.trace(`gave up: ${causeOf(error)}`);
  else world.fail('no crash', `A client crashed: ${(error as Error).stack}`);
}

/** It does not wait for the answer. */
export function command(machine: Machine, method: Method<object, unknown>) {
  void connectTo(machine).callNode(method, {}, { timeoutMs: 0 }).catch(outlive);
}

export class Client {
  readonly machine: Machine;
  isDone = false;
  readonly #act: (connection: Connection) => Promise<unknown>;
  readonly #restMs: number;
  #process!: Process;

  /** It acts again and again while the faults last. */
  constructor(name: string, restMs: number, act: (connection: Connection) => Promise<unknown>) {
    this.machine = new Machine(name);
    this.#act = act;
    this.#restMs = restMs;
    this.#start();
  }

  killAndReplace() {
    this.#process.end();
    this.#start();
  }

  #start() {
    this.#process = new Process(this.machine);
    this.#process.after(1, async () => {
      while (world.isStormy) {
        await this.#act(connectTo(world.pick(world.machines.filter(({ isRetired }) => !isRetired)))).catch(
          outlive,
        );
        await sleep(world.between(1, this.#restMs));
      }
      this.isDone = true;
    });
  }
}
