// `maplejuice maple` and `maplejuice juice`: the two halves of a job, with a PREFIX between them.

import { UsageError, printable, type Fold } from '../../base/index.ts';
import {
  isBuiltinName,
  isLocalFile,
  isSdfsName,
  readOptions,
  withSdfsMark,
  withoutSdfsMark,
  type JobOptions,
  type StageSpec,
} from '../../jobs/index.ts';
import { checkFileName, parseLocation } from '../../storage/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { settingsOf } from '../run/request.ts';
import { printLine } from '../terminal.ts';
import { readJuiceSettings } from './juice-settings.ts';
import { launch, withWorkbench, type Workbench } from './launch.ts';

interface MapleFlags {
  combine?: string | false;
  force?: boolean;
  append?: boolean;
}

function note({ flags }: ClusterInvocation, sentence: string): void {
  if (!flags.quiet && !flags.json) printLine(printable(sentence));
}

function readCount(option: 'maples' | 'juices', text: string): number {
  const label = `NUM_${option.toUpperCase()}`;
  if (Number(text) === 0) throw new UsageError(`${label} must be at least 1.`);
  return readOptions({ [option]: text }, () => label)[option] ?? 1;
}

/** Returns EXE as `run` would need it written. */
async function findExe(invocation: ClusterInvocation, exe: string, { mirror }: Workbench): Promise<string> {
  if (exe.trim() === '') throw new UsageError('EXE is empty. Name a file, an application or a command.');
  if (isSdfsName(exe) || exe.startsWith('builtin:')) return exe;
  const take = (what: string, text: string): string => {
    note(invocation, `Using ${what} ${exe}.`);
    return text;
  };
  if (isLocalFile(exe)) return take('the local file', exe);
  if (await mirror.hasFile(exe)) return take('the SDFS file', withSdfsMark(exe));
  if (isBuiltinName(exe)) return take('the built-in application', `builtin:${exe}`);
  return take(['sum', 'min', 'max'].includes(exe) ? 'the built-in' : 'the command', exe);
}

export async function maple(invocation: ClusterInvocation): Promise<void> {
  const { operands, flags } = invocation;
  const [typedExe = '', count = '', prefix = '', ...sources] = operands;
  const { combine: typedCombine, force, append = false }: MapleFlags = flags;
  const combine = typedCombine === false ? undefined : typedCombine;
  if (force && append) throw new UsageError('--force replaces PREFIX and --append adds to it. Choose one.');
  const maples = readCount('maples', count);
  const places = {
    inputs: sources.map(withoutSdfsMark).map(withSdfsMark),
    output: withSdfsMark(withoutSdfsMark(prefix)),
  };
  const settings = { ...settingsOf(flags), ...places };
  await withWorkbench(invocation, async (workbench) => {
    const exe = await findExe(invocation, typedExe, workbench);
    await launch(
      invocation,
      {
        request: { ...settings, programs: { half: 'maple', exe, combine, maples } },
        words: ['maple', ...operands],
        specOf: (stages, basics) => ({
          ...basics,
          stages,
          output: { kind: 'prefix', name: withoutSdfsMark(prefix), force: force ?? false, append },
        }),
      },
      workbench,
    );
  });
}

export async function juice(invocation: ClusterInvocation): Promise<void> {
  const { operands, flags } = invocation;
  const [typedExe = '', count = '', typedPrefix = '', dest = '', ...words] = operands;
  const juices = readCount('juices', count);
  const settings = settingsOf(flags);
  const { deleteInput, partitioner } = readJuiceSettings(dest, words, settings.options.partitioner);
  // The message repeats the name as it was typed, with or without its prefix.
  checkFileName({ ...parseLocation(dest, 'sdfs'), text: dest });
  const options: JobOptions = { ...settings.options, ...(partitioner && { partitioner }) };
  const [prefix, output] = [withoutSdfsMark(typedPrefix), withoutSdfsMark(dest)];
  await withWorkbench(invocation, async (workbench) => {
    let suitedFolds: Fold[] = [];
    const programs = { half: 'juice', exe: await findExe(invocation, typedExe, workbench), juices } as const;
    await launch(
      invocation,
      {
        request: { ...settings, options, programs, inputs: [], output: withSdfsMark(output) },
        words: ['juice', ...operands],
        prefix,
        specOf: (stages, basics) => {
          const stage = stages[0] as StageSpec;
          suitedFolds = [stage.combine, stage.juice].flatMap((program) =>
            program?.kind === 'fold' ? [program.fold] : [],
          );
          if (!stage.juice) note(invocation, 'It has no juice, so the lines pass through, sorted by key.');
          return {
            ...basics,
            stages,
            inputs: { kind: 'prefix', name: prefix, deleteInput },
            output: { kind: 'file', name: output, force: settings.force ?? false },
          };
        },
        warningOf: ({ combinedBy }) =>
          combinedBy === undefined || suitedFolds.includes(combinedBy)
            ? undefined
            : `maple had combined values of ${prefix} with ${combinedBy}. If this juice needs every line, run maple again with --force and no --combine.`,
      },
      workbench,
    );
  });
}
