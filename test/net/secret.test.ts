import fs, { readdirSync, statSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { join } from 'node:path';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { loadSecret } from '../../src/net/secret.ts';
import { temporaryFolder } from '../support/folders.ts';

afterEach(() => void vi.unstubAllEnvs());

const fileWith = (content: string | Buffer) => join(temporaryFolder({ secret: content }), 'secret');

test.each(['s3cret', 's3cret\n', 's3cret\r\n\r\n', '\ufeffs3cret\r\n', '  s3cret \n'])(
  'reads %j',
  (content) => {
    expect(loadSecret({ file: fileWith(content) })).toBe('s3cret');
  },
);

test.each([
  ['\n', 'is empty'],
  ['one\ntwo\n', 'one line of UTF-8'],
  [Buffer.from('\ufeffs3cret', 'utf16le'), 'one line of UTF-8'],
])('refuses %j', (content, cause) => {
  expect(() => loadSecret({ file: fileWith(content) })).toThrow(cause);
});

test('a named file beats the variable, which beats the default file', () => {
  vi.stubEnv('HOME', temporaryFolder({ '.maplejuice/secret': 'default' }));
  vi.stubEnv('MAPLEJUICE_SECRET', '');
  expect(loadSecret({})).toBe('default');
  vi.stubEnv('MAPLEJUICE_SECRET', 'variable');
  expect([loadSecret({}), loadSecret({ file: fileWith('named') })]).toEqual(['variable', 'named']);
});

test('only a server makes the file, once and for its owner alone', () => {
  const folder = temporaryFolder();
  const file = join(folder, 'secret');
  expect(() => loadSecret({ file })).toThrow('--secret-file');
  expect(loadSecret({ file, create: true })).toBe(loadSecret({ file, create: true }));
  expect([statSync(file).mode & 0o777, readdirSync(folder)]).toEqual([0o600, ['secret']]);
});

test('the file is also made where no hard link can be', () => {
  const link = vi.spyOn(fs, 'linkSync').mockImplementation(() => {
    throw Object.assign(new Error('operation not permitted'), { code: 'EPERM' });
  });
  syncBuiltinESMExports();
  onTestFinished(() => {
    link.mockRestore();
    syncBuiltinESMExports();
  });
  const file = join(temporaryFolder(), 'secret');
  expect(loadSecret({ file, create: true })).toMatch(/^[0-9a-f]{64}$/);
  expect([link.mock.calls.length, statSync(file).mode & 0o777]).toEqual([1, 0o600]);
});

test('where no server has ever run, the error says how to start a cluster', () => {
  const home = temporaryFolder();
  vi.stubEnv('HOME', home);
  vi.stubEnv('MAPLEJUICE_SECRET', '');
  expect(() => loadSecret({})).toThrow(/Copy it there.*maplejuice dev$/);
  expect(() => loadSecret({ file: join(home, 'mistyped') })).toThrow(/set MAPLEJUICE_SECRET\.$/);
});
