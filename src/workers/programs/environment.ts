// The variables that a program sees.

import type { TaskSettings } from '../task.ts';

export interface InputNames {
  file?: string;
  header?: string;
}

/** A variable that names the input is left out where there is none. */
export function fillVariables(
  templates: Record<string, string>,
  taskNumber: number,
  file: string | undefined,
): Record<string, string> {
  const values: Record<string, string | undefined> = {
    '{input}': file?.replace(/^\//, 'file:/').replace(/^sdfs:\/?/, 'sdfs:/'),
    '{task}': String(taskNumber),
    '{task6}': String(taskNumber).padStart(6, '0'),
  };
  return Object.fromEntries(
    Object.entries(templates)
      .filter(([, template]) => file !== undefined || !template.includes('{input}'))
      .map(([name, template]) => [name, template.replace(/\{\w+\}/g, (mark) => values[mark] ?? mark)]),
  );
}

export function programEnvironment(
  settings: Pick<TaskSettings, 'env'>,
  workingFolder: string,
  { file, header }: InputNames,
): NodeJS.ProcessEnv {
  const variables = {
    ...process.env,
    MAPLEJUICE_SECRET: undefined,
    ...settings.env,
    PWD: workingFolder,
    // These are set even to undefined, so that a job inside a job does not see the outer one's.
    MAPLEJUICE_INPUT: file,
    MAPLEJUICE_HEADER: header,
  };
  return Object.fromEntries(Object.entries(variables).filter(([, value]) => value !== undefined));
}
