// How a user who does not know the commands is led to them.

import { expect, test } from 'vitest';
import { maplejuice } from '../support/command.ts';

test.each([
  ['wordcount books', 'A job starts with run, as in: maplejuice run wordcount'],
  ['graph dev', 'The commands of graph are: serve, import, export.'],
  ['search maple', 'The commands of search are: index, serve, dev, query.'],
  ['graph serve', 'Add --help to see the options and an example.'],
])('%s is refused with the way out', async (line, hint) => {
  expect(await maplejuice(line.split(' '))).toMatchObject({
    status: 2,
    stderr: expect.stringContaining(hint),
  });
});

test.each(['run', 'search', 'search index', 'graph export'])(
  'help %s is about that command',
  async (name) => {
    const { status, stdout } = await maplejuice(['help', ...name.split(' ')]);
    expect({ status, stdout }).toEqual({
      status: 0,
      stdout: expect.stringContaining(`Usage: maplejuice ${name} `),
    });
  },
);
