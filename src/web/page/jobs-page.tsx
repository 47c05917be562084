// The running jobs, the queue and the history.

import type { VNode } from 'preact';
import type { JobHeading, JobsView } from '../views.ts';
import { duration, dateTime } from './format.ts';
import { Card, Loaded, State, Table, useTitle } from './components.tsx';
import { usePolling } from './api.ts';
import { JobStatus, Priority, submitterOf } from './job-status.tsx';
import { linkTo } from './route.ts';

const WAITS_PER_ROW = 2;

function JobRow({ job, nowMs }: { job: JobHeading; nowMs: number }): VNode {
  const { id, state, name, description, error, submittedMs, startedMs, endedMs = nowMs } = job;
  const sinceMs = state === 'queued' ? submittedMs : startedMs;
  return (
    <tr>
      <th scope="row">
        <a href={linkTo('jobs', { id })}>{id}</a>
      </th>
      <td class="job-state">
        <State state={state} />
      </td>
      <td class="wide">
        <div class="row job-labels">
          {name && <bdi class="job-name">{name}</bdi>}
          <Priority {...job} />
        </div>
        <code>{description}</code>
        {error && <div class="bad">{error}</div>}
        <JobStatus job={job} maxWaits={WAITS_PER_ROW} />
      </td>
      <td class="job-submitter" title={submitterOf(job)}>
        {submitterOf(job)}
      </td>
      <td class="number">{dateTime(submittedMs)}</td>
      <td class="number job-time">{sinceMs === undefined ? '–' : duration(endedMs - sinceMs)}</td>
    </tr>
  );
}

function JobTable({ jobs, nowMs, timeHeading = 'Time' }: JobsView & { timeHeading?: string }): VNode {
  return (
    <div class="jobs">
      <Table headings={['Job', 'State', 'Command', 'User', '>Submitted', `>${timeHeading}`]}>
        {jobs.map((job) => (
          <JobRow key={job.id} job={job} nowMs={nowMs} />
        ))}
      </Table>
    </div>
  );
}

function Lists({ jobs, nowMs }: JobsView): VNode {
  const running = jobs.filter(({ state }) => state === 'running');
  const queue = jobs.filter(({ state }) => state === 'queued');
  // Jobs end in any order, and the one that has just left the list above should come first.
  const history = jobs
    .filter(({ endedMs }) => endedMs !== undefined)
    .reverse()
    .sort(({ endedMs: oneMs = 0 }, { endedMs: otherMs = 0 }) => otherMs - oneMs);
  return (
    <>
      <Card title="Running">
        {running.length > 0 ? (
          <JobTable jobs={running} nowMs={nowMs} />
        ) : (
          <p class="empty">
            No job is running. Try <code>maplejuice run wordcount sdfs:NAME</code>
          </p>
        )}
      </Card>
      {queue.length > 0 && (
        <Card title="Queue">
          <JobTable jobs={queue} nowMs={nowMs} timeHeading="Waited" />
        </Card>
      )}
      {history.length > 0 && (
        <Card title="History">
          <JobTable jobs={history} nowMs={nowMs} />
        </Card>
      )}
    </>
  );
}

export function JobsPage(): VNode {
  useTitle('Jobs');
  return (
    <>
      <h1>Jobs</h1>
      <Loaded polled={usePolling<JobsView>('jobs')}>{(view) => <Lists {...view} />}</Loaded>
    </>
  );
}
