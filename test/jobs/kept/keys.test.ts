// What makes two jobs, and two maples, the same. Requests are compiled in this process, and no task runs.

import { appendFileSync, chmodSync, mkdirSync, rmSync, statSync, symlinkSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { describe, expect, test } from 'vitest';
import type { Module } from '../../../src/base/index.ts';
import { JobBundle } from '../../../src/jobs/bundle.ts';
import { changedPrograms, mayResume } from '../../../src/jobs/kept/changes.ts';
import { isRacy } from '../../../src/jobs/kept/file-version.ts';
import { keysOf } from '../../../src/jobs/kept/keys.ts';
import type { WorkKeys } from '../../../src/jobs/kept/work.ts';
import type { JobOptions } from '../../../src/jobs/options.ts';
import { ProgramFinder, resolveStages, type ProgramNames } from '../../../src/jobs/stages.ts';
import { parseLocation, parseLocations } from '../../../src/storage/location.ts';
import { describeModule } from '../../../src/workers/modules/describe.ts';
import type { ModuleDescription } from '../../../src/workers/task.ts';
import { temporaryFolder, writeFiles, type Files } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';

/** In each text, `@` stands for the test's folder, which is also the home folder. */
interface Job {
  programs?: ProgramNames;
  maple?: string;
  juice?: string;
  files?: string[];
  inputs?: string[];
  output?: string;
  options?: JobOptions;
  env?: Record<string, string>;
  user?: string;
  isOnCluster?: boolean;
}

class Project {
  readonly folder = temporaryFolder();

  constructor(files: Files = {}) {
    this.write(files);
  }

  write(files: Files): void {
    writeFiles(this.folder, this.#placed(files));
  }

  edit(name: string): void {
    appendFileSync(join(this.folder, name), '\n');
  }

  /** A shipped file is read, whatever its size, if it has only just been written. */
  async untilSettled(name: string): Promise<void> {
    await waitFor(() => !isRacy(statSync(join(this.folder, name)), Date.now()));
  }

  async keys(given: Job): Promise<WorkKeys> {
    const job = this.#placed(given);
    const { maple = 'cat', juice, inputs = ['/in'], output = '/out', options = {}, user = 'ann' } = job;
    const programs = job.programs ?? { maple, juice };
    const files = (job.files ?? []).map((path) => ({ location: parseLocation(path) }));
    const bundle = new JobBundle(join(temporaryFolder(), 'shipped'));
    for (const { location } of files) bundle.addFile(location.path);
    const modules = new Map<string, ModuleDescription>();
    const finder = new ProgramFinder(bundle, async (name) => {
      const load = process.getBuiltinModule('node:module').createRequire(pathToFileURL(`${bundle.folder}/`));
      modules.set(name, describeModule(load(`./${name}`) as Module, name));
      return Promise.resolve(modules.get(name) as ModuleDescription);
    });
    return (await keysOf({
      request: {
        words: [],
        programs,
        options,
        files,
        inputs: parseLocations(inputs),
        output: parseLocation(output),
      },
      stages: await resolveStages(programs, options, finder),
      bundle,
      modules,
      submission: { user, host: 'here' },
      inherited: job.isOnCluster ? undefined : { HOME: this.folder, PATH: '/usr/bin:/bin', ...job.env },
    })) as WorkKeys;
  }

  /** Returns the keys before and after the change, which may alter the job too. */
  async around(job: Job, change: string | Job | (() => void)): Promise<[WorkKeys, WorkKeys]> {
    const before = await this.keys(job);
    if (typeof change === 'string') this.edit(change);
    if (typeof change === 'function') change();
    return [before, await this.keys(typeof change === 'object' ? { ...job, ...change } : job)];
  }

  async keepsMaples(job: Job, change: string | Job | (() => void)): Promise<boolean> {
    const [before, after] = await this.around(job, change);
    return JSON.stringify(before.recipe) === JSON.stringify(after.recipe);
  }

  async isSameJob(job: Job, change: string | Job): Promise<boolean> {
    const [before, after] = await this.around(job, change);
    return mayResume(before, after);
  }

  async changed(job: Job, change: string | Job | (() => void)): Promise<string[]> {
    const names = changedPrograms(...(await this.around(job, change)));
    return names.map((name) => name.replace(this.folder, '@'));
  }

  #placed<Value>(value: Value): Value {
    return JSON.parse(JSON.stringify(value).replaceAll('@', this.folder)) as Value;
  }
}

const SCRIPT = '#!/bin/sh\ncat\n';

describe('the recipe', () => {
  test('covers the names, bytes and modes of shipped files, and empty folders', async () => {
    const project = new Project({ 'lib/deep/table': 'a' });
    const job = { files: ['@/lib'] };
    const table = join(project.folder, 'lib/deep/table');
    expect(await project.keepsMaples(job, () => project.write({ 'lib/deep/table': 'a' }))).toBe(true);
    expect(await project.keepsMaples(job, 'lib/deep/table')).toBe(false);
    expect(await project.keepsMaples(job, () => chmodSync(table, 0o700))).toBe(false);
    expect(await project.keepsMaples(job, () => mkdirSync(`${table}s`))).toBe(false);
    expect(await project.keepsMaples(job, () => rmSync(table))).toBe(false);
  });

  test('notices a write to a shipped file that is too large to be read', async () => {
    const project = new Project({ large: '' });
    truncateSync(join(project.folder, 'large'), 17 << 20);
    await project.untilSettled('large');
    expect(await project.keepsMaples({ files: ['@/large'] }, {})).toBe(true);
    expect(await project.keepsMaples({ files: ['@/large'] }, 'large')).toBe(false);
  });

  test.for([
    'grep -f @/d/words',
    'grep -f@/d/words',
    'grep --file=@/d/words',
    'grep -f ~/d/words',
    'grep -f "$HOME/d/words"',
    'grep -f ${HOME}/d/"wo"rds',
    'grep -f $DATA/words',
    'D=@/d; grep -f $D/words',
    'WORDS=@/d/words filter',
    'join - <(sort @/d/words)',
    'cat - <@/d/words',
    'echo "$(cat @/d/words)"',
    'cat @/d/w*',
    'cat @/d/$MAPLEJUICE_INPUT',
    'grep -r x @/d',
    'cd @/d && cat words',
    `sh -c 'cat $HOME/d/words'`,
    `awk '{ getline x < "@/d/words" }'`,
    `python3 -c 'print(open("@/d/words").read())'`,
    'echo >> @/d/words; wc -l @/d/words',
    'cp @/d/words .',
    'grep -f $GIVEN',
  ])('covers the file that is named by: %s', async (maple) => {
    const job = { maple, env: { DATA: '@/d' }, options: { env: { GIVEN: '@/d/words' } } };
    const project = new Project({ 'd/words': 'a' });
    expect(await project.keepsMaples(job, {})).toBe(true);
    expect(await project.keepsMaples(job, 'd/words')).toBe(false);
  });

  test.for(["cat '@/my words'", 'cat @/my\\ words', 'cat --table="@/my words"'])(
    'covers a name with a space in: %s',
    async (maple) => {
      expect(await new Project({ 'my words': 'a' }).keepsMaples({ maple }, 'my words')).toBe(false);
    },
  );
});

describe('the recipe, for a command that keeps a log', () => {
  test.for([
    'echo x >> @/d/log; cat',
    'echo x >"@/d/log"; cat',
    'cat 2>@/d/log',
    'cat &>> ~/d/log',
    'tee -a @/d/log',
    'touch @/d/log; mkdir -p @/d; cat',
    'sort -T @/d -o @/d/log',
    'cp result @/d/log',
    'L=@/d/log; echo >> $L',
    `sh -c 'echo x >> @/d/log'`,
    `awk '{ print >> "@/d/log" }'`,
    `python3 -c 'open("@/d/log", "a").write("x")'`,
    `python3 -c 'open("@/d/log", mode="a").write("x")'`,
    `node -e 'fs.createWriteStream("@/d/log").end("x")'`,
    'echo x >> $GIVEN',
    'record "$GIVEN"',
    'ls @/d 2> @/d/log',
    'cat /dev/stdin /proc/uptime',
    "tr / _ | grep /tmp/ | sed '/.*/d'",
  ])('leaves out the log of: %s', async (maple) => {
    const job = { maple, options: { env: { GIVEN: '@/d/log' } } };
    expect(await new Project({ 'd/log': '' }).keepsMaples(job, 'd/log')).toBe(true);
  });
});

describe('the recipe, for a command that looks for a flag file', () => {
  test.for([
    ['[ -e @/flag ] && exit 1; cat', true],
    ['cat; test -f "@/flag" || { echo no >&2; exit 3; }', true],
    ['if [ -e @/flag ] && [ "$(basename $MAPLEJUICE_INPUT)" = 4 ]; then exit 1; fi; cat', true],
    ['case $MAPLEJUICE_INPUT in *4) [[ -e @/flag ]] && exit 1;; esac; cat', true],
    ['while [ ! -e @/flag ]; do sleep 0.1; done; cat', true],
    ['[ -e @/flag ] && sleep 60; cat', true],
    ['[ -e @/flag ] && exit 0; cat', false],
    ['[ -e @/flag ] && exit 1; cat @/flag', false],
    ['[ -e @/flag ] && echo on; cat', false],
    ['[ -e @/flag ] || exit 1 | cat', false],
    ['([ -e @/flag ] && exit 1; echo off); cat', false],
    ['{ [ -e @/flag ] && exit 1; echo off; } | cat; cat', false],
    [`sh -c '[ -e @/flag ] && exit 1; echo off'; cat`, false],
    ['cat | while read x; do [ -e @/flag ] && exit 1; echo $x; done; true', false],
    ['while [ ! -e @/flag ]; do echo off; done', false],
  ] as const)('%s leaves it out: %s', async ([maple, isLeftOut]) => {
    const project = new Project();
    expect(await project.keepsMaples({ maple }, () => project.write({ flag: '' }))).toBe(isLeftOut);
  });
});

describe('the recipe, for files outside the bundle', () => {
  test('never returns to an earlier digest once a named file or a link to it has changed', async () => {
    const project = new Project({ 'a/words': 'a', 'b/words': 'b' });
    const link = join(project.folder, 'current');
    const point = (target: string): void => {
      rmSync(link, { force: true });
      symlinkSync(target, link);
    };
    point('a');
    const job = { maple: 'grep -f @/current/words' };
    expect(await project.keepsMaples(job, () => ['b', 'a'].forEach(point))).toBe(false);
    expect(await project.keepsMaples(job, () => project.write({ 'a/words': 'a' }))).toBe(false);
  });

  test('covers what a named script may import, and not its other neighbours', async () => {
    const project = new Project({
      'app/map.py': 'import helper\nfrom pack import (\n  inner,\n)\nopen("log", "a")',
      'app/helper.py': 'import second',
      'app/second.py': '',
      'app/pack/__init__.py': '',
      'app/pack/inner.py': '',
      'app/other.py': '',
      'app/log': '',
    });
    const job = { maple: 'python3 @/app/map.py' };
    for (const name of ['map.py', 'helper.py', 'second.py', 'pack/__init__.py', 'pack/inner.py'])
      expect(await project.keepsMaples(job, `app/${name}`), name).toBe(false);
    for (const name of ['other.py', 'log'])
      expect(await project.keepsMaples(job, `app/${name}`), name).toBe(true);
  });

  test('follows a folder that a script imports from, and none that it only has a word for', async () => {
    const project = new Project({
      'app/map.py': 'import sys\nLIB = join(HERE, "lib")\nsys.path.append(LIB)\nimport words\nprint(data)',
      'app/lib/words.py': '',
      'app/data/words.py': '',
    });
    const job = { maple: 'python3 @/app/map.py' };
    expect(await project.keepsMaples(job, 'app/lib/words.py')).toBe(false);
    expect(await project.keepsMaples(job, 'app/data/words.py')).toBe(true);
  });

  test('covers code that a shipped program loads from outside the bundle', async () => {
    const project = new Project({
      'job.mjs': `import 'file://@/lib/a.mjs'; export function maple() {}`,
      'lib/a.mjs': `import '../shared/b.mjs';`,
      'shared/b.mjs': '',
      'map.py': '#!/usr/bin/env python3\nimport words',
      'python/words.py': '',
      'map.sh': '#!/bin/sh\n. @/settings\necho >> @/log',
      settings: '',
      log: '',
    });
    expect(await project.keepsMaples({ programs: { app: '@/job.mjs' } }, 'shared/b.mjs')).toBe(false);
    const python = { maple: '@/map.py', env: { PYTHONPATH: '@/python' } };
    expect(await project.keepsMaples(python, 'python/words.py')).toBe(false);
    expect(await project.keepsMaples({ maple: '@/map.sh' }, 'settings')).toBe(false);
    expect(await project.keepsMaples({ maple: '@/map.sh' }, 'log')).toBe(true);
    const preloading = { maple: 'node', env: { NODE_OPTIONS: '--import @/lib/a.mjs' } };
    expect(await project.keepsMaples(preloading, 'shared/b.mjs')).toBe(false);
  });
});

describe('the recipe, for installed programs', () => {
  test('covers a program on the PATH and an interpreter, except on a cluster', async () => {
    const project = new Project({
      'bin/tool': SCRIPT,
      script: '#!/usr/bin/env tool\n',
      'run.sh': '#!/bin/sh\ntool',
    });
    chmodSync(join(project.folder, 'bin/tool'), 0o755);
    const env = { PATH: '@/bin:/usr/bin:/bin' };
    for (const maple of ['cat | tool', 'timeout 5 tool', '@/script', '@/run.sh'])
      expect(await project.keepsMaples({ maple, env }, 'bin/tool'), maple).toBe(false);
    expect(await project.keepsMaples({ maple: 'cat' }, { env })).toBe(true);
    expect(await project.keepsMaples({ maple: 'tool', env, isOnCluster: true }, 'bin/tool')).toBe(true);
  });
});

describe('the recipe, for settings and the juice', () => {
  test('covers the inherited variables that a program mentions, and the locale', async () => {
    const project = new Project({ 'map.py': '#!/bin/sh\nfor _ in $LIMIT', 'lib/a.py': 'environ["MODE"]' });
    const job = { maple: '@/map.py', files: ['@/lib'] };
    for (const name of ['LIMIT', 'MODE', 'LC_ALL', 'LANG', 'TZ', 'PYTHONPATH', 'NODE_OPTIONS'])
      expect(await project.keepsMaples(job, { env: { [name]: 'x' } }), name).toBe(false);
    for (const name of ['LIM', 'SSH_TTY', '_'])
      expect(await project.keepsMaples(job, { env: { [name]: 'x' } }), name).toBe(true);
    expect(await project.keepsMaples({ maple: 'grep $WORD' }, { env: { WORD: 'x' } })).toBe(false);
    expect(await project.keepsMaples({ ...job, options: { env: { TZ: 'UTC' } } }, { env: { TZ: 'x' } })).toBe(
      true,
    );
    expect(await project.keepsMaples({ programs: { app: 'wordcount' } }, { env: { TZ: 'x' } })).toBe(true);
  });

  test('covers the user, --env and the options that change bytes', async () => {
    const project = new Project();
    const changes: JobOptions[] = [{ env: { A: '1' } }, { header: true }, { separator: ',' }, { juices: 0 }];
    for (const options of changes) expect(await project.keepsMaples({}, { options })).toBe(false);
    expect(await project.keepsMaples({}, { user: 'bob' })).toBe(false);
    expect(await project.keepsMaples({}, { options: { threads: 3, juices: 2, header: false } })).toBe(true);
  });

  test('leaves out the juice, unless the maple may import or name it', async () => {
    const project = new Project({
      'map.py': '#!/usr/bin/env python3\n# The total is left to the juice.',
      'importing.py': '#!/usr/bin/env python3\nfrom total import add',
      'total.py': '#!/usr/bin/env python3\n# total.py',
    });
    const job = { maple: '@/map.py', juice: '@/total.py' };
    const started = { maple: 'python3 map.py', juice: 'python3 total.py', files: ['@/map.py', '@/total.py'] };
    expect(await project.keepsMaples(job, 'total.py')).toBe(true);
    expect(await project.keepsMaples(started, 'total.py')).toBe(true);
    for (const juice of ['sum', 'uniq -c']) expect(await project.keepsMaples(job, { juice })).toBe(true);
    for (const maple of ['@/importing.py', 'cat ./total.py', 'cat *.py', 'python3 -m total'])
      expect(await project.keepsMaples({ ...job, maple }, 'total.py'), maple).toBe(false);
  });
});

const FILES = {
  'a/map.sh': SCRIPT,
  'b/map.sh': SCRIPT,
  'a/juice.sh': SCRIPT,
  'b/juice.sh': SCRIPT,
  'a/in': '',
};
const JOB = { maple: '@/a/map.sh', juice: '@/a/juice.sh', inputs: ['@/a/in'], output: '@/a/out' };

describe('a job to resume', () => {
  test.for<string | Job>([
    'a/map.sh',
    'a/juice.sh',
    { maple: '@/b/../a/map.sh', inputs: ['@/a/./in'], output: '@/link/out' },
    { files: ['@/a'] },
    { options: { skipBad: 3, attempts: 1, threads: 2, taskTimeout: 5, incremental: true, resume: true } },
    { options: { partitioner: 'range', separator: '\t', newline: 'auto', split: true, exclude: [] } },
  ])('stays the same after %j', async (change) => {
    const project = new Project(FILES);
    symlinkSync('a', join(project.folder, 'link'));
    expect(await project.isSameJob(JOB, change)).toBe(true);
  });

  test.for<Job>([
    { maple: '@/b/map.sh' },
    { juice: '@/b/juice.sh' },
    { inputs: ['@/b'] },
    { output: '@/b/out' },
    { options: { env: { A: '1' } } },
    { options: { juices: 2 } },
    { user: 'bob' },
  ])('is another with %j', async (change) => {
    expect(await new Project(FILES).isSameJob(JOB, change)).toBe(false);
  });

  test('may have another inline juice, but not another inline maple or shipped file', async () => {
    const project = new Project(FILES);
    const job = { maple: 'sh map.sh', juice: 'unique', files: ['@/a/map.sh'] };
    expect(await project.isSameJob(job, { juice: 'uniq' })).toBe(true);
    expect(await project.isSameJob(job, { maple: 'bash map.sh' })).toBe(false);
    expect(await project.isSameJob(job, { files: ['@/b/map.sh'] })).toBe(false);
  });
});

describe('the changed programs', () => {
  test('lists what has changed by the names that the user typed', async () => {
    const project = new Project({ ...FILES, 'lib/x/helper': '', 'lib/old': '', words: '' });
    const job = { ...JOB, files: ['@/lib/'] };
    expect(await project.changed(job, { maple: '@/a/./map.sh' })).toEqual([]);
    expect(await project.changed(job, 'a/map.sh')).toEqual(['@/a/map.sh']);
    expect(await project.changed(job, 'lib/x/helper')).toEqual(['@/lib/x/helper']);
    expect(await project.changed(job, () => rmSync(join(project.folder, 'lib/old')))).toEqual(['@/lib/old']);
    expect(await project.changed(JOB, { files: ['@/words'] })).toEqual(['@/words']);
    expect(await project.changed({ juice: 'uniq' }, { juice: 'sort -u' })).toEqual(['--juice']);
    expect(await project.changed({ maple: 'grep -f @/words' }, 'words')).toEqual(['@/words']);
    expect(
      await project.changed({ maple: 'grep $WORD', env: { WORD: 'w' } }, { env: { WORD: 'x' } }),
    ).toEqual(['$WORD']);
  });

  test('lists a large folder as one name, and no value of a variable', async () => {
    const project = new Project(
      Object.fromEntries(Array.from({ length: 1100 }, (_, at) => [`many/${at}`, ''])),
    );
    const options = { env: { TOKEN: 'hunter2', KEY: '@/many/hunter2' } };
    project.write({ 'many/hunter2': '' });
    await project.untilSettled('many/hunter2');
    const [before, after] = await project.around({ maple: 'cat $KEY', files: ['@/many'], options }, 'many/7');
    expect(changedPrograms(before, after)).toEqual([join(project.folder, 'many')]);
    expect(JSON.stringify(after)).not.toContain('hunter2');
    expect(JSON.stringify(after).length).toBeLessThan(1000);
  });
});

describe('the digest of a juice', () => {
  test('follows its helpers and the files that it names, and not the maple', async () => {
    const project = new Project({ 'map.sh': SCRIPT, helper: '', words: '' });
    const job = { maple: '@/map.sh', juice: 'grep -f @/words', files: ['@/helper'] };
    for (const name of ['map.sh', 'helper', 'words']) {
      const [before, after] = await project.around(job, name);
      expect(before.juices[0] === after.juices[0], name).toBe(name === 'map.sh');
    }
  });

  const FIRST = `{ maple(line, emit) { emit(line, 1); }, juice: (key, values, emit) => emit(key, 'one') }`;
  const LAST = `function last(key, values, emit) { emit(key, 'EDIT'); }\n`;

  test.for<[string, string, boolean]>([
    [
      'a later method',
      `export const stages = [${FIRST}, { juice(key, values, emit) { emit('EDIT'); } }];`,
      true,
    ],
    ['a later arrow', `export const stages = [${FIRST}, { juice: (key: string) => 'EDIT' }];`, true],
    ['a declared function', `${LAST}export const stages = [${FIRST}, { juice: last }];`, true],
    ['a constant', `const A = 'EDIT';\nexport const stages = [${FIRST}, { juice: () => A }];`, false],
    [
      'a shared function',
      `${LAST}export const stages = [{ maple: last, juice: last }, { juice: last }];`,
      false,
    ],
    [
      'a called function',
      `${LAST}export const stages = [{ maple() {}, juice: () => last() }, { juice: last }];`,
      false,
    ],
    [
      'a borrowed method',
      `const b = { juice() { 'EDIT'; } };\nexport const stages = [{ maple() {}, juice: () => b.juice() }, b];`,
      false,
    ],
    [
      'a function that two stages are made from',
      `const make = () => ({ maple() {}, juice() { 'EDIT'; } });\nexport const stages = [make(), make()];`,
      false,
    ],
  ])('of a first stage, after an edit of %s', async ([, text, isKept]) => {
    const project = new Project({ 'job.mts': text });
    const edit = (): void => project.write({ 'job.mts': text.replace('EDIT', 'mended') });
    const [before, after] = await project.around({ programs: { app: '@/job.mts' } }, edit);
    expect(mayResume(before, after)).toBe(true);
    expect(before.juices[0] === after.juices[0]).toBe(isKept);
    expect(before.recipe.program === after.recipe.program).toBe(isKept);
    expect(after.juices[1]).not.toBe(before.juices[1]);
  });
});
