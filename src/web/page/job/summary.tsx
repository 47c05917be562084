// The parts of a job's page that sum it up: its figures, its failure, its phases and its counters.

import type { VNode } from 'preact';
import type { FailureView, JobPageView } from '../../views.ts';
import { count, duration, moment, number, size } from '../format.ts';
import { Card, Figure, Output, Table } from '../parts.tsx';
import { linkTo } from '../route.ts';
import type { Phase } from './phases.ts';

const FAILURE_LINES = 20;

export function Figures({ job, phases }: { job: JobPageView; phases: Phase[] }): VNode {
  const { totals, submittedMs, startedMs, endedMs = job.nowMs, jobsAhead, omittedTasks } = job;
  const attempts = phases.flatMap((phase) => phase.attempts);
  const failedCount = attempts.filter(({ state }) => state === 'failed').length;
  const stragglerCount = attempts.filter(({ isStraggler }) => isStraggler).length;
  const readBytes = totals ? totals.localInputBytes + totals.remoteInputBytes : 0;
  return (
    <dl class="figures">
      <Figure label="Time" value={startedMs === undefined ? 'Not started' : duration(endedMs - startedMs)}>
        {jobsAhead ? `behind ${count(jobsAhead, 'job')}` : `submitted ${moment(submittedMs)}`}
      </Figure>
      <Figure label="Tasks" value={number(job.tasks.length + omittedTasks)}>
        on {count(totals?.nodes ?? new Set(attempts.map(({ node }) => node)).size, 'node')}
      </Figure>
      <Figure label="Failed attempts" value={number(failedCount)} tone={failedCount > 0 ? 'bad' : undefined}>
        {stragglerCount > 0 && `and ${count(stragglerCount, 'straggler')}`}
      </Figure>
      {totals && (
        <>
          <Figure label="Read" value={size(totals.inputBytes)}>
            {readBytes > 0 && `${Math.round((100 * totals.localInputBytes) / readBytes)}% from local disks`}
          </Figure>
          <Figure label="Wrote" value={size(totals.outputBytes)} />
        </>
      )}
    </dl>
  );
}

function Culprit({ id, task, attempt, node, input, line, stderr }: FailureView & { id: string }): VNode {
  return (
    <>
      <dl class="facts">
        <dt>Task</dt>
        <dd>
          <a href={linkTo('jobs', { id, task })}>{task}</a>, attempt {attempt}, on {node}
        </dd>
        {input && (
          <>
            <dt>Input</dt>
            <dd>
              <code>{input.file}</code>, bytes {number(input.start)} to {number(input.end)}
            </dd>
          </>
        )}
        {line && (
          <>
            <dt>Line {number(line.number)}</dt>
            <dd>
              <code>{line.text}</code>
            </dd>
          </>
        )}
      </dl>
      {stderr && (
        <Output
          label="The end of its stderr"
          text={stderr.trimEnd().split('\n').slice(-FAILURE_LINES).join('\n')}
        />
      )}
    </>
  );
}

export function Failure({ id, error, failure }: JobPageView): VNode {
  return (
    <Card title="Why it failed">
      <p class="cause bad">{error}</p>
      {failure && <Culprit id={id} {...failure} />}
    </Card>
  );
}

export function Phases({ id, phases }: { id: string; phases: Phase[] }): VNode {
  return (
    <Card title="Phases">
      <Table headings={['Phase', '>Tasks', '>Time', '>Median task', '>Slowest', '>Median input', '>Largest']}>
        {phases.map(({ name, taskCount, spanMs, medianMs, medianBytes, slowest, largest }) => (
          <tr key={name}>
            <th scope="row">{name}</th>
            <td class="number">{number(taskCount)}</td>
            <td class="number">{duration(spanMs)}</td>
            <td class="number">{medianMs === undefined ? '–' : duration(medianMs)}</td>
            <td class="number">
              <a href={linkTo('jobs', { id, task: slowest.task })}>{duration(slowest.durationMs)}</a>
            </td>
            <td class="number">{largest.inputBytes ? size(medianBytes) : '–'}</td>
            <td class="number">
              {largest.inputBytes ? (
                <a href={linkTo('jobs', { id, task: largest.task })}>{size(largest.inputBytes)}</a>
              ) : (
                '–'
              )}
            </td>
          </tr>
        ))}
      </Table>
    </Card>
  );
}

export function Counters({ counters }: JobPageView): VNode {
  return (
    <Card title="Counters">
      <Table headings={['Name', '>Total']}>
        {counters.map(([name, total]) => (
          <tr key={name}>
            <th scope="row" class="wide">
              {name}
            </th>
            <td class="number">{number(total)}</td>
          </tr>
        ))}
      </Table>
    </Card>
  );
}
