// The ways in which a disk or a wire spoils bytes, for seeded property tests.

import * as fc from 'fast-check';

export interface Damage {
  kind: 'flip' | 'overwrite' | 'insert' | 'zero' | 'truncate' | 'replace';
  /** How far into the bytes, in millionths. */
  place: number;
  noise: Uint8Array;
}

const PLACES = 1_000_000;

export const damages: fc.Arbitrary<Damage> = fc.noBias(
  fc.record({
    kind: fc.constantFrom('flip', 'flip', 'flip', 'overwrite', 'insert', 'zero', 'truncate', 'replace'),
    place: fc.nat(PLACES - 1),
    noise: fc.uint8Array({ minLength: 1, maxLength: 40, size: 'max' }),
  }),
);

/** A spoiled copy. Now and then it equals the original, as when zeros are zeroed. */
export function spoil(original: Uint8Array, { kind, place, noise }: Damage): Buffer {
  const bytes = Buffer.from(original);
  const at = Math.floor((place / PLACES) * bytes.length);
  const end = Math.min(at + noise.length, bytes.length);
  if (kind === 'flip') return bytes.fill(bytes[at] ^ (1 << (noise[0] % 8)), at, at + 1);
  if (kind === 'overwrite') return bytes.fill(noise, at, end);
  if (kind === 'zero') return bytes.fill(0, at, end);
  if (kind === 'insert') return Buffer.concat([bytes.subarray(0, at), noise, bytes.subarray(at)]);
  return kind === 'truncate' ? bytes.subarray(0, at) : Buffer.from(noise);
}

/** `DECODER_RUNS=100` multiplies every test's cases by that. */
export function runs(count: number) {
  return { seed: 5, numRuns: count * Number(process.env.DECODER_RUNS ?? 1), endOnFailure: true };
}
