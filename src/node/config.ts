// The settings of a node, by their long flags. One table checks them, whichever source they come from.

import { existsSync } from 'node:fs';
import { BlockList, isIP, isIPv4 } from 'node:net';
import { homedir, networkInterfaces, type NetworkInterfaceInfo } from 'node:os';
import { dirname, join } from 'node:path';
import { TomlError, parse } from 'smol-toml';
import * as z from 'zod';
import {
  UnavailableError,
  UsageError,
  parseSize,
  quote,
  readSettingLines,
  resolvePath,
  usableCores,
} from '../base/index.ts';
import { MAX_THREADS, MIN_MEMORY_BYTES } from '../jobs/index.ts';
import { DEFAULT_PORT, LOOPBACK, MAX_PORT, formatAddress, parseAddress } from '../net/index.ts';

function wholeNumber(max: number): z.ZodType<number> {
  const digits = z.string().trim().regex(/^\d+$/).transform(Number);
  return z
    .union([z.number(), digits])
    .pipe(z.int().min(1).max(max))
    .describe(`a whole number from 1 to ${max}`);
}

const port = wholeNumber(MAX_PORT);

const host = z
  .string()
  .trim()
  .toLowerCase()
  .transform((text) => text.replace(/^\[(.*)\]$/, '$1'))
  .refine((text) => isIP(text) !== 0 || (/^\w[\w.-]{0,252}$/.test(text) && !/^[\d.]+$/.test(text)))
  .describe('a host name or an IP address, without a port');

/** `host:port` in its one spelling, or undefined. */
export function readAddress(text: string): string | undefined {
  try {
    const address = parseAddress(text);
    // A port alone, such as 7400, would be read as an IP address.
    return host.safeParse(address.host).success ? formatAddress(address) : undefined;
  } catch {
    return undefined;
  }
}

const addresses = z
  .union([z.string(), z.array(z.string())])
  .transform((given) => [given].flat().flatMap((text) => text.split(/[\s,]+/)))
  .transform((words) => words.filter(Boolean).map(readAddress))
  .pipe(z.array(z.string()))
  .describe('addresses such as vm1:7400');

const path = z
  .string()
  .regex(/^[^\0]+$/)
  .describe('a path');

const flag = z
  .union([z.boolean(), z.literal([0, 1]).transform(Boolean), z.stringbool()])
  .describe('true or false');

const size = z
  .union([z.int(), z.string().trim().transform(parseSize)])
  .pipe(z.number().min(MIN_MEMORY_BYTES))
  .describe('a size of at least 64K, such as 512M or 2G');

const SCHEMAS = {
  port,
  bind: host,
  advertise: host,
  data: path,
  join: addresses,
  introducers: path,
  introducer: flag,
  threads: wholeNumber(MAX_THREADS),
  memory: size,
  tmp: path,
  'http-port': port,
  'http-bind': host,
  log2screen: flag,
  headless: flag,
  'secret-file': path,
};

type SettingName = keyof typeof SCHEMAS;
export type Settings = { [Name in SettingName]?: z.output<(typeof SCHEMAS)[Name]> };

export const SETTING_NAMES = Object.keys(SCHEMAS) as SettingName[];

export interface SettingSource {
  valueOf(name: string): unknown;
  /** A setting as this source spells it, for errors. */
  labelOf(name: string): string;
  /** Where relative paths start. */
  folder: string;
}

/** What the source leaves out is left out, so that spreading one result over another overrides it. */
export function readSettings({ valueOf, labelOf, folder }: SettingSource): Settings {
  const settings: Record<string, unknown> = {};
  for (const name of SETTING_NAMES) {
    const given = valueOf(name);
    if (given === undefined) continue;
    const schema: z.ZodType = SCHEMAS[name];
    const { success, data } = schema.safeParse(given);
    if (!success) {
      const found = typeof given === 'string' ? quote(given) : JSON.stringify(given);
      throw new UsageError(`${labelOf(name)} must be ${schema.description}, not ${found}.`);
    }
    settings[name] = schema === path ? resolvePath(folder, data as string) : data;
  }
  return settings;
}

// Reads a node's two files: the TOML configuration, and the list of introducers.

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

// A node's configuration: flags beat MAPLEJUICE_* variables, which beat the file, which beats the defaults.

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
  /** Unset, each job takes the engine's default. */
  memoryBytes?: number;
  tmp: string;
  httpPort: number;
  httpBind: string;
  log2screen: boolean;
  headless: boolean;
  /** Unset, the secret is MAPLEJUICE_SECRET or in the default file. */
  secretFile?: string;
}

export interface ConfigSources {
  /** By their names in camel case. */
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

// Chooses the address that a node gives out. The machine's name is no guide: it often resolves to 127.0.1.1.

const LOOPBACK_OF_WILDCARD = new Map([
  ['0.0.0.0', '127.0.0.1'],
  ['::', '::1'],
]);

/** Bridges to this machine's own containers and guests, which other machines cannot reach. */
const LOCAL_BRIDGE = /^(docker|br-|virbr|lxcbr|lxdbr|cni|podman)/;

/** Where the node reaches itself. */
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
