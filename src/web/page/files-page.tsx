// Browsing SDFS, a folder and a page at a time.

import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { FileView, FolderView, TreeEntry } from '../views.ts';
import { FileDetails } from './file-details.tsx';
import { moment, size } from './format.ts';
import { useLive } from './live.ts';
import { Card, Loaded, Table, useTitle } from './parts.tsx';
import { linkTo, type Parameters } from './route.ts';

function Trail({ name }: { name: string }): VNode {
  const parts = name.split('/').filter(Boolean);
  const steps = ['Files', ...parts].map((part, depth) =>
    depth === parts.length ? (
      <bdi>{part}</bdi>
    ) : (
      <>
        <a href={linkTo('files', { name: parts.slice(0, depth).join('/') })}>
          <bdi>{part}</bdi>
        </a>
        <span class="faint"> / </span>
      </>
    ),
  );
  return <h1>{steps}</h1>;
}

function Entry(entry: TreeEntry): VNode {
  const { name, kind } = entry;
  return (
    <tr>
      <th scope="row" class="wide">
        <a class={`entry ${kind}`} href={linkTo('files', { name })}>
          {name.slice(name.lastIndexOf('/') + 1) + (kind === 'folder' ? '/' : '')}
        </a>
        {entry.kind === 'file' && entry.isKeyed && <span class="faint"> the keys of a maple</span>}
      </th>
      {entry.kind === 'file' ? (
        <>
          <td class="number">{size(entry.sizeBytes)}</td>
          <td class="number">{entry.replicas}</td>
          <td class="number">{moment(entry.modifiedMs)}</td>
        </>
      ) : (
        <td colSpan={3} />
      )}
    </tr>
  );
}

function Folder({ name, entries, next, parameters }: FolderView & { parameters: Parameters }): VNode {
  const { start, from } = parameters;
  // The address follows a moment later, and must not undo what was typed meanwhile.
  const [typed, setTyped] = useState<string>();
  const narrow = (text: string): void => {
    setTyped(text);
    location.replace(linkTo('files', { name, start: text }));
  };
  const controls = (
    <div class="row">
      <input
        type="search"
        aria-label="Names that start with"
        placeholder="Names that start with…"
        value={typed ?? start ?? ''}
        onInput={({ currentTarget }) => narrow(currentTarget.value)}
        onBlur={() => setTyped(undefined)}
      />
      {from && (
        <a key="first" class="button" href={linkTo('files', { name, start })}>
          First page
        </a>
      )}
      {next && (
        <a key="next" class="button" href={linkTo('files', { name, start, from: next })}>
          Next page
        </a>
      )}
    </div>
  );
  return (
    <Card title="Contents" aside={controls}>
      {entries.length > 0 ? (
        <Table headings={['Name', '>Size', '>Replicas wanted', '>Modified']}>
          {entries.map((entry) => (
            <Entry key={entry.name} {...entry} />
          ))}
        </Table>
      ) : (start ?? from) ? (
        <p class="empty">No name here starts like that.</p>
      ) : (
        <p class="empty">
          Nothing is stored. Try <code>maplejuice putdir DIR PREFIX</code>
        </p>
      )}
    </Card>
  );
}

export function FilesPage({ parameters }: { parameters: Parameters }): VNode {
  const { name = '' } = parameters;
  useTitle(name || 'Files');
  return (
    <>
      <Trail name={name} />
      <Loaded live={useLive<FolderView | FileView>('files', parameters, { intervalMs: 2000 })}>
        {(view) =>
          view.kind === 'file' ? <FileDetails {...view} /> : <Folder {...view} parameters={parameters} />
        }
      </Loaded>
    </>
  );
}
