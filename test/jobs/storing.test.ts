import { expect, test } from 'vitest';
import { storingOf } from '../../src/jobs/master/storing.ts';

test.each([
  [{ command: 'run' }, 4, 3],
  [{ command: 'run' }, 3, undefined],
  [{ command: 'run' }, 5, undefined],
  [{ command: 'run', output: 'counts' }, 4, undefined],
  [{ command: 'maple' }, 4, undefined],
  [{ command: 'juice', output: 'counts' }, 4, undefined],
])('%o on %i nodes asks for %s replicas', (spec, nodeCount, replicas) => {
  expect(storingOf(spec, nodeCount, ['slow'])).toEqual({ replicas, slowNodeIds: ['slow'] });
});
