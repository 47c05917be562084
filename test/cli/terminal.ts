// A command on a real terminal, which `script` provides.

import { stripVTControlCharacters } from 'node:util';
import { shellWord } from '../../src/base/index.ts';
import type { TestCluster } from '../support/cluster.ts';
import { MAPLEJUICE } from '../support/command.ts';
import { waitFor } from '../support/waiting.ts';

export const CTRL_C = '\x03';
export const CTRL_D = '\x04';
export const UP = '\x1b[A';
export const PROMPT = /maplejuice [\d.:]+> /;

export function shellCommand(args: string[]): string {
  return [...MAPLEJUICE, ...args].map(shellWord).join(' ');
}

/** `command` is the words after `maplejuice`, or a whole line for bash. */
export function onTerminal(cluster: TestCluster, command: string[] | string) {
  const line = typeof command === 'string' ? command : `exec ${shellCommand(command)}`;
  const { child, stdoutSoFar, outcome } = cluster.spawn(
    ['script', '-qefc', `stty cols 200 rows 50; ${line}`, '/dev/null'],
    { input: null, env: { SHELL: '/bin/bash', TERM: 'xterm', MAPLEJUICE_NODE: cluster.running[0]?.address } },
  );
  const screen = () => stripVTControlCharacters(stdoutSoFar()).replaceAll('\r', '');
  let seenLength = 0;
  return {
    outcome,
    screen,
    type: (keys: string) => void child.stdin.write(keys),
    /** Waits for each in turn, after all that earlier calls have seen. */
    async see(...expected: (string | RegExp)[]) {
      for (const pattern of expected) {
        seenLength += await waitFor(() => {
          const rest = screen().slice(seenLength);
          const text = typeof pattern === 'string' ? pattern : pattern.exec(rest)?.[0];
          if (text === undefined || !rest.includes(text)) throw new Error(`No ${pattern} in: ${rest}`);
          return rest.indexOf(text) + text.length;
        });
      }
    },
  };
}
