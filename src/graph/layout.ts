// Which servers make a graph, and which of them this one is.

import * as z from 'zod';
import { UsageError, formatCount, quote } from '../base/index.ts';
import { normalizeAddress } from '../net/address.ts';

const MAX_PARTITIONS = 256;
const MAX_REPLICAS = 7;

export const positionSchema = z.object({
  partition: z.int().min(1),
  partitionCount: z.int().min(1),
  replica: z.int().min(1),
  replicaCount: z.int().min(1),
});

export type ServerPosition = z.infer<typeof positionSchema>;

export interface Layout extends ServerPosition {
  /** The RPC address of each replica of each partition. A server that stands alone has none. */
  addresses: string[][];
}

export function describePosition({
  partition,
  partitionCount,
  replica,
  replicaCount,
}: ServerPosition): string {
  const prefix = replicaCount > 1 ? `replica ${replica} of ${replicaCount} of ` : '';
  return `${prefix}partition ${partition} of ${partitionCount}`;
}

export function isSamePosition(a: ServerPosition, b: ServerPosition): boolean {
  return describePosition(a) === describePosition(b);
}

/** 1, 2, and so on up to `count`. */
export function numbersUpTo(count: number): number[] {
  return Array.from({ length: count }, (_, index) => index + 1);
}

function readNumber(flag: string, text: string | undefined, count: number, noun: string): number {
  if (text === undefined && count === 1) return 1;
  const number = /^\d+$/.test(text ?? '') ? Number(text) : 0;
  if (number >= 1 && number <= count) return number;
  const given = text === undefined ? '' : `, not ${quote(text)}`;
  throw new UsageError(
    `With ${formatCount(count, noun)} in -l, ${flag} must say which this server is, from 1 to ${count}${given}.`,
  );
}

function readAddresses(entry: string): string[] {
  const texts = entry.split(',').map((text) => text.trim());
  if (texts.length > MAX_REPLICAS)
    throw new UsageError(`A partition may have up to ${MAX_REPLICAS} replicas.`);
  return texts.map((text) => {
    if (/:\d+$/.test(text)) return normalizeAddress(text);
    throw new UsageError(
      `${quote(entry)} in -l is not HOST:RPC_PORT, or several of those joined by commas with no space.`,
    );
  });
}

/** From `-p`, `-l` and `-r`, as they were typed. */
export function readLayout(flags: { partition?: string; list?: string[]; replica?: string }): Layout {
  if (!flags.list) {
    if (flags.partition === undefined && flags.replica === undefined)
      return { partition: 1, partitionCount: 1, replica: 1, replicaCount: 1, addresses: [] };
    throw new UsageError('-p and -r choose from the servers that -l lists. Add -l, or leave them out.');
  }
  const addresses = flags.list.map(readAddresses);
  if (addresses.length > MAX_PARTITIONS)
    throw new UsageError(`A graph may have up to ${MAX_PARTITIONS} partitions.`);
  const repeated = addresses.flat().find((address, index, all) => all.indexOf(address) !== index);
  if (repeated) throw new UsageError(`-l lists ${repeated} twice. Each server needs its own RPC port.`);
  const partition = readNumber('-p', flags.partition, addresses.length, 'partition');
  const replicaCount = addresses[partition - 1]!.length;
  const replica = readNumber('-r', flags.replica, replicaCount, 'replica');
  return { partition, partitionCount: addresses.length, replica, replicaCount, addresses };
}
