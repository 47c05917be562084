// Items in the byte order of their names: a sorted list cut into short leaves, so that a change moves
// only a few hundred entries and a search takes two bisections.

import { compareNames } from '../names.ts';

const MAX_LEAF_LENGTH = 512;

/** Returns the first index at which `isBefore` no longer holds. */
export function bisect<Item>(
  items: readonly Item[],
  isBefore: (item: Item) => boolean,
  first = 0,
  end = items.length,
): number {
  let low = first;
  let high = end;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isBefore(items[middle]!)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Flattens the leaves. `concat` does that many times faster than `flat`. */
function joined<Item>(leaves: Item[][]): Item[] {
  return ([] as Item[]).concat(...leaves);
}

type LeafPosition = [leafIndex: number, index: number];

export class NameIndex<Item extends { name: string }> {
  /** No leaf is ever empty. */
  #leaves: Item[][] = [];

  get(name: string): Item | undefined {
    const [leafIndex, index] = this.#find(name);
    const item = this.#leaves[leafIndex]?.[index];
    return item?.name === name ? item : undefined;
  }

  /** No item in the index may have the same name. */
  add(item: Item): void {
    this.addAll([item]);
  }

  /** The item must be in the index. */
  remove(item: Item): void {
    this.removeAll([item]);
  }

  /** The names must be free, and in byte order. Those that fall between the same two items go in together. */
  addAll(items: readonly Item[]): void {
    for (let start = 0; start < items.length;) {
      const [leafIndex, index] = this.#find(items[start]!.name);
      const bound = this.#at([leafIndex, index]);
      const limit = Math.min(items.length, start + MAX_LEAF_LENGTH / 2);
      const end = bound
        ? bisect(items, ({ name }) => compareNames(name, bound.name) < 0, start + 1, limit)
        : limit;
      const leaf = (this.#leaves[leafIndex] ??= []);
      leaf.splice(index, 0, ...items.slice(start, end));
      if (leaf.length > MAX_LEAF_LENGTH) this.#leaves.splice(leafIndex + 1, 0, leaf.splice(leaf.length >> 1));
      start = end;
    }
  }

  /** The items must be in the index. Those that are neighbours in it are removed together. */
  removeAll(items: readonly Item[]): void {
    for (let start = 0; start < items.length;) {
      const [leafIndex, index] = this.#find(items[start]!.name);
      const leaf = this.#leaves[leafIndex]!;
      let count = 1;
      while (start + count < items.length && leaf[index + count] === items[start + count]) count++;
      leaf.splice(index, count);
      if (leaf.length === 0) this.#leaves.splice(leafIndex, 1);
      start += count;
    }
  }

  /** It goes through the whole index, which is quicker than `removeAll` for a large share of scattered items. */
  removeIf(isRemoved: (item: Item) => boolean): void {
    this.#leaves = this.#leaves
      .map((leaf) => leaf.filter((item) => !isRemoved(item)))
      .filter((leaf) => leaf.length > 0);
  }

  /**
   * Gives the first item at or after each name. It searches only when a name has passed the last answer, so
   * the names must come in byte order, with no change in between.
   */
  seeker(): (name: string) => Item | undefined {
    let next = this.#leaves[0]?.[0];
    return (name) => {
      if (next && compareNames(next.name, name) < 0) next = this.#at(this.#find(name));
      return next;
    };
  }

  /** Returns a faster `get` for names that are asked for as `seeker` requires. */
  finder(): (name: string) => Item | undefined {
    const seek = this.seeker();
    return (name) => {
      const item = seek(name);
      return item?.name === name ? item : undefined;
    };
  }

  /** Yields the items whose names begin with `prefix`, from `start` on. The index must not change meanwhile. */
  *withPrefix(prefix: string, start = prefix): Generator<Item> {
    let [leafIndex, index] = this.#find(compareNames(start, prefix) > 0 ? start : prefix);
    for (; leafIndex < this.#leaves.length; leafIndex++, index = 0) {
      for (const leaf = this.#leaves[leafIndex]!; index < leaf.length; index++) {
        if (!leaf[index]!.name.startsWith(prefix)) return;
        yield leaf[index]!;
      }
    }
  }

  all(): Item[] {
    return joined(this.#leaves);
  }

  /** Returns the same items as `withPrefix`, and is quicker when they are many. */
  allWithPrefix(prefix: string, maxCount = Infinity): Item[] {
    const [first, start] = this.#find(prefix);
    const [last, end] = this.#findEndOf(prefix);
    const parts: Item[][] = [];
    for (let index = first, room = maxCount; index <= last && room > 0; index++) {
      const part =
        this.#leaves[index]?.slice(index === first ? start : 0, index === last ? end : undefined) ?? [];
      parts.push(part.length > room ? part.slice(0, room) : part);
      room -= part.length;
    }
    return joined(parts);
  }

  /** Moves whole leaves, without a search for each item. No name may begin with `to`. */
  replacePrefix(from: string, to: string): void {
    const first = this.#cutAt(this.#find(from));
    const moved = this.#leaves.splice(first, this.#cutAt(this.#findEndOf(from)) - first);
    this.#mergeLeavesAt(first);
    for (const leaf of moved) for (const item of leaf) item.name = to + item.name.slice(from.length);
    const target = this.#cutAt(this.#find(to));
    this.#leaves = this.#leaves.slice(0, target).concat(moved, this.#leaves.slice(target));
    this.#mergeLeavesAt(target + moved.length);
    this.#mergeLeavesAt(target);
  }

  #at([leafIndex, index]: LeafPosition): Item | undefined {
    return this.#leaves[leafIndex]?.[index] ?? this.#leaves[leafIndex + 1]?.[0];
  }

  /** Splits a leaf so that a new one begins at that position, and returns the new leaf's index. */
  #cutAt([leafIndex, index]: LeafPosition): number {
    if (index === 0) return leafIndex;
    const leaf = this.#leaves[leafIndex]!;
    if (index < leaf.length) this.#leaves.splice(leafIndex + 1, 0, leaf.splice(index));
    return leafIndex + 1;
  }

  /** Joins a leaf to the one before it if they fit together, so that cuts do not pile up. */
  #mergeLeavesAt(leafIndex: number): void {
    const [before, leaf] = [this.#leaves[leafIndex - 1], this.#leaves[leafIndex]];
    if (!before || !leaf || before.length + leaf.length > MAX_LEAF_LENGTH) return;
    before.push(...leaf);
    this.#leaves.splice(leafIndex, 1);
  }

  /** Returns the position just after the last name that begins with `prefix`. */
  #findEndOf(prefix: string): LeafPosition {
    const isBefore = ({ name }: Item): boolean => name.startsWith(prefix) || compareNames(name, prefix) < 0;
    const leafIndex = Math.max(0, bisect(this.#leaves, (leaf) => isBefore(leaf[0]!)) - 1);
    return [leafIndex, bisect(this.#leaves[leafIndex] ?? [], isBefore)];
  }

  /** Returns the position where the name is, or would be inserted. */
  #find(name: string): LeafPosition {
    const isBefore = (item: Item): boolean => compareNames(item.name, name) < 0;
    const leafIndex = Math.max(0, bisect(this.#leaves, (leaf) => compareNames(leaf[0]!.name, name) <= 0) - 1);
    return [leafIndex, bisect(this.#leaves[leafIndex] ?? [], isBefore)];
  }
}
