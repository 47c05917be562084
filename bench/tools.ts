// Finds the peers' programs on PATH, and says how to install those that are missing.

import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { delimiter, dirname, join, resolve } from 'node:path';

interface Tool {
  install: string;
  /** The arguments that print its version, and where in that text the version is. */
  versionArguments: string[];
  versionPattern: RegExp;
}

const TOOLS = {
  duckdb: {
    install: 'conda install -c conda-forge duckdb-cli',
    versionArguments: ['--version'],
    versionPattern: /\d+\.\d+\.\d+/,
  },
  'spark-submit': {
    install: 'conda install -c conda-forge pyspark openjdk=17',
    versionArguments: ['--version'],
    versionPattern: /\d+\.\d+\.\d+/,
  },
  serf: { install: 'apt install serf', versionArguments: ['version'], versionPattern: /\d+\.\d+\.\d+/ },
  weed: {
    install: 'conda install -c conda-forge seaweedfs',
    versionArguments: ['version'],
    versionPattern: /\d+\.\d+/,
  },
  'redis-server': {
    install: 'apt install redis-server',
    versionArguments: ['--version'],
    versionPattern: /\d+\.\d+\.\d+/,
  },
  'xapian-compact': {
    install: 'apt install xapian-tools python3-xapian',
    versionArguments: ['--version'],
    versionPattern: /\d+\.\d+\.\d+/,
  },
  curl: { install: 'apt install curl', versionArguments: ['--version'], versionPattern: /\d+\.\d+\.\d+/ },
  sort: { install: 'apt install coreutils', versionArguments: ['--version'], versionPattern: /.+/ },
  awk: { install: 'apt install mawk', versionArguments: ['-W', 'version'], versionPattern: /.+/ },
} satisfies Record<string, Tool>;

export type ToolName = keyof typeof TOOLS;

/** The reason to skip a peer that needs these programs, if there is one. */
export function whyMissing(...names: ToolName[]): string | undefined {
  const missing = names.find((name) => findOnPath(name) === undefined);
  return missing && `${missing} is not on PATH. Install it with: ${TOOLS[missing].install}`;
}

/** Keeps Spark on loopback, and points it at the Python that it was installed with, if that lies beside it. */
export function sparkEnvironment(): Record<string, string> {
  const launcher = findOnPath('spark-submit');
  const sibling = launcher && join(dirname(launcher), 'python3');
  return {
    SPARK_LOCAL_IP: '127.0.0.1',
    PYSPARK_PYTHON: process.env.PYSPARK_PYTHON ?? (sibling && existsSync(sibling) ? sibling : 'python3'),
  };
}

export function toolVersion(name: ToolName): string {
  const tool = TOOLS[name];
  const { stdout, stderr } = spawnSync(name, tool.versionArguments, {
    encoding: 'utf8',
    env: { ...process.env, ...sparkEnvironment() },
  });
  return tool.versionPattern.exec(stdout + stderr)?.[0] ?? 'unknown';
}

function findOnPath(name: string): string | undefined {
  return (process.env.PATH ?? '')
    .split(delimiter)
    .map((dir) => resolve(dir, name))
    .find((path) => existsSync(path));
}
