// The interface through which every part writes to the node log.

/** Each message is a sentence that people will grep for. */
export interface Log {
  info(message: string): void;
  warn(message: string): void;
  error(message: string): void;
}

export function logThrough(write: (level: keyof Log, message: string) => void): Log {
  return {
    info: (message) => write('info', message),
    warn: (message) => write('warn', message),
    error: (message) => write('error', message),
  };
}

/** Passes on one message in each interval and counts the rest. It is for events whose rate an outsider controls. */
export function rateLimited(write: (message: string) => void, intervalMs: number): (message: string) => void {
  let nextMs = 0;
  let skipped = 0;
  return (message: string): void => {
    if (performance.now() < nextMs) {
      skipped++;
      return;
    }
    write(skipped === 0 ? message : `${message} (${skipped} more like it were not logged.)`);
    nextMs = performance.now() + intervalMs;
    skipped = 0;
  };
}
