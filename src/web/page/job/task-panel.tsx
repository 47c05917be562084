// One task's attempts with their stderr, in a panel over the job's page.

import type { VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import type { AttemptLog } from '../../views.ts';
import { duration, size } from '../format.ts';
import { useLive } from '../live.ts';
import { Loaded, Notice, Output, State } from '../parts.tsx';

interface TaskPanelProps {
  id: string;
  task: string;
  nowMs: number;
  onClose(): void;
}

function AttemptStory(attempt: AttemptLog & { nowMs: number }): VNode {
  const { number, node, state, startedMs, endedMs = attempt.nowMs, inputBytes, error, status, log } = attempt;
  return (
    <section aria-label={`Attempt ${number}`}>
      <div class="row">
        <h3>Attempt {number}</h3>
        <State state={state} />
        <span class="faint">
          {[node, duration(endedMs - startedMs), inputBytes && size(inputBytes), status]
            .filter(Boolean)
            .join(' · ')}
        </span>
      </div>
      {error && <Notice tone="bad">{error}</Notice>}
      {log ? (
        <Output label={`stderr of attempt ${number}`} text={log} />
      ) : (
        <p class="faint">
          {log === null
            ? 'Its node has no stderr of it, or does not answer.'
            : 'It has written nothing to stderr.'}
        </p>
      )}
    </section>
  );
}

export function TaskPanel({ id, task, nowMs, onClose }: TaskPanelProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const live = useLive<AttemptLog[]>('task', { id, task }, { intervalMs: 2000 });
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = (): void => dialog.current?.close();
  return (
    <dialog
      ref={dialog}
      aria-label={task}
      onClose={onClose}
      onClick={({ target }) => target === dialog.current && close()}
    >
      <div>
        <header class="row">
          <h2>{task}</h2>
          <button onClick={close}>Close</button>
        </header>
        <Loaded live={live}>
          {(attempts) => attempts.map((attempt) => <AttemptStory {...attempt} nowMs={nowMs} />)}
        </Loaded>
      </div>
    </dialog>
  );
}
