// How the page gets its data: it keeps the token, sends it with each request, and polls while an answer is on screen.
//
// The token is kept in this origin's local storage, because a cookie would also go to every other port of the machine.

import { useEffect, useState } from 'preact/hooks';
import { withParameters, type Parameters } from './route.ts';

const KEY = 'maplejuice-token';

export function storedToken(): string | null {
  return localStorage.getItem(KEY);
}

export function storeToken(token: string | null): void {
  if (token === null) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, token);
  // The browser sends this event only to the other tabs, so this tab sends its own.
  dispatchEvent(new StorageEvent('storage'));
}

/** The text is a token, or a link that holds one. */
export function tokenIn(text: string): string {
  return encodeURIComponent(text.replace(/^.*token=/s, '').trim());
}

/** Moves the token from the address to storage, so that the address can be shown or shared. */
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

const INTERVAL_MS = 1000;
/**
 * After a slow answer the page waits this many times as long as the answer took, so that it never keeps a node busy.
 */
const BACKOFF_FACTOR = 4;
const MAX_BACKOFF_MS = 30_000;

class RequestError extends Error {
  /** The HTTP status, or 0 if no answer came. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export async function fetchJson<Answer>(
  what: string,
  parameters: Parameters,
  init?: RequestInit,
): Promise<Answer> {
  try {
    const headers = { authorization: `Bearer ${storedToken()}` };
    const response = await fetch(withParameters(`dashboard/${what}`, parameters), { ...init, headers });
    const answer: unknown = await response.json();
    if (response.ok) return answer as Answer;
    throw new RequestError(response.status, (answer as { error: string }).error);
  } catch (error) {
    throw error instanceof RequestError
      ? error
      : new RequestError(0, 'The node does not answer. Trying again…');
  }
}

export interface Polled<Answer> {
  /** The last answer, which is kept through an error that may be temporary. */
  data?: Answer;
  error?: RequestError;
}

interface PollOptions<Answer> {
  intervalMs?: number;
  /** Whether this answer will never change. */
  isFinal?: (answer: Answer) => boolean;
}

function sleepUntilVisible(durationMs: number): Promise<void> {
  // A hidden tab gets no animation frames, so it stops polling until it is shown again.
  return new Promise((resolve) => setTimeout(() => requestAnimationFrame(() => resolve()), durationMs));
}

/** When the parameters change, the last answer stays until the next. Use a `key` where it must not. */
export function usePolling<Answer>(
  what: string,
  parameters: Parameters = {},
  options: PollOptions<Answer> = {},
): Polled<Answer> {
  const [polled, setPolled] = useState<Polled<Answer>>({});
  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    const follow = async (): Promise<void> => {
      while (!signal.aborted) {
        const startMs = performance.now();
        try {
          const data = await fetchJson<Answer>(what, parameters, { signal });
          setPolled({ data });
          if (options.isFinal?.(data)) return;
        } catch (caught) {
          if (signal.aborted) return;
          const error = caught as RequestError;
          const isTransient = error.status === 0 || error.status >= 500;
          setPolled(({ data }) => ({ data: isTransient ? data : undefined, error }));
        }
        const backoffMs = Math.min(BACKOFF_FACTOR * (performance.now() - startMs), MAX_BACKOFF_MS);
        await sleepUntilVisible(Math.max(options.intervalMs ?? INTERVAL_MS, backoffMs));
      }
    };
    void follow();
    return (): void => controller.abort();
  }, [withParameters(what, parameters)]);
  return polled;
}
