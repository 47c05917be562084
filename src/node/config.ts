// A node's configuration. Flags beat MAPLEJUICE_* variables, which beat the TOML file, which beats the defaults. One
// table checks the settings, by their long flags, whichever source they come from.

import { existsSync } from 'node:fs';
import { BlockList, isIP, isIPv4 } from 'node:net';
import { homedir, networkInterfaces, type NetworkInterfaceInfo } from 'node:os';
import { dirname, join } from 'node:path';
import { TomlError, parse } from 'smol-toml';
import {
  UnavailableError,
  UsageError,
  byteSize,
  normalized,
  plainSpelling,
  quote,
  readOptionTable,
  readSettingLines,
  resolvePath,
  textRule,
  trueOrFalse,
  usableCores,
  wholeNumber,
  type OptionsOf,
  type Rule,
} from '../base/index.ts';
import { MAX_THREADS, MIN_MEMORY_BYTES } from '../jobs/options.ts';
import { DEFAULT_PORT, LOOPBACK, MAX_PORT, formatAddress, parseAddress } from '../net/address.ts';

const TRUE_WORDS = ['true', '1', 'yes', 'on', 'y', 'enabled'];
const FALSE_WORDS = ['false', '0', 'no', 'off', 'n', 'disabled'];

/** A variable that a service file sets may have spaces around its value. */
function trimmed(rule: Rule<number>): Rule<number> {
  return normalized(rule, (text) => text.trim());
}

function readHost(text: string): string | undefined {
  const host = text
    .trim()
    .toLowerCase()
    .replace(/^\[(.*)\]$/, '$1');
  const isName = /^\w[\w.-]{0,252}$/.test(host) && !/^[\d.]+$/.test(host);
  return isName || isIP(host) !== 0 ? host : undefined;
}

/** Returns `host:port` in its one spelling, or undefined if the text is no address. */
function readAddress(text: string): string | undefined {
  try {
    const address = parseAddress(text);
    // A port alone, such as 7400, would be read as an IP address.
    return readHost(address.host) === undefined ? undefined : formatAddress(address);
  } catch {
    return undefined;
  }
}

function readAddresses(given: unknown): string[] | undefined {
  const texts: unknown[] = [given].flat();
  if (!texts.every((text) => typeof text === 'string')) return undefined;
  const words = texts.flatMap((text) => text.split(/[\s,]+/)).filter(Boolean);
  const addresses = words.map(readAddress);
  return addresses.every((address) => address !== undefined) ? addresses : undefined;
}

/** A variable has no booleans, so the usual words and numbers for them count too. */
function readSwitch(given: unknown): boolean | undefined {
  if (typeof given === 'object') return undefined;
  const word = String(given).toLowerCase();
  if (TRUE_WORDS.includes(word)) return true;
  return FALSE_WORDS.includes(word) ? false : undefined;
}

const size = trimmed(byteSize(MIN_MEMORY_BYTES));

/** TOML also has lists and fractions, which would pass for a size once they are turned into text. */
function readMemory(given: unknown): number | undefined {
  return typeof given === 'string' || Number.isSafeInteger(given) ? size.read(given) : undefined;
}

const port = trimmed(wholeNumber(1, MAX_PORT));
const host = textRule('a host name or an IP address, without a port', readHost);
const onOrOff: Rule<boolean> = { ...trueOrFalse, read: readSwitch };
const path = textRule('a path', (text) => (/^[^\0]+$/.test(text) ? text : undefined));

const RULES = {
  port,
  bind: host,
  advertise: host,
  data: path,
  join: { expected: 'addresses such as vm1:7400', read: readAddresses },
  introducers: path,
  introducer: onOrOff,
  threads: trimmed(wholeNumber(1, MAX_THREADS)),
  memory: { ...size, read: readMemory },
  tmp: path,
  'http-port': port,
  'http-bind': host,
  log2screen: onOrOff,
  headless: onOrOff,
  'secret-file': path,
};

const PATH_SETTINGS = ['data', 'introducers', 'tmp', 'secret-file'] as const;

type Settings = OptionsOf<typeof RULES>;

const SETTING_NAMES = Object.keys(RULES);

interface SettingSource {
  valueOf(name: string): unknown;
  /** Spells a setting's name as this source does, for errors. */
  labelOf(name: string): string;
  /** The folder in which relative paths start. */
  folder: string;
}

/**
 * A setting that the source lacks has no key in the result, so spreading one result over another overrides only what
 * is set.
 */
function readSettings({ valueOf, labelOf, folder }: SettingSource): Settings {
  const settings = readOptionTable(RULES, valueOf, labelOf);
  for (const name of PATH_SETTINGS) {
    const given = settings[name];
    if (given !== undefined) settings[name] = resolvePath(folder, given);
  }
  return settings;
}

// The two files: the TOML configuration, and the list of introducers.

function parseToml(path: string): Record<string, unknown> {
  try {
    return parse(readSettingLines(path, '--config').join('\n'));
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // Only the first line is shown, because the rest quotes the file, which may be the secret file named by mistake.
    const reason = error.message.split('\n', 1).join('').replace('Invalid TOML document: ', '');
    throw new UsageError(
      `Line ${error.line} of ${path} is not TOML: ${reason}. ` +
        'Write each setting once, as in port = 7400 or data = "/var/lib/maplejuice", with text in quotes.',
    );
  }
}

function refuseKey(key: string, path: string): never {
  const meant = SETTING_NAMES.find((name) => plainSpelling(name).startsWith(plainSpelling(key)));
  const advice = meant
    ? `Did you mean ${meant}?`
    : `The keys are ${SETTING_NAMES.join(', ')}, under no [section].`;
  throw new UsageError(`${path} has the unknown key ${quote(key)}. ${advice}`);
}

function readConfigFile(path: string): Settings {
  const table = parseToml(path);
  const unknown = Object.keys(table).find((key) => !SETTING_NAMES.includes(key));
  if (unknown !== undefined) refuseKey(unknown, path);
  return readSettings({
    valueOf: (name) => table[name],
    labelOf: (name) => `${name} in ${path}`,
    folder: dirname(path),
  });
}

/** The file has one address a line. A `#` starts a comment. */
function readIntroducers(path: string): string[] {
  return readSettingLines(path, '--introducers').flatMap((line, index) => {
    const text = line.replace(/#.*/, '').trim();
    if (text === '') return [];
    const address = readAddress(text) ?? readAddress(text.replace(/\s*[\s,;:]\s*(?=\d+$)/, ':'));
    if (address !== undefined) return [address];
    throw new UsageError(`Line ${index + 1} of ${path} is no address. Write one a line, such as vm1:7400.`);
  });
}

// The layers and the defaults.

const DEFAULT_INTRODUCERS_FILE = 'introducer.config';

/** Paths are absolute. Hosts are in lower case, and have no brackets. */
export interface NodeConfig {
  port: number;
  bind: string;
  advertise?: string;
  data: string;
  /** Each `host:port` once: those of `--join`, then those of the introducers file. */
  join: string[];
  introducer: boolean;
  threads: number;
  /** If it is not set, each job takes the engine's default. */
  memoryBytes?: number;
  tmp: string;
  httpPort: number;
  httpBind: string;
  log2screen: boolean;
  headless: boolean;
  /** If it is not set, the secret is in MAPLEJUICE_SECRET or in the default file. */
  secretFile?: string;
}

export interface ConfigSources {
  /** The keys are the flags' names in camel case. */
  flags: Record<string, unknown>;
  env: NodeJS.ProcessEnv;
  cwd: string;
}

function variableOf(name: string): string {
  return `MAPLEJUICE_${name.replaceAll('-', '_').toUpperCase()}`;
}

function layerSettings({ flags, env, cwd }: ConfigSources): Settings {
  const file = typeof flags.config === 'string' ? flags.config : env.MAPLEJUICE_CONFIG || undefined;
  return {
    ...(file === undefined ? {} : readConfigFile(resolvePath(cwd, file))),
    // A variable that is set but empty counts as unset.
    ...readSettings({
      valueOf: (name) => env[variableOf(name)] || undefined,
      labelOf: variableOf,
      folder: cwd,
    }),
    ...readSettings({
      valueOf: (name) => flags[name.replace(/-(.)/g, (_, letter: string) => letter.toUpperCase())],
      labelOf: (name) => `--${name}`,
      folder: cwd,
    }),
  };
}

function listedAddresses({ introducers }: Settings, cwd: string): string[] {
  const path = introducers ?? join(cwd, DEFAULT_INTRODUCERS_FILE);
  return introducers !== undefined || existsSync(path) ? readIntroducers(path) : [];
}

export function readNodeConfig(sources: ConfigSources): NodeConfig {
  const settings = layerSettings(sources);
  const { port = DEFAULT_PORT, 'http-port': httpPort = port + 1 } = settings;
  const { data = join(homedir(), '.maplejuice', `node-${port}`) } = settings;
  if (httpPort === port) throw new UsageError(`--http-port and --port are both ${port}. Change one.`);
  if (httpPort > MAX_PORT)
    throw new UsageError(`No port follows ${port}. Choose a lower --port, or give --http-port.`);
  if (settings.advertise === '0.0.0.0' || settings.advertise === '::')
    throw new UsageError(
      `No machine can reach ${settings.advertise}. Give --advertise this machine's address.`,
    );
  const isSecretInVariable = sources.env.MAPLEJUICE_SECRET && sources.flags.secretFile === undefined;
  return {
    port,
    bind: settings.bind ?? LOOPBACK,
    advertise: settings.advertise,
    data,
    join: [...new Set([...(settings.join ?? []), ...listedAddresses(settings, sources.cwd)])],
    introducer: settings.introducer ?? false,
    threads: settings.threads ?? usableCores(),
    memoryBytes: settings.memory,
    tmp: settings.tmp ?? join(data, 'tmp'),
    httpPort,
    httpBind: settings['http-bind'] ?? LOOPBACK,
    log2screen: settings.log2screen ?? false,
    headless: settings.headless ?? false,
    secretFile: isSecretInVariable ? undefined : settings['secret-file'],
  };
}

// The address that a node gives out. The machine's name is not used, because it often resolves to 127.0.1.1.

const LOOPBACK_OF_WILDCARD = new Map([
  ['0.0.0.0', '127.0.0.1'],
  ['::', '::1'],
]);

/** Bridges to this machine's own containers and guests, which other machines cannot reach. */
const LOCAL_BRIDGE = /^(docker|br-|virbr|lxcbr|lxdbr|cni|podman)/;

/** The host at which the node reaches itself. */
export function localHost(bind: string): string {
  return LOOPBACK_OF_WILDCARD.get(bind) ?? bind;
}

function isOnSubnet({ address, cidr }: NetworkInterfaceInfo, host: string): boolean {
  const subnet = new BlockList();
  subnet.addSubnet(address, Number(cidr?.split('/')[1] ?? 32));
  return isIPv4(host) && subnet.check(host);
}

export function advertisedHost(
  { advertise, bind, join }: Pick<NodeConfig, 'advertise' | 'bind' | 'join'>,
  interfaces: NodeJS.Dict<NetworkInterfaceInfo[]> = networkInterfaces(),
): string {
  if (advertise !== undefined) return advertise;
  if (!LOOPBACK_OF_WILDCARD.has(bind)) return bind;
  const outward = Object.entries(interfaces)
    .flatMap(([name, infos = []]) => (LOCAL_BRIDGE.test(name) ? [] : infos))
    .filter(({ internal, family }) => !internal && family === 'IPv4');
  const nearPeers = outward.filter((info) => join.some((peer) => isOnSubnet(info, parseAddress(peer).host)));
  const [only, ...others] = (nearPeers.length > 0 ? nearPeers : outward).map(({ address }) => address);
  if (only !== undefined && others.length === 0) return only;
  const found =
    only === undefined ? 'no outward IPv4 address' : `several addresses (${[only, ...others].join(', ')})`;
  throw new UnavailableError(
    `This machine has ${found}. Say where the other nodes reach it with --advertise HOST.`,
  );
}
