// SDFS through the real WebHDFS clients: fsspec, with pandas on top of it, Python's `hdfs`, and Hadoop's own.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { beforeAll, expect, test } from 'vitest';
import { sharedCluster } from '../cli/files/shared-cluster.ts';
import { maplejuice } from '../support/command.ts';
import { writeFiles } from '../support/folders.ts';
import { INTEROP_ENV, requireCommand } from '../support/interop-programs.ts';
import { QUICK_JVM, findSparkHome } from './spark-cluster.ts';

const cluster = sharedCluster(3);

beforeAll(async () => {
  const names = Array.from({ length: 2500 }, (_, at) => [`many/${1000 + at}`, '']);
  writeFiles(cluster.folder, Object.fromEntries(names));
  await cluster.ok(['putdir', 'many', 'many']);
  await cluster.ok(['put', '-', 'words'], { input: 'b a b\n' });
  await cluster.ok(['maple', 'wordcount', '1', 'keys', 'words']);
  await cluster.ok(['juice', 'wordcount', '1', 'keys', 'counts', '0']);
});

async function expectToPass(script: string, testCount: number): Promise<void> {
  const master = await cluster.settled();
  const { port } = cluster.nodes.find((node) => node !== master);
  const args = [String(port + 1), cluster.tokens.write, cluster.tokens.read];
  const env = { ...INTEROP_ENV, no_proxy: '*' };
  const { status, stderr } = await cluster.spawn(
    ['python3', join(import.meta.dirname, 'webhdfs', script), ...args],
    { env },
  ).outcome;
  expect(status, stderr).toBe(0);
  expect(stderr).toContain(`Ran ${testCount} tests`);
}

test('fsspec and pandas', async () => {
  requireCommand(['python3', '-c', 'import fsspec, pandas, requests'], 'fsspec, pandas and requests');
  await expectToPass('with_fsspec.py', 6);
  const { bytes } = await cluster.ok(['cat', 'tables/counts.csv.gz']);
  expect(String(gunzipSync(bytes))).toBe('word,count\na,1\nb,2\n');
});

test("Python's hdfs", async () => {
  requireCommand(['python3', '-c', 'import hdfs'], 'python-hdfs');
  await expectToPass('with_hdfs.py', 6);
  expect((await cluster.ok(['cat', 'up/local/sub/x y=é'])).stdout).toBe('c');
});

function hadoopSettings() {
  const [{ httpUrl }] = cluster.nodes;
  return {
    'fs.defaultFS': httpUrl.replace('http', 'webhdfs'),
    'dfs.webhdfs.oauth2.enabled': true,
    'dfs.webhdfs.oauth2.access.token.provider':
      'org.apache.hadoop.hdfs.web.oauth2.ConfCredentialBasedAccessTokenProvider',
    'dfs.webhdfs.oauth2.refresh.url': `${httpUrl}/webhdfs/token`,
    'dfs.webhdfs.oauth2.client.id': 'hadoop',
    'dfs.webhdfs.oauth2.credential': cluster.tokens.write,
  };
}

test("Hadoop's `fs` command", { timeout: 300_000 }, async () => {
  const java = [
    'java',
    ...QUICK_JVM.split(' '),
    '-cp',
    `conf:${findSparkHome()}/jars/*`,
    'org.apache.hadoop.fs.FsShell',
  ];
  const properties = Object.entries(hadoopSettings()).map(
    ([name, value]) => `<property><name>${name}</name><value>${value}</value></property>`,
  );
  writeFiles(cluster.folder, {
    'conf/core-site.xml': `<configuration>${properties.join('')}</configuration>`,
  });
  const fs = async (words: string): Promise<string> => {
    const env = { ...INTEROP_ENV, TZ: 'UTC', LC_ALL: 'C.UTF-8' };
    const { status, stdout, stderr } = await cluster.spawn([...java, ...words.split(' ')], {
      env,
    }).outcome;
    expect(status, `${words}: ${stderr}`).toBe(0);
    return stdout;
  };
  writeFiles(cluster.folder, { 'notes/sub/note': 'text\n' });
  await fs('-put notes /shell');
  await fs('-appendToFile notes/sub/note /shell/sub/note');
  await fs('-chmod -R 750 /shell');
  await fs('-touch -m -t 20200102:030405 /shell/sub/note');
  await fs('-setrep 2 /shell');
  expect(await fs('-ls -R /shell')).toMatch(
    /^drwxr-x--- .* \/shell\/sub\n-rwxr-x--- +2 .* 10 2020-01-02 03:04 \/shell\/sub\/note\n$/,
  );
  await fs('-get /shell shell-copy');
  expect(readFileSync(join(cluster.folder, 'shell-copy/sub/note'), 'utf8')).toBe('text\ntext\n');
  expect((await fs('-ls -R -C /many')).split('\n')).toHaveLength(2501);
  await expect(fs('-ls /shell/café')).rejects.toThrow('The URL must be ASCII');
  await fs('-rm -r /shell');
  expect((await cluster.run(['cat', 'shell/sub/note'])).status).toBe(1);
});

test(
  'a job on Spark reads and replaces files, and is refused a name that Hadoop cannot list',
  { timeout: 300_000 },
  async () => {
    const { 'fs.defaultFS': root, ...login } = hadoopSettings();
    const settings = [
      ...Object.entries(login).map(([name, value]) => `spark.hadoop.${name}=${value}`),
      ...[
        'spark.ui.enabled=false',
        'spark.driver.bindAddress=127.0.0.1',
        `spark.local.dir=${cluster.folder}`,
      ],
    ];
    const env = {
      ...INTEROP_ENV,
      SPARK_HOME: findSparkHome(),
      SPARK_LOCAL_IP: '127.0.0.1',
      JAVA_TOOL_OPTIONS: QUICK_JVM,
      MAPLEJUICE_NODE: undefined,
    };
    const spark = [
      '--engine',
      'spark',
      '--spark-master',
      'local[1]',
      ...settings.flatMap((each) => ['--spark-conf', each]),
    ];
    const count = (input: string) =>
      maplejuice(['run', 'wordcount', `${root}/${input}`, '-o', `${root}/text/out`, '--force', ...spark], {
        cwd: cluster.folder,
        env,
      });
    writeFiles(cluster.folder, {
      'tree/text/a b': 'a b\n',
      'tree/text/_c': 'a\n',
      'tree/text/out/_SUCCESS': '',
      'tree/text/out/old': 'z\n',
      'tree/odd/x:y': 'a\n',
    });
    for (const name of ['text', 'odd']) await cluster.ok(['putdir', `tree/${name}`, name]);
    const { status, stderr } = await count('text');
    expect(status, stderr).toBe(0);
    const names = (await cluster.json(['ls', 'text/out'])).map(({ name }) => name);
    expect(names).toEqual(['text/out/_SUCCESS', expect.stringContaining('part-00000')]);
    expect((await cluster.ok(['cat', names[1]])).stdout).toBe('a\t2\nb\t1\n');
    expect(await count('odd')).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('the name x:y has a colon'),
    });
  },
);
