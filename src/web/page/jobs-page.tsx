// The queue and the history.

import type { VNode } from 'preact';
import type { JobHeading, JobsView } from '../views.ts';
import { duration, dateTime } from './format.ts';
import { Card, Loaded, Progress, State, Table, useTitle } from './components.tsx';
import { usePolling } from './api.ts';
import { linkTo } from './route.ts';

function JobTable({ jobs, progress, nowMs }: JobsView): VNode {
  return (
    <Table headings={['Job', 'State', 'Command', '>Submitted', '>Time']}>
      {jobs.map(({ id, state, description, error, submittedMs, startedMs, endedMs = nowMs }) => (
        <tr key={id}>
          <th scope="row">
            <a href={linkTo('jobs', { id })}>{id}</a>
          </th>
          <td class="job-state">
            <State state={state} />
          </td>
          <td class="wide">
            <code>{description}</code>
            {error && <div class="bad">{error}</div>}
            {state === 'running' && progress && <Progress {...progress} />}
          </td>
          <td class="number">{dateTime(submittedMs)}</td>
          <td class="number job-time">{startedMs === undefined ? '–' : duration(endedMs - startedMs)}</td>
        </tr>
      ))}
    </Table>
  );
}

function Lists(view: JobsView): VNode {
  const hasEnded = ({ endedMs }: JobHeading): boolean => endedMs !== undefined;
  const queue = view.jobs.filter((job) => !hasEnded(job));
  const history = view.jobs.filter(hasEnded).reverse();
  return (
    <>
      <Card title="Queue">
        {queue.length > 0 ? (
          <JobTable {...view} jobs={queue} />
        ) : (
          <p class="empty">
            No job is running. Try <code>maplejuice run wordcount sdfs:NAME</code>
          </p>
        )}
      </Card>
      {history.length > 0 && (
        <Card title="History">
          <JobTable {...view} jobs={history} />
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
