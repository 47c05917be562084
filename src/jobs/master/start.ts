// Starts the master's side of jobs on a node. It is at work for as long as the node is master.

import { RpcError } from '../../net/index.ts';
import type { MasterHost } from './host.ts';
import { Reign, reignNumberOf } from './reign.ts';
import { JobService } from './service.ts';
import { sentenceOf } from './views.ts';

export function startJobMaster(host: MasterHost): { stop(): void } {
  let reign: Reign | undefined;
  let isStopped = false;

  function follow(): void {
    const mandate = isStopped ? undefined : host.mandate();
    if (reign?.number !== (mandate && reignNumberOf(mandate))) {
      reign?.end();
      reign = mandate && new Reign(host, mandate);
    }
    reign?.follow();
  }

  function requireReign(): Reign {
    follow();
    if (!reign) throw new RpcError('no-master', 'The master has changed. Try again.');
    return reign;
  }

  host.queue.onChange = (record): void => {
    if (reign) host.log[record.state === 'failed' ? 'warn' : 'info'](sentenceOf(record));
  };
  host.onChange(follow);
  new JobService(host, requireReign).serve();
  follow();

  return {
    stop: (): void => {
      isStopped = true;
      follow();
    },
  };
}
