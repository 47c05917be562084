// The lists of field names that the rows of a JSON Lines file have had, as a tree with an edge for each name. The
// scanner follows the edges as it reads a row, so a row whose names are known costs only a comparison of their bytes.

/** Where the values of the rows of one shape go. */
export interface Layout {
  fields: readonly string[];
  /** For each of `fields`, the place of its value in the row. It is not set if that is the same place. */
  places: number[] | undefined;
  /** A wanted name that the row has twice. */
  repeated: string | undefined;
}

/** A file may have new names in every row, so the tree is dropped when it has this many besides those of one row. */
const MAX_SPARE_NAMES = 20_000;

export class Shape {
  /** The last name as the file spells it, from its opening quote to its closing one. */
  readonly spelling: Uint8Array;
  /** The shape that followed this one the last time. */
  likelyNext: Shape | undefined = undefined;
  layout: Layout | undefined = undefined;
  children: Map<string, Shape> | undefined = undefined;
  readonly parent: Shape | undefined;
  readonly name: string;

  constructor(parent: Shape | undefined, spelling: string) {
    this.parent = parent;
    this.spelling = Buffer.from(spelling);
    this.name = JSON.parse(spelling) as string;
  }
}

export class Shapes {
  #root = new Shape(undefined, '""');
  #nameCount = 0;
  #mostFields = 0;
  /** Rows that differ only in fields that are not selected share an array, and so can share a batch. */
  readonly #selections = new Map<string, readonly string[]>();
  readonly #select: readonly string[] | undefined;

  constructor(select: readonly string[] | undefined) {
    this.#select = select;
  }

  /** The shape from which a row starts. */
  root(): Shape {
    if (this.#nameCount > MAX_SPARE_NAMES + 2 * this.#mostFields) {
      this.#root = new Shape(undefined, '""');
      this.#selections.clear();
      this.#nameCount = 0;
    }
    return this.#root;
  }

  /** `spelling` is a valid JSON string. */
  next(shape: Shape, spelling: string): Shape {
    shape.children ??= new Map();
    let child = shape.children.get(spelling);
    if (child === undefined) {
      child = new Shape(shape, spelling);
      shape.children.set(spelling, child);
      this.#nameCount++;
    }
    shape.likelyNext = child;
    return child;
  }

  layoutOf(shape: Shape): Layout {
    shape.layout ??= this.#layOut(shape);
    return shape.layout;
  }

  #layOut(last: Shape): Layout {
    const names: string[] = [];
    for (let shape = last; shape.parent !== undefined; shape = shape.parent) names.push(shape.name);
    names.reverse();
    this.#nameCount += names.length;
    this.#mostFields = Math.max(this.#mostFields, names.length);
    const lastPlaces = new Map(names.map((name, place) => [name, place]));
    const select = this.#select;
    const repeated = names.find(
      (name, place) => lastPlaces.get(name) !== place && (select?.includes(name) ?? true),
    );
    if (select === undefined) return { fields: names, places: undefined, repeated };
    const selected = select.filter((name) => lastPlaces.has(name));
    const key = JSON.stringify(selected);
    const fields = this.#selections.get(key) ?? selected;
    this.#selections.set(key, fields);
    return { fields, places: fields.map((name) => lastPlaces.get(name) as number), repeated };
  }
}
