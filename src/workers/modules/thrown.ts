// Puts what a module threw into one sentence, with the place in the module's own code.

import { pathToFileURL } from 'node:url';
import { inspect } from 'node:util';

const MAX_REASON_CHARACTERS = 2000;

export function describeThrown(thrown: unknown, workingFolder: string): string {
  if (!(thrown instanceof Error))
    return inspect(thrown, { breakLength: Infinity }).slice(0, MAX_REASON_CHARACTERS);
  const prefixes = [`${pathToFileURL(workingFolder).href}/`, `${workingFolder}/`];
  const relative = (text: string): string =>
    prefixes.reduce((rest, prefix) => rest.replaceAll(prefix, ''), text);
  const frame = String(thrown.stack)
    .split('\n')
    .find((line) => /:\d+\)?$/.test(line) && prefixes.some((prefix) => line.includes(prefix)));
  const place = frame && /([^\s(]+:\d+)\)?$/.exec(relative(frame))?.[1];
  const name = thrown.name === 'Error' ? '' : `${thrown.name}: `;
  const message = relative(thrown.message).split('\nRequire stack:')[0] ?? '';
  return `${name}${message.slice(0, MAX_REASON_CHARACTERS).replace(/\.$/, '')}${place ? ` (at ${place})` : ''}`;
}
