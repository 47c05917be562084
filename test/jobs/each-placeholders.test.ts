// The rewritten commands of `each` are run by the real bash, with values that would show if they were split, expanded
// or run.

import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { rewritePlaceholders } from '../../src/jobs/each/placeholders.ts';
import { formsIn, inForm, variableOfForm } from '../../src/workers/each/forms.ts';
import { temporaryFolder } from '../support/folders.ts';

const AWKWARD = `-a  b * '"; touch x; $(touch y) \`touch z\` \\n\n$HOME {name} é`;

function formsOf(command: string) {
  return formsIn(rewritePlaceholders(command).command, 'line');
}

function run(command: string, line: string) {
  const cwd = temporaryFolder({ file: '' });
  const env = { PATH: process.env.PATH, v: 'V', MAPLEJUICE_EACH_LINE: line };
  for (const form of formsOf(command)) env[variableOfForm('line', form)] = inForm(line, form)?.toString();
  const { stdout, stderr } = spawnSync('bash', ['--norc', '-c', rewritePlaceholders(command).command], {
    cwd,
    env,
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
  `awk -F '"' -v a=b 'BEGIN { x = "\\""; printf "%s", "[{line}]" }'`,
  `x={line} awk 'BEGIN { printf "[%s]", ENVIRON["x"] }' n={line}`,
  `timeout 60 python3 -I -c "x = '\\"'; print(f'[{line}]', end='')"`,
  `python3 -c 'import sys; print(f"[{sys.argv[1]}]", end="")' {line}`,
  `python3 - <<END\nprint('''[{line}]''', end='')\nEND`,
  `${process.execPath} -e 'process.stdout.write("[{line}]")'`,
  `printf x | sed 's/y/z/g; s/x/[{line}]/'`,
  `printf x | sed -E -e '/y/d' -e 's|x|[{line}]|'`,
  `printf x | sh -c "sed 's#x#[{line}]#'"`,
  `echo x | sed -n '1i [{line}]' | head -c -1`,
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
  expect(run(command, '1')).toEqual({ stdout: '1\n', stderr: '' });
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

test.each([
  `awk '{ system("cat {line}") }'`,
  `awk '{ print | "tee {line}" }'`,
  `awk '$1 == {line}'`,
  `python3 -c "import os; os.system('cat {line}')"`,
  `python3 -c "print(r'{line}')"`,
  `perl -e "print '{line}'"`,
  `sed -n {line}p`,
  `sed 's/^/cat {line}/e'`,
  `sed '1e cat {line}'`,
  `sed 's|{line}||'`,
  `ssh host cat {line}`,
  `ssh host sh -c 'cat {line}'`,
  `echo cat {line} | sh`,
  `bash <<< "cat {line}"`,
  `sh -e <<END\ncat {line}\nEND`,
])('only a plain value may stand in %s', (command) => {
  expect(formsOf(command)).toEqual(['plain']);
});

test.each([
  [`jq -c --arg a b '{file: "{line}"}'`, ['unicode']],
  [`sqlite3 db "insert into t values ('{line}')"`, ['sql']],
  [`sed '/{line}/d'`, ['slashes']],
  [`sed -i s/a/b/ {line}.txt`, []],
  [`awk -f script.awk x{line}`, []],
  [`jq --arg a x{line} .`, []],
  [`python3 script.py -c x{line}`, []],
  [`echo x{line} | python3 script.py`, []],
  [`echo x{line} || sh`, []],
  [`echo {line} | sh`, []],
  [`grep sed x{line}`, []],
])('%s takes the forms %j', (command, forms) => {
  expect(formsOf(command)).toEqual(forms);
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
