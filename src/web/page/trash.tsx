// The trash of a folder, a level and a page at a time.

import type { VNode } from 'preact';
import type { TrashEntry, TrashView } from '../views.ts';
import { EntryLink, Paging } from './browsing.tsx';
import { count, size, timeLeft } from './format.ts';
import { Card, Table } from './parts.tsx';
import { linkTo, type Parameters } from './route.ts';
import { Removed, RestoreCommand } from './versions.tsx';

function Entry(entry: TrashEntry): VNode {
  return (
    <tr>
      <th scope="row" class="wide">
        <EntryLink {...entry} show={entry.kind === 'folder' ? 'trash' : 'versions'} />
      </th>
      {entry.kind === 'file' ? (
        <>
          <td class="number">{entry.versionCount}</td>
          <td class="number">{size(entry.newest.sizeBytes)}</td>
          <td>
            <Removed {...entry.newest.removal} />
          </td>
          <td class="number">{timeLeft(entry.newest.removal.remainingMs)}</td>
        </>
      ) : (
        <td colSpan={4} />
      )}
    </tr>
  );
}

export function Trash(props: TrashView & { parameters: Parameters }): VNode {
  const { name, entries, next, total, hasFiles } = props;
  const { start, from, show } = props.parameters;
  const mayHaveDeletion = entries.some(
    (entry) => entry.kind === 'folder' || entry.newest.removal.reason === 'deleted',
  );
  const controls = (
    <Paging place={{ name, show }} start={start} from={from} next={next}>
      {hasFiles && (
        <a class="button" href={linkTo('files', { name })}>
          Current files
        </a>
      )}
    </Paging>
  );
  return (
    <Card title="Trash" aside={controls}>
      {name !== '' && mayHaveDeletion && (
        <div class="undo">
          <p class="faint">To undo the latest deletion in this folder:</p>
          <RestoreCommand name={name} />
        </div>
      )}
      {entries.length > 0 ? (
        <Table headings={['Name', '>Versions', '>Last size', 'What happened', '>Time left']}>
          {entries.map((entry) => (
            <Entry key={`${entry.kind} ${entry.name}`} {...entry} />
          ))}
        </Table>
      ) : (
        <p class="empty">
          {total.fileCount > 0 ? 'No name here starts like that.' : 'Nothing from here is in the trash.'}
        </p>
      )}
      {total.fileCount > 0 && (
        <p class="footnote">
          {size(total.sizeBytes)} in {count(total.fileCount, 'old version')}, with the folders below.
        </p>
      )}
    </Card>
  );
}
