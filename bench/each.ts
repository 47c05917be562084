// `each` against GNU parallel and xargs: the checksum of each of many small files, so that the time is that of starting
// the commands. xargs cannot keep the order, so its lines are sorted afterwards and checked against the sorted truth.

import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { KIB } from '../src/base/index.ts';
import { SeededRandom } from '../src/cli/bench/seeded-random.ts';
import { sha256OfText } from './measure.ts';
import type { Comparison, Contender, Input, Settings } from './model.ts';
import { whyMissing, type ToolName } from './peers.ts';

const SEED = 1;
const MAX_FILES = 5000;
/** A trial at a smaller size has a file for this much of it. */
const SIZE_PER_FILE = 64 * KIB;
const MAX_FILE_BYTES = 4 * KIB;

/** The input's one file lists the small ones, which are all in one folder. */
export function generatedSmallFiles(sizeBytes: number, dir: string): Input {
  const count = Math.min(MAX_FILES, Math.ceil(sizeBytes / SIZE_PER_FILE));
  const name = `small-files-${count}`;
  const [folder, list] = [join(dir, name), join(dir, `${name}.txt`)];
  const files = Array.from({ length: count }, (_, index) =>
    join(folder, `${String(index).padStart(5, '0')}.bin`),
  );
  if (!existsSync(list)) {
    const random = new SeededRandom(SEED);
    mkdirSync(folder, { recursive: true });
    for (const file of files)
      writeFileSync(
        file,
        Uint8Array.from({ length: 1 + random.below(MAX_FILE_BYTES) }, () => random.below(256)),
      );
    // An interrupted run must not leave a list for the next one to trust.
    writeFileSync(`${list}.partial`, files.map((file) => `${file}\n`).join(''));
    renameSync(`${list}.partial`, list);
  }
  const bytes = files.reduce((total, file) => total + readFileSync(file).length, 0);
  return { name, bytes, files: [list], plainFile: list, controls: new Set(), hasEmptyWords: false };
}

export function planEach(settings: Settings, input: Input): Pick<Comparison, 'contenders' | 'targets'> {
  const { binary, output, runs, scratchDir } = settings;
  const threads = String(settings.threads);
  const files = readFileSync(input.plainFile, 'utf8').split('\n').slice(0, -1);
  const lines = files.map((file) => `${createHash('sha256').update(readFileSync(file)).digest('hex')}  -\n`);
  const shared = {
    reads: files,
    inputBytes: input.bytes,
    runs,
    expectedSha256: sha256OfText(lines.join('')),
  };
  const peer = (name: string, tool: ToolName, script: string): Contender => ({
    ...shared,
    name,
    command: [
      'bash',
      '-o',
      'pipefail',
      '-c',
      `{ ${script}; } < "$1" > "$2"`,
      'bash',
      input.plainFile,
      output,
    ],
    tools: [tool],
    skipped: whyMissing(tool),
  });
  const folder = dirname(files[0]!);
  const subject: Contender = {
    ...shared,
    name: 'maplejuice',
    command: [binary, 'each', 'sha256sum < {in}', folder, '-o', output, '--threads', threads],
  };
  // --plain ignores the user's profiles, which could name other hosts, and dash is the quickest shell for it to start.
  const parallel = {
    ...peer('GNU parallel', 'parallel', `parallel --plain --will-cite -k -j${threads} 'sha256sum < {}'`),
    env: { PARALLEL_HOME: scratchDir, PARALLEL_SHELL: '/bin/sh' },
  };
  const xargs = {
    ...peer(
      'xargs',
      'xargs',
      `xargs -d '\\n' -n1 -P${threads} sha256sum | sed 's/^\\\\//; s/  .*/  -/' | sort`,
    ),
    expectedSha256: sha256OfText(lines.toSorted().join('')),
  };
  return {
    contenders: [subject, parallel, xargs],
    targets: [
      { metric: 'throughput', subject, baseline: parallel, required: 1.5 },
      { metric: 'throughput', subject, baseline: xargs, goal: 1 },
    ],
  };
}
