// A standalone Spark master and one worker for a whole test file, which listen on loopback alone.

import { mkdtempSync, readFileSync, readdirSync, readlinkSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect } from 'vitest';
import { freePorts } from '../support/cluster.ts';
import { start, type Running } from '../support/command.ts';
import { writeFiles } from '../support/folders.ts';
import { waitFor } from '../support/waiting.ts';
import { INTEROP_ENV, requireCommand } from '../support/interop-programs.ts';

/** The jobs are short, so a quick start matters more than the best machine code. */
export const QUICK_JVM =
  '-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote';

export function findSparkHome(): string {
  requireCommand(['java', '-version'], 'openjdk');
  return requireCommand(
    [
      'python3',
      '-c',
      'import importlib.util as u; print(u.find_spec("pyspark").submodule_search_locations[0])',
    ],
    'pyspark',
  );
}

/** The addresses that a process listens on, as /proc spells them. */
function listeningAddresses(pid: number): string[] {
  const links = readdirSync(`/proc/${pid}/fd`).map((name) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${name}`);
    } catch {
      return 'closed since';
    }
  });
  return ['tcp', 'tcp6']
    .flatMap((table) => readFileSync(`/proc/net/${table}`, 'utf8').trim().split('\n'))
    .map((row) => row.trim().split(/\s+/))
    .filter((row) => row[3] === '0A' && links.includes(`socket:[${row[9]}]`))
    .map((row) => row[1].split(':')[0]);
}

export function sparkCluster() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'mj-spark-')));
  const daemons: Running[] = [];
  const spark = { folder, master: '', env: {} as Record<string, string | undefined> };

  function startDaemon(name: string, args: string[]): Running {
    const words = [
      `${spark.env.SPARK_HOME}/bin/spark-class`,
      `org.apache.spark.deploy.${name}`,
      '--host',
      '127.0.0.1',
    ];
    daemons.push(start([...words, '--webui-port', '0', ...args], { env: spark.env, cwd: folder }));
    return daemons.at(-1)!;
  }

  beforeAll(async () => {
    writeFiles(folder, {
      'conf/spark-defaults.conf': [
        'spark.master.rest.enabled false',
        'spark.ui.enabled false',
        'spark.cores.max 2',
        'spark.driver.host 127.0.0.1',
        'spark.driver.bindAddress 127.0.0.1',
        `spark.local.dir ${folder}/local`,
      ].join('\n'),
    });
    spark.env = {
      ...INTEROP_ENV,
      SPARK_HOME: findSparkHome(),
      SPARK_CONF_DIR: join(folder, 'conf'),
      // Without it, the daemons' web pages would listen on every interface.
      SPARK_LOCAL_IP: '127.0.0.1',
      SPARK_LOCAL_HOSTNAME: '127.0.0.1',
      JAVA_TOOL_OPTIONS: `${QUICK_JVM} -Djava.io.tmpdir=${folder}`,
      MAPLEJUICE_NODE: undefined,
    };
    const port = await freePorts();
    spark.master = `spark://127.0.0.1:${port}`;
    const master = startDaemon('master.Master', ['--port', String(port)]);
    await waitFor(() => master.stderrSoFar().includes('New state: ALIVE'), 100_000);
    const worker = startDaemon('worker.Worker', [
      '--cores',
      '4',
      '--memory',
      '4g',
      '--work-dir',
      join(folder, 'work'),
      spark.master,
    ]);
    await waitFor(() => worker.stderrSoFar().includes('Successfully registered'), 100_000);
    for (const { child } of daemons)
      expect(listeningAddresses(child.pid!).map((address) => address.slice(-8))).toEqual([
        '0100007F',
        '0100007F',
      ]);
  }, 200_000);

  afterAll(async () => {
    for (const { child, outcome } of daemons.reverse()) {
      child.kill();
      await outcome;
    }
    rmSync(folder, { recursive: true, force: true });
  });
  return spark;
}
