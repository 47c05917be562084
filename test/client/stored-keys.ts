// Runs maple tasks in this thread and publishes their runs under a PREFIX, as the master does.

import { join } from 'node:path';
import { appendedFormat, keyingOf } from '../../src/jobs/prefix.ts';
import { writeObjects } from '../../src/sdfs/transfer/objects.ts';
import { executeTask } from '../../src/workers/tasks/execute.ts';
import { attemptIn, inFolder, writeInputs } from '../workers/in-process.ts';
import type { FileStore } from './file-store.ts';

/** Each text is the input of one task, one character a byte. */
export function storeKeys(store: FileStore, prefix: string, texts: string[], options = {}) {
  const { memoryBytes = 2 ** 24, append, force, ...given } = options;
  const format = { separator: '\t', newline: 'lf', sortValues: false, ...given };
  return inFolder(async (folder) => {
    const settings = { ...format, memoryBytes, call: 'stdin', env: {}, shippedFolder: folder };
    const outputs = [];
    for (const [index, file] of (await writeInputs(folder, texts)).entries()) {
      const task = {
        kind: 'maple',
        settings,
        pieces: [{ file, start: 0, end: file.sizeBytes }],
        hasHeaders: false,
        combine: format.combinedBy && { kind: 'fold', fold: format.combinedBy },
        output: { kind: 'runs', hashPartitions: 0 },
      };
      outputs.push((await executeTask(task, attemptIn(join(folder, `maple-${index}`)))).result.runs);
    }
    const sources = outputs.map((runs) => ({ from: runs[0].path, sizeBytes: runs.at(-1).indexEnd }));
    const { uploadId, objects, forget } = await writeObjects(store.cluster, sources);
    const runs = outputs.flatMap((own, index) => own.map((run) => ({ ...run, path: objects[index].id })));
    const { jobData } = store.namespace;
    const base = append && jobData.keyed(prefix);
    jobData.adopt('job', uploadId);
    forget();
    const keying = keyingOf(base ? appendedFormat(base, format) : format, runs);
    jobData.publishKeyed('job', prefix, keying, { append, force, nowMs: Date.now() });
    return runs;
  });
}
