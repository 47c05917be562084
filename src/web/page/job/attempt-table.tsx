// A job's attempts as a table, a page at a time.

import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { duration, number, size } from '../format.ts';
import { Card, Meter, State, Table } from '../parts.tsx';
import { linkTo } from '../route.ts';
import { greatest, type Attempt } from './phases.ts';

const ROWS_PER_PAGE = 15;

const hasError = ({ error }: Attempt): number => Number(error !== undefined);

const ORDERS: Record<string, (a: Attempt, b: Attempt) => number> = {
  'Failed, then slowest': (a, b) => hasError(b) - hasError(a) || b.durationMs - a.durationMs,
  'Largest input': (a, b) => (b.inputBytes ?? 0) - (a.inputBytes ?? 0),
  'By task': () => 0,
};

export function AttemptTable({ id, attempts }: { id: string; attempts: Attempt[] }): VNode {
  const [{ text, order, page }, setView] = useState({ text: '', order: Object.keys(ORDERS)[0]!, page: 0 });
  const longestMs = useMemo(() => greatest(attempts, ({ durationMs }) => durationMs).durationMs, [attempts]);
  const rows = useMemo(() => {
    const words = text.toLowerCase().split(/\s+/);
    const matches = ({ task, node, state }: Attempt): boolean =>
      words.every((word) => `${task} ${node} ${state}`.includes(word));
    return attempts.filter(matches).sort(ORDERS[order]);
  }, [attempts, text, order]);
  const lastPage = Math.max(0, Math.ceil(rows.length / ROWS_PER_PAGE) - 1);
  const first = Math.min(page, lastPage) * ROWS_PER_PAGE;
  const shown = rows.slice(first, first + ROWS_PER_PAGE);
  const turn = (label: string, to: number): VNode => {
    const exists = to >= 0 && to <= lastPage;
    // A button that is really disabled would drop the focus.
    return (
      <button aria-disabled={!exists} onClick={() => exists && setView({ text, order, page: to })}>
        {label}
      </button>
    );
  };
  const controls = (
    <div class="row">
      <input
        type="search"
        aria-label="Task, node or state"
        placeholder="Task, node or state…"
        value={text}
        onInput={({ currentTarget }) => setView({ text: currentTarget.value, order, page: 0 })}
      />
      <select
        aria-label="Order"
        value={order}
        onChange={({ currentTarget }) => setView({ text, order: currentTarget.value, page: 0 })}
      >
        {Object.keys(ORDERS).map((name) => (
          <option>{name}</option>
        ))}
      </select>
    </div>
  );
  return (
    <Card title="Attempts" aside={controls}>
      <Table headings={['Task', '>Attempt', 'Node', 'State', '>Input', 'Time', 'Note']}>
        {shown.map((attempt) => (
          <tr key={`${attempt.task} ${attempt.number} ${attempt.startedMs}`}>
            <th scope="row">
              <a href={linkTo('jobs', { id, task: attempt.task })}>{attempt.task}</a>
            </th>
            <td class="number">{attempt.number}</td>
            <td>{attempt.node}</td>
            <td>
              <State state={attempt.state} />
            </td>
            <td class="number">{attempt.inputBytes ? size(attempt.inputBytes) : '–'}</td>
            <td>
              <Meter share={attempt.durationMs / longestMs} tone={attempt.isStraggler ? 'warn' : 'plain'}>
                {duration(attempt.durationMs)}
              </Meter>
            </td>
            <td class="wide faint">
              {attempt.error ?? attempt.status ?? (attempt.isStraggler && 'A straggler.')}
            </td>
          </tr>
        ))}
      </Table>
      <div class="footnote row">
        <span role="status">
          {rows.length === 0
            ? 'No attempt matches.'
            : `${number(first + 1)}–${number(first + shown.length)} of ${number(rows.length)}`}
        </span>
        {lastPage > 0 && turn('Previous', first / ROWS_PER_PAGE - 1)}
        {lastPage > 0 && turn('Next', first / ROWS_PER_PAGE + 1)}
      </div>
    </Card>
  );
}
