// The cluster: its health, its members' load and space, and what has happened lately.

import type { VNode } from 'preact';
import type { ClusterEvent, ClusterView, MemberView } from '../views.ts';
import { count, duration, dateTime, number, size } from './format.ts';
import { usePolling } from './api.ts';
import { Card, Figure, Loaded, Meter, State, Table, useTitle, type Tone } from './components.tsx';
import { linkTo } from './route.ts';

const NEARLY_FULL = 0.9;
const LONG_PAUSE_MS = 500;
const TONE_OF_LEVEL: Record<ClusterEvent['level'], Tone> = { info: 'plain', warn: 'warn', error: 'bad' };
const HEADINGS = ['Node', 'State', 'Role', 'Slots', 'Load', 'Memory', 'Disk', '>Stored', '>Longest pause'];

function Replicas({ health: { missing, underReplicated, fewestReplicas } }: ClusterView): VNode {
  const [value, tone, note]: [string, Tone, string] =
    missing > 0
      ? [`${number(missing)} missing`, 'bad', 'blocks that no live node holds']
      : underReplicated > 0
        ? [`${number(underReplicated)} short`, 'warn', 'blocks with too few replicas']
        : [
            'Healthy',
            'good',
            fewestReplicas === null ? 'nothing is stored' : `at least ${fewestReplicas} of every block`,
          ];
  return (
    <Figure label="Replicas" value={value} tone={tone}>
      {note}
    </Figure>
  );
}

function Running({ runningJobIds: ids, queuedJobCount }: ClusterView): VNode {
  const id = ids.length === 1 ? ids[0] : undefined;
  const link = <a href={linkTo('jobs', { id })}>{id ?? count(ids.length, 'job')}</a>;
  return (
    <Figure label="Running" value={ids.length > 0 ? link : 'No job'}>
      {queuedJobCount === 0 ? 'none queued' : `${number(queuedJobCount)} queued`}
    </Figure>
  );
}

function Summary(cluster: ClusterView): VNode {
  const { master, survivableFailures, health } = cluster;
  const members = cluster.members.filter(({ state }) => state !== 'left');
  const aliveCount = members.filter(({ state }) => state === 'alive').length;
  const freeBytes = members.reduce((total, { space }) => total + (space?.freeBytes ?? 0), 0);
  const fullCount = members.filter(({ space }) => space?.isFull).length;
  const survival =
    survivableFailures === 0
      ? 'one failure can stop writes'
      : `writes survive ${count(survivableFailures, 'failure')}`;
  return (
    <dl class="figures of-cluster">
      <Figure
        label="Members"
        value={`${aliveCount} of ${members.length} alive`}
        tone={aliveCount < members.length ? 'warn' : undefined}
      >
        {master ? survival : 'writes have stopped'}
      </Figure>
      <Figure label="Master" value={master ?? 'None'} tone={master ? undefined : 'bad'}>
        among {count(members.filter(({ voter }) => voter).length, 'voter')}
      </Figure>
      <Replicas {...cluster} />
      <Figure label="Files" value={number(health.fileCount)} tone={fullCount > 0 ? 'warn' : undefined}>
        {size(health.sizeBytes)}, with {size(freeBytes)} free
        {fullCount > 0 && ` and ${count(fullCount, 'full disk')}`}
      </Figure>
      <Figure
        label="Trash"
        value={<a href={linkTo('files', { show: 'trash' })}>{size(health.trash.sizeBytes)}</a>}
      >
        in {count(health.trash.fileCount, 'old version')}
      </Figure>
      <Running {...cluster} />
    </dl>
  );
}

function FreeSpace({
  freeBytes,
  totalBytes,
  isFull,
}: {
  freeBytes: number;
  totalBytes: number;
  isFull?: boolean;
}): VNode {
  const share = 1 - freeBytes / totalBytes;
  return (
    <Meter share={share} tone={isFull || share > NEARLY_FULL ? 'bad' : 'plain'}>
      {isFull ? <strong class="bad">Full</strong> : `${size(freeBytes)} free`}
    </Meter>
  );
}

function Member({ address, state, master, voter, leaving, vitals, space }: MemberView): VNode {
  return (
    <tr>
      <th scope="row" title={vitals && `MapleJuice ${vitals.version}`}>
        {address}
      </th>
      <td>
        <State state={leaving && state === 'alive' ? 'leaving' : state} />
      </td>
      <td>{master ? <strong>master</strong> : voter ? 'voter' : 'worker'}</td>
      {vitals && space ? (
        <>
          <td>
            <Meter share={vitals.usedSlots / vitals.threads}>
              {vitals.usedSlots} of {vitals.threads}
            </Meter>
          </td>
          <td>
            <Meter
              share={vitals.loadAverage / vitals.cores}
              tone={vitals.loadAverage > 2 * vitals.cores ? 'warn' : 'plain'}
            >
              {vitals.loadAverage.toFixed(1)} on {count(vitals.cores, 'core')}
            </Meter>
          </td>
          <td>
            <FreeSpace {...vitals.memory} />
          </td>
          <td>
            <FreeSpace {...space} />
          </td>
          <td class="number">{size(space.stored.sizeBytes)}</td>
          <td
            class={`number ${vitals.loopDelay.maxMs > LONG_PAUSE_MS ? 'warn' : ''}`}
            title="Of its main thread, in the last minute"
          >
            {duration(vitals.loopDelay.maxMs)}
          </td>
        </>
      ) : (
        <td colSpan={6} class="faint">
          {state === 'left' ? '' : 'It does not answer.'}
        </td>
      )}
    </tr>
  );
}

function Events({ events }: ClusterView): VNode {
  return (
    <Card title="Recent events" aside={<a href={linkTo('logs')}>Warnings in the logs</a>}>
      <ol class="events">
        {events.map(({ timeMs, level, message, job }) => (
          <li key={`${timeMs} ${job} ${message}`}>
            <time class="faint">{dateTime(timeMs)}</time>
            <span class={`pulse ${TONE_OF_LEVEL[level]}`}>
              {job && <a href={linkTo('jobs', { id: job })}>{job}</a>}
              {job ? ` ${message}` : message}
            </span>
          </li>
        ))}
      </ol>
    </Card>
  );
}

export function ClusterPage(): VNode {
  useTitle('Cluster');
  return (
    <>
      <h1>Cluster</h1>
      <Loaded polled={usePolling<ClusterView>('cluster')}>
        {(cluster) => (
          <>
            <Summary {...cluster} />
            <Card title="Members">
              <Table headings={HEADINGS}>
                {cluster.members.map((member) => (
                  <Member key={member.nodeId} {...member} />
                ))}
              </Table>
            </Card>
            <Events {...cluster} />
          </>
        )}
      </Loaded>
    </>
  );
}
