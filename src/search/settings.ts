// The settings of a search process, from a file of `KEY=value` lines and from `-KEY value` on the command line.

import { dirname } from 'node:path';
import { parseEnv } from 'node:util';
import { UsageError, quote, readSettingLines, resolvePath } from '../base/index.ts';
import { parseLocation } from '../storage/index.ts';

/** The last are long flags, which a file may set too. */
const KEYS = [
  ...['GCARole', 'GCAMaster', 'GCAShards', 'GCAShardID', 'GCAIndex', 'MACE_PORT', 'HTTP_PORT'],
  ...['GCA_Master_IP', 'GCA_Master_PORT'],
  ...['bind', 'advertise', 'http-bind', 'node', 'secret-file', 'tmp'],
] as const;

const PATH_KEYS: readonly Key[] = ['GCAIndex', 'secret-file', 'tmp'];

export type Key = (typeof KEYS)[number];

export type Settings = Partial<Record<Key, string>>;

function findKey(spelling: string): Key | undefined {
  const plain = (name: string): string => name.replace(/[-_]/g, '').toLowerCase();
  return KEYS.find((key) => plain(key) === plain(spelling));
}

function unknownKey(what: string): UsageError {
  return new UsageError(`${what} is not known. The keys are ${KEYS.join(', ')}.`);
}

/** Takes each `-KEY value` and `-KEY=value` out of the operands, and returns the others as `words`. */
export function splitOperands(operands: string[]): { settings: Settings; words: string[] } {
  const settings: Settings = {};
  const words: string[] = [];
  const rest = operands.values();
  for (const operand of rest) {
    const [, dashes, spelling = '', attached] = /^(--?)([a-z][\w-]*)(?:=(.*))?$/is.exec(operand) ?? [];
    const key = findKey(spelling);
    if (key === undefined) {
      if (dashes === '--')
        throw new UsageError(`The option ${quote(operand)} is not known. Add --help to see the options.`);
      words.push(operand);
    } else {
      settings[key] = attached ?? rest.next().value;
      if (!settings[key]) throw new UsageError(`-${key} needs a value.`);
    }
  }
  return { settings, words };
}

export function refuseWords([word]: string[]): void {
  if (word?.startsWith('-')) throw unknownKey(`The key ${quote(word)}`);
  if (word !== undefined)
    throw new UsageError(`${quote(word)} has no key. Write -KEY value, as in -GCARole master.`);
}

/** A relative path in it starts from the file's own folder. A key with no value counts as left out. */
export function readSettingsFile(path: string): Settings {
  const settings: Settings = {};
  for (const [index, text] of readSettingLines(path, '--config').entries()) {
    const line = text.trim();
    if (line === '' || line.startsWith('#')) continue;
    const place = `line ${index + 1} of ${path}`;
    const [spelling, value] = Object.entries(parseEnv(line))[0] ?? [];
    // The line is not quoted: the file may be the secret's, named by mistake.
    if (spelling === undefined)
      throw new UsageError(`There is no KEY=value on ${place}. Write it as in GCARole=master.`);
    const key = findKey(spelling.trim());
    if (key === undefined) throw unknownKey(`The key ${quote(spelling)} on ${place}`);
    if (!value) continue;
    const setting =
      PATH_KEYS.includes(key) && parseLocation(value).scheme === 'local'
        ? resolvePath(dirname(path), value)
        : value;
    if ((settings[key] ??= setting) !== setting)
      throw new UsageError(`${key} gets a second value on ${place}. Keep one.`);
  }
  return settings;
}
