// The console on a terminal. While a command runs, the terminal is the command's, and so is Ctrl-C.

import { on } from 'node:events';
import { clearScreenDown, moveCursor } from 'node:readline';
import { createInterface, type Interface } from 'node:readline/promises';
import { buildProgram } from '../program.ts';
import { colour, isTerminal, printLine } from '../terminal.ts';
import { complete, type Completion } from './completion.ts';
import { HISTORY_SIZE, loadHistory, remember } from './history.ts';
import { runLine, type ConsoleOptions } from './runner.ts';

export class Prompt {
  /** Set while the user may type. */
  #editor: Interface | undefined;
  #isWarned = false;

  /** Prints above the line that is being typed, if there is one. */
  print(text: string): void {
    const editor = this.#editor;
    if (editor === undefined) return printLine(text);
    const { rows, cols } = editor.getCursorPos();
    moveCursor(process.stderr, -cols, -rows);
    clearScreenDown(process.stderr);
    // To redraw, readline first climbs as many rows as the cursor was below the prompt.
    printLine(text + '\n'.repeat(rows));
    editor.prompt(true);
  }

  /** Resolves when the user or the signal ends the console. `ending` says what that does: "stop this node". */
  async run(options: ConsoleOptions, ending: string): Promise<void> {
    const editor = await this.#openEditor(options, ending);
    // The terminal signals this process together with the command.
    const onInterrupt = (): void => this.#editor?.close();
    process.on('SIGINT', onInterrupt);
    let isClosed = false;
    editor.once('close', () => {
      isClosed = true;
      if (this.#editor) printLine('');
      this.#editor = undefined;
    });
    // Pasted lines arrive together, and get no prompt between them.
    let waitingCount = 0;
    editor.on('line', () => waitingCount++);
    const lines = on(editor, 'line', { close: ['close'] }) as AsyncIterable<[string]>;
    try {
      this.#take(editor);
      for await (const [line] of lines) {
        if (options.signal.aborted) break;
        if (!isClosed) this.#release(editor);
        await remember(line);
        if ((await runLine(line, 'terminal', options)) === 'exit') break;
        if (--waitingCount === 0 && !isClosed) this.#take(editor);
      }
    } finally {
      editor.close();
      process.off('SIGINT', onInterrupt);
    }
  }

  async #openEditor({ address, signal }: ConsoleOptions, ending: string): Promise<Interface> {
    const program = buildProgram(true);
    const editor = createInterface({
      input: process.stdin,
      output: process.stderr,
      prompt: `${colour.bold(`maplejuice ${address}>`)} `,
      history: await loadHistory(),
      historySize: HISTORY_SIZE,
      completer: (line) => complete(program, line).catch((): Completion => [[], line]),
      signal,
    });
    return editor.on('SIGINT', () => {
      const isEmpty = editor.line === '';
      if (isEmpty && this.#isWarned) return editor.close();
      this.#isWarned = isEmpty;
      if (isEmpty) return this.print(`To ${ending}, type exit or press Ctrl-C again.`);
      editor.write(null, { ctrl: true, name: 'e' });
      editor.write(null, { ctrl: true, name: 'u' });
    });
  }

  #take(editor: Interface): void {
    this.#editor = editor;
    this.#isWarned = false;
    process.stdin.setRawMode(true);
    // The prompt clears its row. A row's worth of spaces wraps only if the output left text there.
    if (isTerminal) process.stderr.write(`${' '.repeat(process.stderr.columns)}\r`);
    editor.prompt(true);
  }

  #release(editor: Interface): void {
    this.#editor = undefined;
    editor.pause();
    process.stdin.setRawMode(false);
  }
}
