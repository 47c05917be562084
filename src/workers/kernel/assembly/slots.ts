// The key table's memory is one region of the budget's size, so the budget cannot be exceeded. An arena grows up
// from its start, and the slots grow down from its end:
//
//   | long keys and value lists -> | room for sort items | free | <- slots |
//
// The slots are the table's index. It uses open addressing over 16-byte slots, so that counting a short key
// touches one cache line.
//
//                 head (8 bytes)   rest (4 bytes)                  word (4 bytes)
//   empty         0                0                               0
//   short key     bytes 0 to 7     bytes 8 to 10, then length + 1  the key's state
//   long key      its hash         LONG_KEY + length               the address of its LongKey
//
// A slot's place is the top bits of its hash, so doubling the table moves slots in order.

let arenaStart: usize = 0;
export let arenaTop: usize = 0;
let sortReserveBytes: u32 = 0;

export function openArena(address: usize): void {
  arenaStart = address;
  clearArena();
}

export function clearArena(): void {
  arenaTop = arenaStart;
  sortReserveBytes = 0;
}

export function allocate(length: u32): usize {
  const address = arenaTop;
  // Addresses stay even, because a key's state is taken for a number if it is odd.
  arenaTop += (length + 1) & ~1;
  return address;
}

/** Reserves room above the arena's top, which the sort will need when the table is spilled. */
export function reserveForSort(length: u32): void {
  sortReserveBytes += length;
}

export function arenaReservedEnd(): usize {
  return arenaTop + sortReserveBytes;
}

export const SLOT_BYTES: u32 = 16;
export const MAX_SHORT_KEY_BYTES: u32 = 11;
export const LONG_KEY: u32 = 0x8000_0000;
const FIRST_SLOT_BITS: u32 = 8;

@unmanaged
export class Slot {
  head: u64;
  rest: u32;
  word: u32;
}

/**
 * A LongKey is in the arena, followed by the key's bytes. `previous` chains them in memory order, which is quick to
 * walk.
 */
@unmanaged
export class LongKey {
  previous: usize;
  length: u32;
  state: i32;
}

export const LONG_KEY_BYTES = <u32>offsetof<LongKey>();

export function slotAt(address: usize): Slot {
  return changetype<Slot>(address);
}

/** This is 16 bytes of ones and 16 of zeros. The 16 bytes that start n before its middle mask a key of n bytes. */
const keyMasks = memory.data<u64>([u64.MAX_VALUE, u64.MAX_VALUE, 0, 0], 32);

export function headOf(shortKey: usize, length: u32): u64 {
  return load<u64>(shortKey) & load<u64>(keyMasks + 16 - length);
}

export function restOf(shortKey: usize, length: u32): u32 {
  return (load<u32>(shortKey, 8) & load<u32>(keyMasks + 16 - length, 8)) | ((length + 1) << 24);
}

export let slots: usize = 0;
export let slotsEnd: usize = 0;
export let hashShift: u32 = 0;
let seed: u64 = 0;

/** A random seed keeps any one input from always colliding. The output does not depend on it. */
export function openSlots(regionEnd: usize, hashSeed: u32): void {
  slotsEnd = regionEnd;
  seed = (<u64>hashSeed + 1) * 0xd6e8_feb8_6659_fd93;
  hashShift = 32 - FIRST_SLOT_BITS;
  clearSlots();
}

export function clearSlots(): void {
  slots = slotsEnd - (SLOT_BYTES << (32 - hashShift));
  memory.fill(slots, 0, slotsEnd - slots);
}

export function hashSlot(head: u64, rest: u32): u32 {
  const mixed = (head ^ seed) * 0x9e37_79b9_7f4a_7c15;
  return <u32>(((mixed ^ (mixed >> 32) ^ rest) * 0xbf58_476d_1ce4_e5b9) >> 32);
}

function mix(hash: u64, word: u64): u64 {
  const mixed = (hash ^ word) * 0x9e37_79b9_7f4a_7c15;
  return mixed ^ (mixed >> 29);
}

/** Hashes a key of at least 8 bytes. */
export function hashLongKey(key: usize, length: u32): u64 {
  const lastWord = key + length - 8;
  let even = seed;
  let odd = ~seed;
  let at = key;
  for (; at + 8 < lastWord; at += 16) {
    even = mix(even, load<u64>(at));
    odd = mix(odd, load<u64>(at, 8));
  }
  return mix(mix(even, load<u64>(min(at, lastWord))), mix(odd, load<u64>(lastWord)) * 3);
}

export function homeSlot(hash: u32): usize {
  return slots + ((hash >> hashShift) << 4);
}

export function slotAfter(slot: usize): usize {
  return slot + SLOT_BYTES == slotsEnd ? slots : slot + SLOT_BYTES;
}

/** Returns the key's slot, or an empty slot if the key is not in the table. */
export function findShortKey(head: u64, rest: u32): Slot {
  let slot = slotAt(homeSlot(hashSlot(head, rest)));
  while (slot.rest != 0 && (slot.head != head || slot.rest != rest)) {
    slot = slotAt(slotAfter(changetype<usize>(slot)));
  }
  return slot;
}

/** Doubles the slots if the region has room for that and for `spareBytes` more. */
export function growSlots(spareBytes: u32): bool {
  if (arenaReservedEnd() + spareBytes + (slotsEnd - slots) > slots) return false;
  // The old slots are parked in the room reserved for the sort, which has 16 bytes for each key.
  let keptEnd = arenaTop;
  for (let slot = slots; slot < slotsEnd; slot += SLOT_BYTES) {
    v128.store(keptEnd, v128.load(slot));
    keptEnd += (<u32>(slotAt(slot).rest != 0)) << 4;
  }
  hashShift--;
  clearSlots();
  for (let kept = arenaTop; kept < keptEnd; kept += SLOT_BYTES) {
    let slot = homeSlot(hashSlot(slotAt(kept).head, slotAt(kept).rest));
    while (slotAt(slot).rest != 0) slot = slotAfter(slot);
    v128.store(slot, v128.load(kept));
  }
  return true;
}
