// What the user has asked of a join, in ON and HOW, and what the result's fields are called.

import type { Input } from '../../src/base/module.ts';

export type Variables = Readonly<Record<string, string | undefined>>;

export type How = 'inner' | 'left';

export interface KeyPair {
  left: string;
  right: string;
  /** Set for a name that was given once for both sides. The result then has it once, as with SQL's USING. */
  isShared: boolean;
}

export interface OutputField {
  /** Its name in its input. */
  field: string;
  name: string;
}

const ON_FORM =
  'Write --env ON=left_field=right_field, or ON=field if both inputs call it the same. Put commas between several';

/** A name, which has double quotes if it holds a comma or `=`, and the character that ends it. */
const NAME = /(?:\s*"((?:[^"]|"")*)"\s*|([^=,]*))(=|,|$)/y;

export function readKeyPairs({ ON: text }: Variables): KeyPair[] {
  if (text === undefined) throw new Error(`it needs the fields to match. ${ON_FORM}`);
  const pairs: KeyPair[] = [];
  let names: string[] = [];
  NAME.lastIndex = 0;
  for (let end = ','; end !== '';) {
    const [, quoted, plain = '', next = ''] = NAME.exec(text) as RegExpExecArray;
    end = next;
    names.push(quoted?.replaceAll('""', '"') ?? plain.trim());
    if (names.at(-1) === '' || names.length > 2)
      throw new Error(`ON=${JSON.stringify(text)} is not understood. ${ON_FORM}`);
    if (end === '=') continue;
    const [left = '', right = left] = names;
    pairs.push({ left, right, isShared: names.length === 1 });
    names = [];
  }
  return pairs;
}

export function readHow(text: string): How {
  const how = text.trim().toLowerCase();
  if (how === 'inner' || how === 'left') return how;
  const advice = how === 'right' ? '. For a right join, name the inputs in the other order' : '';
  throw new Error(`HOW is inner or left, not ${JSON.stringify(text)}${advice}`);
}

/** A name that both sides have gets its input's tag on each, and again if some other field is called that already. */
export function outputFieldsOf(inputs: readonly Input[], pairs: KeyPair[]): OutputField[][] {
  const shared = new Set(pairs.flatMap(({ right, isShared }) => (isShared ? [right] : [])));
  const sides = inputs.map(({ fields }, side) => fields.filter((field) => side === 0 || !shared.has(field)));
  const leftFields = new Set(sides[0]);
  const clashes = new Set(sides[1]?.filter((field) => leftFields.has(field)));
  const taken = new Set(sides.flat().filter((field) => !clashes.has(field)));
  return sides.map((fields, side) =>
    fields.map((field) => {
      if (!clashes.has(field)) return { field, name: field };
      const { tag } = inputs[side] as Input;
      let name = `${tag}.${field}`;
      while (taken.has(name)) name = `${tag}.${name}`;
      taken.add(name);
      return { field, name };
    }),
  );
}
