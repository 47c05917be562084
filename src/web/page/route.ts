// Which page is shown, and with which parameters. All of that is in the address after the #, so that every view has a
// link and the Back button works.

import { useEffect, useState } from 'preact/hooks';

export type Parameters = Record<string, string | undefined>;

export interface Route {
  page: string;
  parameters: Parameters;
}

export function withParameters(path: string, parameters: Parameters): string {
  const given = Object.entries(parameters).filter((pair): pair is [string, string] => Boolean(pair[1]));
  return given.length === 0 ? path : `${path}?${new URLSearchParams(given)}`;
}

export function linkTo(page: string, parameters: Parameters = {}): string {
  return withParameters(`#/${page}`, parameters);
}

function currentRoute(): Route {
  const [, page = '', query] = /^#\/(\w*)(\?.*)?$/s.exec(location.hash) ?? [];
  return { page, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const follow = (): void => setRoute(currentRoute());
    addEventListener('hashchange', follow);
    follow();
    return (): void => removeEventListener('hashchange', follow);
  }, []);
  return route;
}
