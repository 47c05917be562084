// The message for a port that cannot be had, for TCP and UDP alike.

import { UsageError, causeOf, errorCode } from '../base/index.ts';
import { formatAddress, type HostAndPort } from './address.ts';

/** What the user sets to choose the port, and the address. */
export interface PortOptions {
  port: string;
  bind: string;
}

export function portError(
  protocol: 'TCP' | 'UDP',
  where: HostAndPort,
  error: unknown,
  { port, bind }: PortOptions = { port: '--port', bind: '--bind' },
): UsageError {
  const isPortAtFault = ['EADDRINUSE', 'EACCES'].includes(errorCode(error) ?? '');
  const remedy = isPortAtFault ? `another port with ${port}` : `an address of this machine with ${bind}`;
  return new UsageError(
    `Cannot listen on ${protocol} ${formatAddress(where)}: ${causeOf(error)}. Choose ${remedy}.`,
  );
}
