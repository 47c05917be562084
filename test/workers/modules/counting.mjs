// For a line `START COUNT`, gives one key the value START, and then COUNT ones. It throws at any other line.

const KEY = Buffer.from('k');
const KEYS_AT_ONCE = 2 ** 14;
const BOUNDS = Uint32Array.from({ length: 2 * KEYS_AT_ONCE }, (_, index) => index % 2);

export function mapleBytes(lines, emit) {
  for (const line of Buffer.from(lines).toString().trim().split('\n')) {
    const [start, count] = line.split(' ').map(BigInt);
    emit(KEY, start);
    for (let sent = 0; sent < Number(count); sent += KEYS_AT_ONCE) emit.keys(KEY, BOUNDS, 1);
  }
}
