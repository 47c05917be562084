// The message for a port that cannot be had, for TCP and UDP alike.

import { UnavailableError, UsageError, causeOf, errorCode } from '../base/index.ts';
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
  const message = `Cannot listen on ${protocol} ${formatAddress(where)}: ${causeOf(error)}. Choose ${remedy}.`;
  // A port may be freed, and an address or a name may appear, but a missing permission stays missing.
  return errorCode(error) === 'EACCES' ? new UsageError(message) : new UnavailableError(message);
}
