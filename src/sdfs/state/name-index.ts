// Items in the byte order of their names: a sorted list cut into short leaves, so that a change moves
// only a few hundred entries and a search takes two bisections.

import { compareNames } from '../names.ts';

const MAX_LEAF_LENGTH = 512;

/** The first index at which `isBefore` no longer holds. */
function bisect<Item>(items: readonly Item[], isBefore: (item: Item) => boolean): number {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isBefore(items[middle]!)) low = middle + 1;
    else high = middle;
  }
  return low;
}

export class NameIndex<Item extends { readonly name: string }> {
  /** None is empty. */
  readonly #leaves: Item[][] = [];

  get(name: string): Item | undefined {
    const [leafIndex, index] = this.#find(name);
    const item = this.#leaves[leafIndex]?.[index];
    return item?.name === name ? item : undefined;
  }

  /** The name must be free. */
  add(item: Item): void {
    const [leafIndex, index] = this.#find(item.name);
    const leaf = this.#leaves[leafIndex];
    if (!leaf) return void this.#leaves.push([item]);
    leaf.splice(index, 0, item);
    if (leaf.length > MAX_LEAF_LENGTH) this.#leaves.splice(leafIndex + 1, 0, leaf.splice(leaf.length >> 1));
  }

  /** The item must be there. */
  remove(item: Item): void {
    const [leafIndex, index] = this.#find(item.name);
    const leaf = this.#leaves[leafIndex]!;
    leaf.splice(index, 1);
    if (leaf.length === 0) this.#leaves.splice(leafIndex, 1);
  }

  /** The items whose names begin with `prefix`, from `start` on. Change nothing while iterating. */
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
    return this.#leaves.flat();
  }

  /** Where the name is, or would go. */
  #find(name: string): [leafIndex: number, index: number] {
    const isBefore = (item: Item): boolean => compareNames(item.name, name) < 0;
    const leafIndex = Math.max(0, bisect(this.#leaves, (leaf) => compareNames(leaf[0]!.name, name) <= 0) - 1);
    return [leafIndex, bisect(this.#leaves[leafIndex] ?? [], isBefore)];
  }
}
