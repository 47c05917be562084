// The key table's memory: one region of the budget's size, so the budget holds by construction.
//
//   | long keys and value lists -> | room for sort items | free | <- slots |

let start: usize = 0;
export let arenaTop: usize = 0;
let promisedBytes: u32 = 0;

export function openArena(address: usize): void {
  start = address;
  clearArena();
}

export function clearArena(): void {
  arenaTop = start;
  promisedBytes = 0;
}

export function allocate(length: u32): usize {
  const address = arenaTop;
  // Addresses stay even, because an odd state is a number.
  arenaTop += (length + 1) & ~1;
  return address;
}

/** Keeps room above the top for the sort. */
export function promise(length: u32): void {
  promisedBytes += length;
}

export function arenaNeeds(): usize {
  return arenaTop + promisedBytes;
}
