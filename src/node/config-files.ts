// Reads a node's two files: the TOML configuration, and the list of introducers.

import { dirname } from 'node:path';
import { TomlError, parse } from 'smol-toml';
import { UsageError, quote, readSettingLines } from '../base/index.ts';
import { SETTING_NAMES, readAddress, readSettings, type Settings } from './config-settings.ts';

function parseToml(path: string): Record<string, unknown> {
  try {
    return parse(readSettingLines(path, '--config').join('\n'));
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // The parser goes on to quote the file, which may be the secret's, named by mistake.
    const reason = error.message.split('\n', 1).join('').replace('Invalid TOML document: ', '');
    throw new UsageError(
      `Line ${error.line} of ${path} is not TOML: ${reason}. ` +
        'Write each setting once, as in port = 7400 or data = "/var/lib/maplejuice", with text in quotes.',
    );
  }
}

function refuseKey(key: string, path: string): never {
  const plain = (name: string): string => name.replace(/[-_]/g, '').toLowerCase();
  const meant = SETTING_NAMES.find((name) => plain(name).startsWith(plain(key)));
  const advice = meant
    ? `Did you mean ${meant}?`
    : `The keys are ${SETTING_NAMES.join(', ')}, under no [section].`;
  throw new UsageError(`${path} has the unknown key ${quote(key)}. ${advice}`);
}

export function readConfigFile(path: string): Settings {
  const table = parseToml(path);
  const unknown = Object.keys(table).find((key) => !SETTING_NAMES.some((name) => name === key));
  if (unknown !== undefined) refuseKey(unknown, path);
  return readSettings({
    valueOf: (name) => table[name],
    labelOf: (name) => `${name} in ${path}`,
    folder: dirname(path),
  });
}

/** One address a line. A `#` starts a comment. */
export function readIntroducers(path: string): string[] {
  return readSettingLines(path, '--introducers').flatMap((line, index) => {
    const text = line.replace(/#.*/, '').trim();
    if (text === '') return [];
    const address = readAddress(text) ?? readAddress(text.replace(/\s*[\s,;:]\s*(?=\d+$)/, ':'));
    if (address !== undefined) return [address];
    throw new UsageError(`Line ${index + 1} of ${path} is no address. Write one a line, such as vm1:7400.`);
  });
}
