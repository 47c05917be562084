// Starts the processes that host modules. A node's thread starts the next one ahead, so that an attempt
// does not wait for it. A spare waits on its stdin, and so ends with the thread or the node.

import { setTimeout as sleep } from 'node:timers/promises';
import { MODULE_HOST_COMMAND, selfCommand } from '../../base/index.ts';
import { killGroup, startChild, type Started } from '../programs/child.ts';
import { programEnvironment } from '../programs/environment.ts';
import type { TaskSettings } from '../task.ts';

type HostSettings = Pick<TaskSettings, 'env'>;

/** A process that starts competes for the processor, so the running attempt first gets under way. */
const SPARE_DELAY_MS = 250;

let spare: { host: Started; variables: string } | undefined;

function startHost(settings: HostSettings, cwd: string): Promise<Started> {
  const { file, args } = selfCommand();
  const env = programEnvironment(settings, cwd, {});
  return startChild({ file, args: [...args, MODULE_HOST_COMMAND], cwd, env, hasChannel: true });
}

/** A process reads some variables, such as LANG, only as it starts. So a spare serves only the same ones. */
function takeSpare(variables: string | undefined): Started | undefined {
  const taken = spare;
  spare = undefined;
  if (taken === undefined) return undefined;
  const { child, stdin, stdout, stderr } = taken.host;
  const isAlive = child.pid !== undefined && child.exitCode === null && child.signalCode === null;
  if (isAlive && taken.variables === variables) return taken.host;
  if (isAlive) killGroup(child);
  for (const stream of [stdin, stdout, stderr, child.stdio?.[3]]) stream?.destroy();
  return undefined;
}

export function dismissSpare(): void {
  takeSpare(undefined);
}

export async function withHost<Result>(
  settings: HostSettings,
  workingFolder: string,
  keepsSpare: boolean,
  use: (host: Started) => Promise<Result>,
): Promise<Result> {
  const variables = JSON.stringify(settings.env);
  const result = use(takeSpare(variables) ?? (await startHost(settings, workingFolder)));
  // NODE_OPTIONS may name files in the working folder, which a spare does not have yet.
  if (!keepsSpare || 'NODE_OPTIONS' in settings.env) return result;
  const starting = Promise.race([Promise.allSettled([result]), sleep(SPARE_DELAY_MS)])
    .then(() => startHost(settings, '/'))
    .then((host) => (spare = { host, variables }));
  await Promise.allSettled([result, starting]);
  return result;
}
