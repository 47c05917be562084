// `each` with the real ImageMagick, which gives a meaning of its own to many characters in a file's name.

import { spawnSync } from 'node:child_process';
import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { AWKWARD_NAMES } from '../cli/jobs/each.ts';
import { maplejuice } from '../support/command.ts';
import { temporaryFolder, writeFiles } from '../support/folders.ts';
import { INTEROP_ENV, requireCommand } from '../support/interop-programs.ts';

const NAMES = [...AWKWARD_NAMES, 'gif:a.png', '2026/trip/b[10x10].png', '100%.png', '|cat.png', 'c.d.PNG'];

function magick(args: string[], input?: Buffer): Buffer {
  const { status, stdout, stderr } = spawnSync('magick', args, {
    input,
    env: { ...process.env, ...INTEROP_ENV },
  });
  expect(status, stderr.toString()).toBe(0);
  return stdout;
}

test('each image with an awkward name gets the thumbnail that ImageMagick makes of it', async () => {
  requireCommand(['magick', '-version'], 'imagemagick');
  const images = NAMES.map((_name, index) =>
    magick(['-size', `${40 + 2 * index}x30`, 'gradient:red-blue', 'png:-']),
  );
  const cwd = temporaryFolder({ 'photos/damaged.png': images[0].subarray(0, 20) });
  writeFiles(join(cwd, 'photos'), Object.fromEntries(NAMES.map((name, index) => [name, images[index]])));
  const args = [
    'each',
    'magick {in} -resize 50% {out}',
    'photos/',
    '-o',
    'thumbs/{path}.jpg',
    '--skip-bad',
    '1',
  ];
  const { status, stderr } = await maplejuice([...args, '--rejects', 'bad'], { cwd, env: INTEROP_ENV });
  expect(status, stderr).toBe(0);
  const written = readdirSync(join(cwd, 'thumbs'), { recursive: true, withFileTypes: true });
  expect(written.filter((entry) => entry.isFile())).toHaveLength(NAMES.length);
  for (const [index, name] of NAMES.entries()) {
    const thumbnail = readFileSync(join(cwd, 'thumbs', `${name.slice(0, -4)}.jpg`));
    expect(thumbnail.equals(magick(['png:-', '-resize', '50%', 'jpg:-'], images[index])), name).toBe(true);
  }
  expect(JSON.parse(readFileSync(join(cwd, 'bad'), 'utf8'))).toMatchObject({ file: 'photos/damaged.png' });
});
