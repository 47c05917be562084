// The node log, vm.log, which has one line for each event and is rotated. If the disk fails, lines are lost but the
// node goes on.

import { join } from 'node:path';
import type { Writable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { pino } from 'pino';
import { createStream } from 'rotating-file-stream';
import { MIB, causeOf, logThrough, printable, type Log } from '../base/index.ts';
import { LOG_FILE, ROTATED_FILE_COUNT, ROTATION_SIZE } from './log-files.ts';

const MAX_MESSAGE_CHARACTERS = 8192;
const MAX_UNWRITTEN_BYTES = 4 * MIB;

export interface LogOptions {
  folder: string;
  /** The secret is masked wherever a message holds it. */
  secret: string;
  /** Gets each line too, without its line end. */
  echo?: (line: string) => void;
  /** It is called when the file stops taking lines, and not again until a line has been written. */
  onTrouble: (message: string) => void;
}

export interface NodeLog extends Log {
  path: string;
  /** Resolves when all lines are written. */
  close(): Promise<void>;
}

interface LogEvent {
  time: number;
  level: string;
  msg: string;
}

function formatLine({ time, level, msg }: LogEvent): string {
  const text = msg.length > MAX_MESSAGE_CHARACTERS ? `${msg.slice(0, MAX_MESSAGE_CHARACTERS)}...` : msg;
  const oneLine = printable(text).replace(/[\n\u2028\u2029]/g, '\\n');
  return `${new Date(time).toISOString()} ${level.toUpperCase()} ${oneLine}\n`;
}

/** A stream that has failed takes nothing more, so the next line opens another. */
class LogFile {
  readonly #options: LogOptions;
  #stream: Writable | undefined;
  #hasGap = false;
  #isFailureReported = false;
  #isClosed = false;

  constructor(options: LogOptions) {
    this.#options = options;
  }

  write(line: string): void {
    if (this.#isClosed) return;
    this.#options.echo?.(line.slice(0, -1));
    this.#stream ??= this.#open();
    if (this.#stream.writableLength > MAX_UNWRITTEN_BYTES) return this.#lose('the disk is too slow');
    // The last write before a gap may have ended in the middle of its line.
    const notice = this.#hasGap
      ? `\n${formatLine({ time: Date.now(), level: 'warn', msg: 'Some lines before this one were lost.' })}`
      : '';
    this.#hasGap = false;
    this.#stream.write(notice + line, (error) => {
      if (notice && !error) this.#isFailureReported = false;
    });
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    if (this.#stream) await finished(this.#stream.end()).catch(() => undefined);
  }

  #open(): Writable {
    const options = { path: this.#options.folder, size: ROTATION_SIZE, rotate: ROTATED_FILE_COUNT } as const;
    const stream: Writable = createStream(LOG_FILE, { ...options, mode: 0o600 });
    return stream.on('error', (error) => {
      this.#stream = undefined;
      this.#lose(causeOf(error));
    });
  }

  #lose(cause: string): void {
    const { folder, onTrouble } = this.#options;
    if (!this.#isFailureReported)
      onTrouble(`Cannot write ${join(folder, LOG_FILE)}: ${cause}. Log lines are lost until that is mended.`);
    this.#hasGap = this.#isFailureReported = true;
  }
}

/** The file is opened at the first line. */
export function openLog(options: LogOptions): NodeLog {
  const file = new LogFile(options);
  const logger = pino(
    {
      base: null,
      formatters: { level: (level) => ({ level }) },
      hooks: { streamWrite: (json) => formatLine(JSON.parse(json) as LogEvent) },
    },
    file,
  );
  return {
    ...logThrough((level, message) => logger[level](message.replaceAll(options.secret, '[secret]'))),
    path: join(options.folder, LOG_FILE),
    close: () => file.close(),
  };
}
