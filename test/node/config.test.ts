import { homedir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { UsageError } from '../../src/base/index.ts';
import { readNodeConfig } from '../../src/node/config.ts';
import { temporaryFolder, type Files } from '../support/folders.ts';

function read(files: Files, flags = {}, env = {}) {
  const cwd = temporaryFolder(files);
  return { cwd, ...readNodeConfig({ flags, env, cwd }) };
}

function readToml(text: string | Buffer) {
  return read({ 'node.toml': text }, { config: 'node.toml' });
}

describe('layers', () => {
  test('with nothing given, a node is on loopback and founds nothing', () => {
    expect(read({})).toMatchObject({
      port: 7400,
      bind: '127.0.0.1',
      data: join(homedir(), '.maplejuice/node-7400'),
      join: [],
      introducer: false,
      httpPort: 7401,
      httpBind: '127.0.0.1',
    });
  });

  test('flags beat variables, which beat the file', () => {
    const file = 'port = 1000\nthreads = 1\nhttp-port = 1\nmemory = "1G"\nheadless = true\njoin = ["a:1"]';
    const env = {
      MAPLEJUICE_CONFIG: 'node.toml',
      MAPLEJUICE_PORT: '2000',
      MAPLEJUICE_THREADS: '2',
      MAPLEJUICE_HTTP_PORT: '2',
      MAPLEJUICE_HEADLESS: 'no',
      MAPLEJUICE_JOIN: 'b:2, C',
      MAPLEJUICE_MEMORY: '',
    };
    expect(read({ 'node.toml': file }, { port: '3000', httpPort: '3' }, env)).toMatchObject({
      port: 3000,
      httpPort: 3,
      threads: 2,
      headless: false,
      join: ['b:2', 'c:7400'],
      memoryBytes: 2 ** 30,
    });
  });

  test("MAPLEJUICE_SECRET beats the file's secret-file, and the flag beats both", () => {
    const files = { 'node.toml': 'secret-file = "/a"' };
    const env = { MAPLEJUICE_SECRET: 'x', MAPLEJUICE_CONFIG: 'node.toml' };
    expect(read(files, { config: 'node.toml' }).secretFile).toBe('/a');
    expect(read(files, {}, env).secretFile).toBeUndefined();
    expect(read(files, { secretFile: '/b' }, env).secretFile).toBe('/b');
  });

  test("the file's paths start at the file, and a flag's at the working folder", () => {
    const files = {
      'etc/node.toml': 'data = "data"\nintroducers = "list"\nsecret-file = "~/key"',
      'etc/list': 'a:1',
    };
    const config = read(files, { config: 'etc/node.toml', tmp: 'spill' });
    expect(config).toMatchObject({
      data: join(config.cwd, 'etc/data'),
      tmp: join(config.cwd, 'spill'),
      secretFile: join(homedir(), 'key'),
      join: ['a:1'],
    });
  });
});

describe('the config file', () => {
  test.each([
    ['CRLF and a BOM', '\ufeffport = 9000\r\njoin = ["a:1"]\r\n'],
    ['lone CRs', 'port = 9000\rjoin = ["a:1"]'],
    ['a quoted number, and one address alone', '# ours\nport = "9000"\n\njoin = "a:1"'],
  ])('may have %s', (_, text) => {
    expect(readToml(text)).toMatchObject({ port: 9000, join: ['a:1'] });
  });

  test.each([
    ['prot = 1', /unknown key "prot"\. The keys are port, /],
    ['http_port = 1', /unknown key "http_port"\. Did you mean http-port\?/],
    ['[node]\nport = 1', /unknown key "node".*no \[section\]/],
    ['__proto__ = 1', /unknown key "__proto__"/],
    ['port = 70000', /port in .*node\.toml must be a whole number from 1 to 65535, not 70000/],
    ['port = 1\nbind = 0.0.0.0', /Line 2 of .*node\.toml is not TOML.*text in quotes/],
    ['bind = "0.0.0.0:7400"', /without a port/],
    ['join = ["7400"]', /addresses such as/],
    ['memory = "lots"', /a size/],
    ['memory = ["1G"]', /a size/],
    ['memory = 100000.5', /a size/],
    ['advertise = "0.0.0.0"', /No machine can reach/],
    ['http-port = 7400', /both 7400/],
    ['http-bind = 5', /http-bind in/],
    [Buffer.from('\ufeffport = 1', 'utf16le'), /not UTF-8/],
    [Buffer.from('port = 1', 'utf16le'), /not UTF-8/],
  ])('%j is refused', (text, message) => {
    expect(() => readToml(text)).toThrow(message);
    expect(() => readToml(text)).toThrow(UsageError);
  });

  test('a secret that is given as the config file is not repeated', () => {
    expect(() => readToml('secret = "hunter2"')).toThrow(/^(?!.*hunter2)/s);
    expect(() => readToml('hunter2\n')).toThrow(/^(?!.*hunter2)/s);
  });

  test('an error names the variable or the flag that it came from', () => {
    expect(() => read({}, {}, { MAPLEJUICE_LOG2SCREEN: 'maybe' })).toThrow(
      'MAPLEJUICE_LOG2SCREEN must be true or',
    );
    expect(() => read({}, { threads: '0' })).toThrow('--threads must be');
    expect(() => read({}, { config: 'absent' })).toThrow(/absent: no such file.*--config/);
  });
});

describe('introducer.config', () => {
  test('follows --join, in order, with each address once and in one spelling', () => {
    const text = '\ufeff# ours\r\nVM1:7400 # first\r\n\r\n  vm2\r\nvm3 7500\r\n[::1]:7402\r\nvm0:1';
    expect(read({ 'introducer.config': text }, { join: ['vm0:1'] }).join).toEqual([
      'vm0:1',
      'vm1:7400',
      'vm2:7400',
      'vm3:7500',
      '[::1]:7402',
    ]);
  });

  test('a bad line is named, and so is a file that was asked for and is missing', () => {
    expect(() => read({ 'introducer.config': 'a:1\nhttp://b:2\n' })).toThrow(/Line 2 of .* is no address/);
    expect(() => read({}, { introducers: 'absent' })).toThrow(/absent: no such file.*--introducers/);
  });
});
