// Ctrl-C, and the other signals that ask a command to stop.

const SIGNALS: NodeJS.Signals[] = ['SIGINT', 'SIGTERM', 'SIGHUP'];

export class Interruption extends Error {
  /** A command clears this if its work goes on without it, so that `Cancelled.` is not printed. */
  cancelsWork = true;
  /** Printable lines to follow `Cancelled.` */
  advice: string[] = [];
  readonly #signal: NodeJS.Signals;

  constructor(signal: NodeJS.Signals) {
    super(`Cancelled by ${signal}.`);
    this.#signal = signal;
  }

  get isCtrlC(): boolean {
    return this.#signal === 'SIGINT';
  }

  /** Dies of the signal, which is how a shell learns to stop the script that ran the command. */
  endProcess(): void {
    if (this.cancelsWork) process.stderr.write(`${['Cancelled.', ...this.advice].join('\n')}\n`);
    process.removeAllListeners(this.#signal);
    process.kill(process.pid, this.#signal);
  }
}

/** The signal aborts with an Interruption, which the command throws once it has cleaned up. */
export function interruptionSignal(signals = SIGNALS): AbortSignal {
  const controller = new AbortController();
  for (const signal of signals) process.on(signal, () => controller.abort(new Interruption(signal)));
  return controller.signal;
}

/** Aborts when a server should stop: on `signal`, when its terminal closes, or when the `dev` that started it has gone. */
export function serverStopper(signal: AbortSignal, isSupervised: boolean): AbortController {
  const controller = new AbortController();
  const stop = (): void => controller.abort(signal.reason);
  if (signal.aborted) stop();
  signal.addEventListener('abort', stop);
  // Node resets the SIGHUP that nohup ignores, so a server whose output goes to a file must ignore it itself.
  process.on('SIGHUP', () => process.stderr.isTTY && stop());
  if (isSupervised) process.stdin.on('error', stop).on('end', stop).resume();
  return controller;
}
