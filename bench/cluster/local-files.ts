// A word count of 100,000 small local files on four nodes, with their upload, beside the same count on this machine.

import { sha256OfFiles } from '../measure.ts';
import { medianTime, ratio, type Figure } from './figures.ts';
import { NEAR_LOCAL_TIME, corpusOf, prepare } from './search.ts';
import { checkBytes, type CaseContext } from './trial.ts';

export async function localFiles(context: CaseContext): Promise<Figure[]> {
  const { sandbox, settings } = context;
  const { count, documents } = await corpusOf(context);
  const countInto = (output: string): string[] => ['run', 'wordcount', documents, '-o', output, '--force'];
  const here = await context.repeat(async () => {
    await prepare(context, documents);
    return (await sandbox.run([settings.binary, ...countInto('here'), '--threads', String(settings.threads)]))
      .seconds;
  });
  const sha256 = await sha256OfFiles([sandbox.path('here')]);
  const cluster = await context.startCluster(4);
  const uploading = await context.repeat(async () => {
    await prepare(context, documents);
    const { seconds } = await cluster.run(countInto('fetched'));
    checkBytes('the counts from the cluster', await sha256OfFiles([sandbox.path('fetched')]), sha256);
    return seconds;
  });
  return [
    medianTime(`word count of ${count} local files, on this machine`, here),
    medianTime('on 4 nodes, with their upload', uploading),
    ratio('time on 4 nodes over that on this machine', uploading, here, NEAR_LOCAL_TIME),
  ];
}
