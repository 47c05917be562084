// The entry of `completion` in the command table.

import { Argument, Option } from 'commander';
import { addExamples, type CommandEntry } from '../command-entry.ts';

export const COMPLETION_COMMAND: CommandEntry = {
  name: 'completion',
  define: (command) => {
    command
      .description("print the script that makes a shell's Tab complete commands, options and SDFS names")
      .addArgument(new Argument('<SHELL>', 'which shell').choices(['bash', 'zsh']))
      // The script passes the command line up to the cursor.
      .addOption(new Option('--line <TEXT>').hideHelp());
    addExamples(command, [
      'completion bash > /etc/bash_completion.d/maplejuice',
      'completion zsh > /usr/local/share/zsh/site-functions/_maplejuice',
    ]);
  },
  load: async () => (await import('./command.ts')).completion,
};
