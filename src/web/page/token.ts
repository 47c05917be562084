// Keeps the token in this origin's storage. A cookie would also go to every other port of the machine.

import { useEffect, useState } from 'preact/hooks';

const KEY = 'maplejuice-token';

export function storedToken(): string | null {
  return localStorage.getItem(KEY);
}

export function storeToken(token: string | null): void {
  if (token === null) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, token);
  // The browser tells only the other tabs.
  dispatchEvent(new StorageEvent('storage'));
}

/** The text is a token, or a link that holds one. */
export function tokenIn(text: string): string {
  return encodeURIComponent(text.replace(/^.*token=/s, '').trim());
}

/** Afterwards the address can be shown or shared. */
export function takeTokenFromLink(): void {
  if (!location.hash.startsWith('#token=')) return;
  const token = tokenIn(location.hash);
  history.replaceState(null, '', '#/');
  storeToken(token);
}

export function useToken(): string | null {
  const [token, setToken] = useState(storedToken);
  useEffect(() => {
    const follow = (): void => setToken(storedToken());
    addEventListener('storage', follow);
    return (): void => removeEventListener('storage', follow);
  }, []);
  return token;
}
