// One job: how it went, and why it was slow or failed.

import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type { JobPageView } from '../../views.ts';
import { count } from '../format.ts';
import { ask, useLive } from '../live.ts';
import { Card, Loaded, Notice, State, useTitle } from '../parts.tsx';
import { linkTo } from '../route.ts';
import { AttemptTable } from './attempt-table.tsx';
import { findingsOf, type Finding } from './findings.ts';
import { phasesOf } from './phases.ts';
import { Progress } from './progress.tsx';
import { Counters, Failure, Figures, Phases } from './summary.tsx';
import { TaskPanel } from './task-panel.tsx';
import { Timeline } from './timeline.tsx';

function Cancel({ id }: { id: string }): VNode {
  const [step, setStep] = useState<'idle' | 'asking' | 'sent'>('idle');
  const [error, setError] = useState<string>();
  const cancel = (): void => {
    setStep('sent');
    ask('cancel', { id }, { method: 'POST' }).catch((refusal: Error) => {
      setError(refusal.message);
      setStep('idle');
    });
  };
  // The first button stays where it is, so a double click cancels nothing.
  return (
    <>
      {error && step === 'idle' && (
        <span class="bad" role="alert">
          {error}
        </span>
      )}
      <span class="confirm">
        <button disabled={step === 'sent'} onClick={() => setStep(step === 'idle' ? 'asking' : 'idle')}>
          {{ idle: 'Cancel job', asking: 'Keep it', sent: 'Cancelling…' }[step]}
        </button>
        {step === 'asking' && (
          <button class="danger" onClick={cancel}>
            Yes, cancel {id}
          </button>
        )}
      </span>
    </>
  );
}

function Findings({ id, findings }: { id: string; findings: Finding[] }): VNode {
  return (
    <Card title="What cost time">
      <dl class="facts findings">
        {findings.map(({ title, text, task }) => (
          <>
            <dt>{title}</dt>
            <dd>
              {text} {task && <a href={linkTo('jobs', { id, task })}>Open {task}</a>}
            </dd>
          </>
        ))}
      </dl>
    </Card>
  );
}

function Job({ job, task }: { job: JobPageView; task: string | undefined }): VNode {
  const { id, state, description, progress, startedMs, endedMs, omittedTasks, nowMs } = job;
  const { phases, attempts, findings } = useMemo(() => {
    const phases = phasesOf(job.tasks, endedMs ?? nowMs);
    return { phases, attempts: phases.flatMap((phase) => phase.attempts), findings: findingsOf(job, phases) };
  }, [job]);
  const open = (chosen?: string): void => location.assign(linkTo('jobs', { id, task: chosen }));
  return (
    <>
      <div class="heading">
        <div class="row">
          <h1>{id}</h1>
          <State state={state} />
          <span class="spacer" />
          <a class="button" href={linkTo('logs', { text: `${id}:` })}>
            Search the logs
          </a>
          {endedMs === undefined && <Cancel id={id} />}
        </div>
        <code class="faint">{description}</code>
        {progress && <Progress {...progress} />}
      </div>
      {job.error && <Failure {...job} />}
      <Figures job={job} phases={phases} />
      {findings.length > 0 && <Findings id={id} findings={findings} />}
      {omittedTasks > 0 && (
        <Notice tone="plain">
          The history has no room for {count(omittedTasks, 'task')} of this job, which the parts below leave
          out.
        </Notice>
      )}
      {attempts.length > 0 && startedMs !== undefined && (
        <>
          <Timeline attempts={attempts} startedMs={startedMs} onOpen={open} />
          <div class="beside">
            <Phases id={id} phases={phases} />
            {job.counters.length > 0 && <Counters {...job} />}
          </div>
          <AttemptTable id={id} attempts={attempts} />
        </>
      )}
      {task && <TaskPanel key={task} id={id} task={task} nowMs={nowMs} onClose={() => open()} />}
    </>
  );
}

export function JobPage({ id, task }: { id: string; task: string | undefined }): VNode {
  useTitle(id);
  const live = useLive<JobPageView>('job', { id }, { isFinal: ({ endedMs }) => endedMs !== undefined });
  return <Loaded live={live}>{(job) => <Job job={job} task={task} />}</Loaded>;
}
