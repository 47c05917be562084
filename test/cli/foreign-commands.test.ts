import { expect, test } from 'vitest';
import { refuseForeignCommand } from '../../src/cli/foreign-commands.ts';
import { maplejuice } from '../support/command.ts';

test.each([
  ['rm a', 'maplejuice delete NAME'],
  ['rm -rf a', /^[^\n]*maplejuice deletedir PREFIX$/],
  ['rm -- -r', 'maplejuice delete NAME'],
  ['delete --recursive a', /^delete has no -r.*deletedir/],
  ['put -r a b', 'putdir'],
  ['rmdir a', 'deletedir'],
  ['help mv', 'maplejuice rename OLD NEW'],
  ['tail -n 3 a', 'maplejuice cat NAME | tail'],
  ['mkdir -p a', 'as soon as it holds a file'],
  ['undelete a', 'restore NAME'],
  ['-copyFromLocal a b', 'put LOCAL NAME'],
])('%s gets advice', (line, advice) => {
  expect(() => refuseForeignCommand(line.split(' '), false)).toThrow(advice);
});

test.each(['delete rm', 'delete -- -r', 'grep -r x', '-h', 'constructor', 'help'])(
  '%s is left to the parser',
  (line) => {
    expect(() => refuseForeignCommand(line.split(' '), false)).not.toThrow();
  },
);

test('the advice is a usage error in a shell, as JSON, and at a console', async () => {
  const env = { MAPLEJUICE_SECRET: 'secret' };
  const [shell, json, typed] = await Promise.all([
    maplejuice(['head', 'a']),
    maplejuice(['mv', 'a', 'b', '--json']),
    maplejuice(['console'], { env, input: 'mv a b\nhead a\n' }),
  ]);
  expect([shell.status, json.status, typed.status]).toEqual([2, 2, 2]);
  expect(shell.stderr).toContain('cat NAME | head');
  expect(JSON.parse(json.stderr).error).toContain('rename OLD NEW');
  expect(typed.stderr).toMatch(/use: rename OLD NEW\n.*from a shell: maplejuice cat NAME \| head\n$/);
});
