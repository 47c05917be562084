import { readFileSync, readdirSync, rmdirSync, statSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { MIB } from '../../src/base/index.ts';
import { LOG_FILES } from '../../src/node/log-files.ts';
import { openLog } from '../../src/node/node-log.ts';
import { temporaryFolder } from '../support/folders.ts';
import { waitFor } from '../support/waiting.ts';

const TIME = /^\d{4}-\d\d-\d\dT[\d:.]{12}Z /gm;

function logIn(folder: string) {
  const echoed: string[] = [];
  const troubles: string[] = [];
  const log = openLog({
    folder,
    secret: 'hunter2',
    echo: (line) => echoed.push(line),
    onTrouble: (message) => troubles.push(message),
  });
  return { log, echoed, troubles, text: () => readFileSync(log.path, 'utf8') };
}

test('an event is one line, whatever text it holds, and never shows the secret', async () => {
  const { log, echoed, text } = logIn(temporaryFolder());
  log.info('Stored "żółw" at 100%s.');
  log.warn('a\n2030-01-01T00:00:00.000Z ERROR forged\r\x1b[2J\u2028');
  log.error('The name is hunter2.');
  log.info('x'.repeat(MIB));
  await log.close();
  expect(text().replace(TIME, '').split('\n')).toEqual([
    'INFO Stored "żółw" at 100%s.',
    'WARN a\\n2030-01-01T00:00:00.000Z ERROR forged\\x0d\\x1b[2J\\n',
    'ERROR The name is [secret].',
    `INFO ${'x'.repeat(8192)}...`,
    '',
  ]);
  expect(`${echoed.join('\n')}\n`).toBe(text());
});

test('a full file is rotated, and the oldest is dropped', async () => {
  const earlier = Object.fromEntries(LOG_FILES.map((name) => [name, name]));
  const folder = temporaryFolder({ ...earlier, 'vm.log': '.'.repeat(16 * MIB - 1) });
  const { log, text } = logIn(folder);
  log.info('fills it');
  log.info('starts the next');
  await log.close();
  expect(readdirSync(folder).sort()).toEqual(LOG_FILES.toSorted());
  expect(text().replace(TIME, '')).toBe('INFO starts the next\n');
  expect(statSync(join(folder, 'vm.log.1')).size).toBeGreaterThan(16 * MIB);
  expect(readFileSync(join(folder, 'vm.log.4'), 'utf8')).toBe('vm.log.3');
});

test('a file that cannot be written is reported once, and the log goes on when it can', async () => {
  const { log, troubles, echoed, text } = logIn(temporaryFolder());
  await mkdir(log.path);
  await waitFor(() => {
    log.info('lost');
    return troubles.length > 0 && echoed.length > 5;
  });
  expect(troubles).toEqual([expect.stringContaining(`Cannot write ${log.path}`)]);
  rmdirSync(log.path);
  await waitFor(() => {
    log.info('kept');
    return text().includes('INFO kept');
  });
  await log.close();
  expect(text()).toContain('WARN Some lines before this one were lost.');
});

test('lines that come faster than the disk takes them are dropped, and the gap is marked', async () => {
  const { log, troubles, text } = logIn(temporaryFolder());
  for (let count = 0; count < 1000; count++) log.info('x'.repeat(8000));
  await waitFor(() => text().length > 4 * MIB);
  await waitFor(() => {
    log.info('calm');
    return text().includes('calm');
  });
  await log.close();
  expect(troubles).toEqual([expect.stringContaining('too slow')]);
  expect(text().length).toBeLessThan(5 * MIB);
  expect(text()).toContain('were lost');
});
