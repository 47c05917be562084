// The rewritten commands of `each` are run by the real bash, with values that would show if they were split, expanded
// or run.

import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { rewritePlaceholders } from '../../src/jobs/each/placeholders.ts';
import { temporaryFolder } from '../support/folders.ts';

const AWKWARD = `-a  b * '"; touch x; $(touch y) \`touch z\` \\n\n$HOME {name} é`;

function run(command: string, line: string, isNumber = false) {
  const cwd = temporaryFolder({ file: '' });
  const env = { PATH: process.env.PATH, v: 'V', MAPLEJUICE_EACH_LINE: line };
  const { stdout, stderr } = spawnSync('bash', ['--norc', '-c', rewritePlaceholders(command).command], {
    cwd,
    env: isNumber ? { ...env, MAPLEJUICE_EACH_LINE_NUMBER: line } : env,
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  expect(readdirSync(cwd)).toEqual(['file']);
  return { stdout, stderr };
}

/** Each prints the line between brackets. */
const CONTEXTS = [
  `printf [%s] {line}`,
  `printf %s "[{line}]"`,
  `printf %s '[{line}]'`,
  `printf %s $'\\x5b{line}\\x5d'`,
  `printf %s "$(printf [%s] {line})"`,
  `printf %s "$(printf %s "$(printf %s '[{line}]')")"`,
  `printf %s "\`printf [%s] {line}\`"`,
  `printf %s "\`printf %s \\"[{line}]\\"\`"`,
  `x=\`y=\\\`printf [%s] {line}\\\`; printf %s "$y"\`; printf %s "$x"`,
  `printf %s "$(case a in a) printf [%s] {line};; esac)"`,
  `printf %s "$( (printf [) ; printf %s {line})]"`,
  `printf [%s] \${unset:-{line}}`,
  `printf [%s] "\${unset:-{line}}"`,
  `x=a{line}; printf [%s] "\${x%{line}}{line}" | sed '1s/a//'`,
  `head -c -1 <<END\n[{line}]\nEND`,
  `head -c -1 <<-END\n\t$(printf [%s] {line})\n\tEND`,
  `: <<'END'\nit's\nEND\nprintf [%s] {line}`,
  `head -c -1 <<< [{line}]`,
  `cat <(printf [%s] {line})`,
  `# it's a comment\nprintf [%s] {line} # "`,
  `: $((1 << 2)) a#b; ((true); (printf [%s] {line}))`,
  `[[ {line} == {line} && -n {line} ]] && printf [%s] {line}`,
  `a=({line}); printf [%s] "\${a[@]}"`,
  `sh -c 'printf [%s] {line}'`,
  `env bash -ec "test $v = V; printf %s '[{line}]'"`,
  `sh -c 'printf [%s] "$1"' sh {line}`,
  `eval printf [%s] {line}`,
  `trap 'printf [%s] "{line}"' EXIT`,
];

test.each(CONTEXTS)('a value is one word and never code in %s', (command) => {
  expect(run(command, AWKWARD)).toEqual({ stdout: `[${AWKWARD}]`, stderr: '' });
});

test('any text comes through any context unchanged', async () => {
  const text = fc.string({ unit: fc.constantFrom(...` \t\n'"\\$\`(){}[]*?;&|<>#!~-aé`), minLength: 1 });
  await fc.assert(
    fc.property(fc.constantFrom(...CONTEXTS), text, (command, line) => {
      expect(run(command, line).stdout).toBe(`[${line}]`);
    }),
    { seed: 1, numRuns: 100 },
  );
});

test.each([
  'echo $(( {line} * 2 - 1 ))',
  'echo "$[ {line} ]"',
  '(( x = {line} )); echo $x',
  'let x={line}; echo $x',
  'declare -i x={line}; echo $x',
  '[[ -n a && {line} -eq 1 ]] && echo 1',
  'a=(0 1); echo ${a[{line}]}',
  'a[{line}]=x; echo ${!a[@]}',
  'x=01; echo ${x:{line}}',
  'cat <<END\n$(({line}))\nEND',
  `bash -c 'echo $(({line}))'`,
])('arithmetic takes a whole number and nothing else in %s', (command) => {
  expect(run(command, '1', true)).toEqual({ stdout: '1\n', stderr: '' });
  expect(run(command, 'a[$(touch x)]').stderr).toContain('the line is not a whole number');
});

test.each([
  'echo ${name} "${line}" $${x}',
  `awk '{print} {print $1}' '\${name}'`,
  'echo {a,b} {} \\{name} {NAME}',
  'echo `echo \\`date\\``',
  'echo a # {in}',
  'echo "unclosed $( ${ `',
])('%s is left alone', (command) => {
  expect(rewritePlaceholders(command)).toEqual({ command, placeholders: [] });
});

test('a shell that is given only the placeholder runs it', () => {
  expect(run('bash -c {line}', 'echo a; echo b').stdout).toBe('a\nb\n');
});

test('a placeholder in a quoted here-document and very deep nesting are refused', () => {
  expect(() => rewritePlaceholders("cat <<'END'\n{name}\nEND")).toThrow('Take the quotes off END');
  expect(() => rewritePlaceholders('$('.repeat(10_000))).toThrow('nested more than 100 deep');
});

test('any text is rewritten or refused, and nothing else', async () => {
  const pieces = [...` \n'"\\$\`(){}[]<>;#`, '{in}', '<<', 'E', 'sh -c ', 'case ', '$((', '${'];
  await fc.assert(
    fc.property(fc.array(fc.constantFrom(...pieces), { maxLength: 30, size: 'max' }), (parts) => {
      try {
        expect(rewritePlaceholders(parts.join('')).command).toBeTypeOf('string');
      } catch (error) {
        expect(error.message).toContain('here-document');
      }
    }),
    { seed: 1, numRuns: 5000 },
  );
});
