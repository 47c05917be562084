// The settings of a node, by their long flags. One table checks them, whichever source they come from.

import { isIP } from 'node:net';
import * as z from 'zod';
import { UsageError, parseSize, quote, resolvePath } from '../base/index.ts';
import { MAX_THREADS, MIN_MEMORY_BYTES } from '../jobs/index.ts';
import { MAX_PORT, formatAddress, parseAddress } from '../net/index.ts';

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

export interface Source {
  valueOf(name: string): unknown;
  /** A setting as this source spells it, for errors. */
  labelOf(name: string): string;
  /** Where relative paths start. */
  folder: string;
}

/** What the source leaves out is left out, so that spreading one result over another overrides it. */
export function readSettings({ valueOf, labelOf, folder }: Source): Settings {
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
