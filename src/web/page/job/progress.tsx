// How far the running job's present phase has come.

import type { VNode } from 'preact';
import type { PhaseProgress } from '../../views.ts';
import { count, number, size } from '../format.ts';
import { Meter } from '../parts.tsx';

export function Progress({
  kind,
  stage,
  taskCount,
  doneTasks,
  totalBytes,
  doneBytes,
  status,
}: PhaseProgress): VNode {
  const parts = [
    `${stage > 0 ? `stage ${stage + 1} ` : ''}${kind}: ${number(doneTasks)} of ${count(taskCount, 'task')}`,
    totalBytes > 0 && `${size(doneBytes)} of ${size(totalBytes)}`,
    status,
  ];
  return (
    <div class="progress">
      <Meter share={totalBytes > 0 ? doneBytes / totalBytes : doneTasks / taskCount}>
        {parts.filter(Boolean).join(' · ')}
      </Meter>
    </div>
  );
}
