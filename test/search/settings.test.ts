// The settings of search processes, as users write them.

import { homedir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import {
  clientAddressOf,
  readSettingsFile,
  refuseWords,
  serverConfigOf,
  splitOperands,
} from '../../src/search/config.ts';
import { temporaryFolder } from '../support/folders.ts';

const SHARD = { GCARole: 'Index', GCAMaster: 'vm1:9000', GCAShardID: '0', GCAIndex: 'sdfs:books' };

const read = (content: string | Buffer) => readSettingsFile(join(temporaryFolder({ conf: content }), 'conf'));

test.each([
  'GCARole=Index\nGCAMaster=vm1:9000\nGCAShardID=0\nGCAIndex=sdfs:books\n',
  '\ufeff# shard\r\n\r\n gcarole = Index \r\nGCAMaster="vm1:9000"\rGCAShardId=0 # first\r\nexport GCAIndex=sdfs:books\nMACE_PORT=',
])('a file reads the same however it was saved (%#)', (content) => {
  expect(read(content)).toEqual(SHARD);
});

test("a path in a file starts from the file's folder", () => {
  const folder = temporaryFolder({ 'etc/conf': 'GCAIndex=../my index' });
  expect(readSettingsFile(join(folder, 'etc/conf'))).toEqual({ GCAIndex: join(folder, 'my index') });
});

test('a path in a file may start from the home folder', () => {
  expect(read('secret-file=~/key\nGCAIndex=~/index\ntmp=~')).toEqual({
    'secret-file': join(homedir(), 'key'),
    GCAIndex: join(homedir(), 'index'),
    tmp: homedir(),
  });
});

test.each([
  ['GCARole=master\nGCARoel=index', /"GCARoel" on line 2 .* is not known/],
  ['GCARole master', /no KEY=value on line 1/],
  ['GCAShards=1\nGCAShards=2', /second value on line 2/],
  [Buffer.from('\ufeffGCARole=master', 'utf16le'), /not UTF-8/],
])('a bad file is refused (%#)', (content, reason) => {
  expect(() => read(content)).toThrow(reason);
});

test('the command line takes keys among words', () => {
  expect(splitOperands(['a', '-GCARole', 'index', '-MACE_PORT=1', '--GCAShards', '2', '-b', 'node'])).toEqual(
    {
      settings: { GCARole: 'index', MACE_PORT: '1', GCAShards: '2' },
      words: ['a', '-b', 'node'],
    },
  );
  expect(() => splitOperands(['-GCARole'])).toThrow('-GCARole needs a value');
  expect(() => splitOperands(['--pgae'])).toThrow('"--pgae" is not known');
  expect(() => refuseWords(['-GCARoel', 'index'])).toThrow('"-GCARoel" is not known');
});

test('only the port that the secret guards is open to other machines, and not if the master is on loopback', () => {
  expect(serverConfigOf({ GCARole: 'master', GCAMaster: 'vm1:9000' })).toMatchObject({
    service: { host: '0.0.0.0', port: 9000 },
    http: { host: '127.0.0.1', port: 7480 },
  });
  expect(serverConfigOf(SHARD)).toMatchObject({
    role: 'index',
    service: { host: '0.0.0.0', port: 0 },
    advertise: undefined,
  });
  expect(serverConfigOf({ ...SHARD, GCAMaster: '127.0.0.1' })).toMatchObject({
    master: '127.0.0.1:7481',
    service: { host: '127.0.0.1' },
  });
});

test.each([
  [{ GCARole: undefined }, 'GCARole must be master, index or document'],
  [{ GCAMaster: undefined }, 'needs GCAMaster'],
  [{ GCAMaster: '9000' }, 'GCAMaster must be HOST:PORT'],
  [{ GCAShardID: '-1' }, 'GCAShardID must be a whole number'],
  [{ GCAIndex: undefined }, 'needs GCAIndex'],
  [{ MACE_PORT: '70000' }, 'MACE_PORT must be a whole number'],
  [{ advertise: 'vm2:80' }, 'is no host'],
])('a server refuses %j', (change, reason) => {
  expect(() => serverConfigOf({ ...SHARD, ...change })).toThrow(reason);
});

test('a client finds the master', () => {
  expect(clientAddressOf({}, undefined)).toBe('127.0.0.1:7480');
  expect(clientAddressOf({ GCA_Master_IP: 'vm2' }, 'http://vm1:80/')).toBe('vm1:80');
  expect(clientAddressOf({ GCA_Master_IP: '::1', GCA_Master_PORT: '81' }, undefined)).toBe('[::1]:81');
  expect(clientAddressOf({ GCAMaster: 'vm1:9000', HTTP_PORT: '82' }, undefined)).toBe('vm1:82');
});
