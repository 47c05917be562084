// The variables that a program sees.

import type { TaskSettings } from '../task.ts';

export interface InputNames {
  file?: string;
  header?: string;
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
