// Searching every member's log.

import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import type { LogLine, LogSearchView } from '../views.ts';
import { count, dateTime, number } from './format.ts';
import { usePolling } from './api.ts';
import { Card, Loaded, Table, useTitle } from './components.tsx';
import { linkTo, type Parameters } from './route.ts';

const REFRESH_MS = 5000;
/** What is shown until something is searched for. Whole logs would be megabytes from every node. */
const WARNINGS = { text: '^[^ ]+ (WARN|ERROR) ', regex: '1', matchCase: '1' };
const TONE_OF_LEVEL: Record<string, string> = { WARN: 'warn', ERROR: 'bad' };

function Line({ node, file, line, text }: LogLine): VNode {
  const [, time, level = '', message = text] = /^(\S+Z) ([A-Z]+) (.*)$/s.exec(text) ?? [];
  return (
    <tr>
      <td class="faint" title={time}>
        {time && dateTime(Date.parse(time))}
      </td>
      <td title={`${file}:${line}`}>{node}</td>
      <td class={TONE_OF_LEVEL[level] ?? 'faint'}>{level}</td>
      <td class="wide">
        <code>{message}</code>
      </td>
    </tr>
  );
}

function Matches({ title, lines, nodes }: LogSearchView & { title: string }): VNode {
  const total = nodes.reduce((sum, node) => sum + node.count, 0);
  const shown = total > lines.length ? `The newest ${number(lines.length)} of ` : '';
  return (
    <Card title={title} aside={<span role="status">{shown + count(total, 'line')}</span>}>
      <p class="chips">
        {nodes.map(({ address, count: found, error }) => (
          <span class={`state ${error ? 'bad' : 'plain'}`}>
            {address} · {error ?? number(found)}
          </span>
        ))}
      </p>
      {lines.length > 0 && (
        <Table headings={['Time', 'Node', 'Level', 'Message']}>
          {lines.map((line) => (
            <Line key={`${line.node} ${line.file} ${line.line}`} {...line} />
          ))}
        </Table>
      )}
    </Card>
  );
}

function Search({ parameters }: { parameters: Parameters }): VNode {
  const polled = usePolling<LogSearchView>('logs', parameters.text ? parameters : WARNINGS, {
    intervalMs: REFRESH_MS,
  });
  return (
    <Loaded polled={polled}>
      {(view) => <Matches {...view} title={parameters.text ? 'Matches' : 'Warnings and errors'} />}
    </Loaded>
  );
}

export function LogsPage({ parameters }: { parameters: Parameters }): VNode {
  useTitle('Logs');
  const link = linkTo('logs', parameters);
  const form = useRef<HTMLFormElement>(null);
  useEffect(() => form.current?.reset(), [link]);
  const submit = (event: Event): void => {
    event.preventDefault();
    location.assign(linkTo('logs', Object.fromEntries(new FormData(form.current!)) as Parameters));
  };
  return (
    <>
      <h1>Logs</h1>
      <form ref={form} class="row search" role="search" onSubmit={submit}>
        <input
          type="search"
          name="text"
          aria-label="Text to find"
          placeholder="Find in every node’s log…"
          defaultValue={parameters.text ?? ''}
        />
        <label>
          <input type="checkbox" name="regex" value="1" defaultChecked={Boolean(parameters.regex)} /> Regular
          expression
        </label>
        <label>
          <input type="checkbox" name="matchCase" value="1" defaultChecked={Boolean(parameters.matchCase)} />{' '}
          Match case
        </label>
        <button class="primary">Search</button>
      </form>
      <Search key={link} parameters={parameters} />
    </>
  );
}
