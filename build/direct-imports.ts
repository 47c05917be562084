// An esbuild plugin that points each import of a folder's `index.ts` at the file that defines the name.
// Without it, one constant from a folder would load all of that folder and its dependencies, and a local
// job would wait for the cluster's code at each start.

import { readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import type { Plugin } from 'esbuild';

interface Origin {
  path: string;
  name: string;
}

const INDEX_IMPORT = /^import \{([^}]*)\} from '(\.[^']*\/index\.ts)';$/gm;
const RE_EXPORT = /^export (?:\*|\{([^}]*)\}) from '(\.[^']*\.ts)';$/gm;
const DEFINITION = /^export (?:abstract |async )?(?:class|const|function\*?|let) (\w+)/gm;

/** `a, b as c, type D` gives `[a, a]` and `[b, c]`. */
function valueNames(list: string): [original: string, alias: string][] {
  const specifiers = list.matchAll(/(type )?([\w$]+)(?: as ([\w$]+))?/g);
  return [...specifiers].flatMap(([, isType, name = '', alias = name]) => (isType ? [] : [[name, alias]]));
}

function originOf(path: string, name: string): Origin | undefined {
  const text = readFileSync(path, 'utf8');
  if ([...text.matchAll(DEFINITION)].some(([, defined]) => defined === name)) return { path, name };
  for (const [, list, specifier = ''] of text.matchAll(RE_EXPORT)) {
    const original = list === undefined ? name : valueNames(list).find(([, alias]) => alias === name)?.[0];
    const origin = original && originOf(resolve(dirname(path), specifier), original);
    if (origin) return origin;
  }
  return undefined;
}

/** A name whose definition is not found stays with the index, which is slower but still right. */
function importDirectly(index: string, list: string): string {
  const imports = valueNames(list).map(([original, alias]) => {
    const { path, name } = originOf(index, original) ?? { path: index, name: original };
    return `import { ${name} as ${alias} } from ${JSON.stringify(path)};`;
  });
  // Errors keep their line numbers.
  return imports.join(' ') + list.replace(/[^\n]/g, '');
}

export const directImports: Plugin = {
  name: 'direct-imports',
  setup(build): void {
    build.onLoad({ filter: /\.ts$/ }, ({ path }) => ({
      loader: 'ts',
      contents: readFileSync(path, 'utf8').replace(INDEX_IMPORT, (_, list: string, index: string) =>
        importDirectly(resolve(dirname(path), index), list),
      ),
    }));
  },
};
