// Browsing SDFS, a folder and a page at a time.

import type { VNode } from 'preact';
import type { FolderView, NameView, TreeEntry } from '../views.ts';
import { EntryLink, Paging } from './browsing.tsx';
import { DeletedFile, FileDetails } from './file-details.tsx';
import { moment, size } from './format.ts';
import { useLive } from './live.ts';
import { Card, Loaded, Table, useTitle } from './parts.tsx';
import { linkTo, type Parameters } from './route.ts';
import { Trash } from './trash.tsx';

/** From the trash, it leads to the trash of the folders above. */
function Trail({ name, show }: { name: string; show: string | undefined }): VNode {
  const parts = name.split('/').filter(Boolean);
  const steps = ['Files', ...parts].map((part, depth) =>
    depth === parts.length ? (
      <bdi>{part}</bdi>
    ) : (
      <>
        <a href={linkTo('files', { name: parts.slice(0, depth).join('/'), show })}>
          <bdi>{part}</bdi>
        </a>
        <span class="faint"> / </span>
      </>
    ),
  );
  return <h1>{steps}</h1>;
}

function Entry(entry: TreeEntry): VNode {
  return (
    <tr>
      <th scope="row" class="wide">
        <EntryLink {...entry} />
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

function Folder({
  name,
  entries,
  next,
  hasTrash,
  parameters,
}: FolderView & { parameters: Parameters }): VNode {
  const { start, from } = parameters;
  const controls = (
    <Paging place={{ name }} start={start} from={from} next={next}>
      {hasTrash && (
        <a class="button" href={linkTo('files', { name, show: 'trash' })}>
          Trash
        </a>
      )}
    </Paging>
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

function Contents({ view, parameters }: { view: NameView; parameters: Parameters }): VNode {
  if (view.kind === 'file') return <FileDetails {...view} />;
  if (view.kind === 'deleted') return <DeletedFile {...view} />;
  if (view.kind === 'trash') return <Trash {...view} parameters={parameters} />;
  return <Folder {...view} parameters={parameters} />;
}

export function FilesPage({ parameters }: { parameters: Parameters }): VNode {
  const { name = '' } = parameters;
  const live = useLive<NameView>('files', parameters, { intervalMs: 2000 });
  useTitle(name || 'Files');
  return (
    <>
      <Trail name={name} show={parameters.show && 'trash'} />
      <Loaded live={live}>{(view) => <Contents view={view} parameters={parameters} />}</Loaded>
    </>
  );
}
