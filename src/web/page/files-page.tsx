// The page that browses SDFS. A name is shown as a folder, a folder's trash, a file with its versions and replicas, or
// a deleted file. Long listings are shown a page at a time.

import type { ComponentChildren, VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import type {
  DeletedView,
  FileView,
  FolderView,
  NameView,
  Preview,
  RemovalInfo,
  TrashEntry,
  TrashView,
  TreeEntry,
  VersionInfo,
} from '../views.ts';
import { storedToken, usePolling } from './api.ts';
import { Card, Figure, Loaded, Notice, Output, Table, useTitle } from './components.tsx';
import { count, dateTime, shellName, number, size, timeLeft } from './format.ts';
import { linkTo, type Parameters } from './route.ts';

function EntryLink({ name, kind, show }: { name: string; kind: string; show?: string }): VNode {
  return (
    <a class={`entry ${kind}`} href={linkTo('files', { name, show })}>
      {name.slice(name.lastIndexOf('/') + 1) + (kind === 'folder' ? '/' : '')}
    </a>
  );
}

interface PagingProps {
  /** The parameters that all pages of the listing have in common. */
  common: Parameters;
  start: string | undefined;
  from: string | undefined;
  next: string | undefined;
  children?: ComponentChildren;
}

function Paging({ common, start, from, next, children }: PagingProps): VNode {
  // The field keeps its own text, because the address changes a moment later and must not undo what was typed
  // meanwhile.
  const [typed, setTyped] = useState<string>();
  const filterBy = (text: string): void => {
    setTyped(text);
    location.replace(linkTo('files', { ...common, start: text }));
  };
  return (
    <div class="row">
      <input
        type="search"
        aria-label="Names that start with"
        placeholder="Names that start with…"
        value={typed ?? start ?? ''}
        onInput={({ currentTarget }) => filterBy(currentTarget.value)}
        onBlur={() => setTyped(undefined)}
      />
      {from && (
        <a key="first" class="button" href={linkTo('files', { ...common, start })}>
          First page
        </a>
      )}
      {next && (
        <a key="next" class="button" href={linkTo('files', { ...common, start, from: next })}>
          Next page
        </a>
      )}
      {children}
    </div>
  );
}

// An old version can be had back in two ways: by a download, or by the `restore` command.

function Removed({ reason, atMs, by }: RemovalInfo): VNode {
  return (
    <>
      {reason === 'deleted' ? 'Deleted' : 'Replaced'} {dateTime(atMs)} by <bdi>{by}</bdi>
    </>
  );
}

function Download(props: { name: string; version: number | undefined; isPrimary?: boolean }): VNode {
  const { name, version, isPrimary } = props;
  return (
    <form method="post" action="dashboard/download">
      <input type="hidden" name="name" value={name} />
      {version !== undefined && <input type="hidden" name="version" value={version} />}
      <input type="hidden" name="token" value={storedToken() ?? ''} />
      {isPrimary ? (
        <button class="primary">Download</button>
      ) : (
        <button aria-label={`Download version ${version}`}>Download</button>
      )}
    </form>
  );
}

/** Without a version, the command undoes the latest deletion in a folder. */
function RestoreCommand({ name, version }: { name: string; version?: number }): VNode {
  const command = `maplejuice restore ${shellName(name)}${version === undefined ? '' : ` --file-version ${version}`}`;
  const code = useRef<HTMLElement>(null);
  const [label, setLabel] = useState('Copy');
  const copy = async (): Promise<void> => {
    try {
      await navigator.clipboard.writeText(command);
      setLabel('Copied');
    } catch {
      // A page that comes over plain HTTP from another machine has no clipboard.
      getSelection()?.selectAllChildren(code.current!);
      setLabel('Selected');
    }
  };
  return (
    <div class="with-button">
      <code ref={code}>{command}</code>
      <button onClick={() => void copy()} onBlur={() => setLabel('Copy')}>
        {label}
      </button>
    </div>
  );
}

function Version({ name, version, sizeBytes, modifiedMs, removal }: VersionInfo): VNode {
  return (
    <li>
      <div class="with-button">
        <div>
          <strong>Version {version}</strong> · {size(sizeBytes)} · written {dateTime(modifiedMs)}
          <p class="faint">
            {removal ? (
              <>
                <Removed {...removal} /> · {timeLeft(removal.remainingMs)} left
              </>
            ) : (
              'The current version'
            )}
          </p>
        </div>
        <Download name={name} version={version} />
      </div>
      {removal && <RestoreCommand name={name} version={version} />}
    </li>
  );
}

function Versions({ versions }: { versions: VersionInfo[] }): VNode {
  return (
    <Card title="Versions">
      <ol class="versions">
        {versions.map((each) => (
          <Version key={each.version} {...each} />
        ))}
      </ol>
    </Card>
  );
}

/** Shows the beginning of a file's version, which by default is the current one. */
function FilePreview({ name, version }: { name: string; version?: number }): VNode {
  const polled = usePolling<Preview>(
    'preview',
    { name, version: version?.toString() },
    { isFinal: () => true },
  );
  return (
    <Card title="Preview" aside={<Download name={name} version={version} isPrimary />}>
      <Loaded polled={polled}>
        {({ text, isWhole }) =>
          text ? (
            <>
              <Output label="The file’s text" text={text} />
              {!isWhole && <p class="footnote">This is only its beginning.</p>}
            </>
          ) : (
            <p class="empty">{text === null ? 'This file is not UTF-8 text.' : 'This file is empty.'}</p>
          )
        }
      </Loaded>
    </Card>
  );
}

function Blocks({ blocks, blockCount }: FileView): VNode {
  return (
    <Card title="Replicas">
      <Table headings={['Block', '>Size', 'Held by']}>
        {blocks.map(({ sizeBytes, holders }, index) => (
          <tr>
            <th scope="row">{index + 1}</th>
            <td class="number">{size(sizeBytes)}</td>
            <td class="wide">
              {holders.map(({ address, isLive }) => (
                <span class={`state ${isLive ? 'good' : 'bad'}`}>
                  {isLive ? address : `${address} (down)`}
                </span>
              ))}
            </td>
          </tr>
        ))}
      </Table>
      {blockCount > blocks.length && (
        <p class="footnote">It has {count(blockCount - blocks.length, 'more block')}.</p>
      )}
    </Card>
  );
}

function FileDetails(file: FileView): VNode {
  const { name, sizeBytes, modifiedMs, replicas, fewestReplicas, addresses, blockCount, digest, versions } =
    file;
  return (
    <>
      <dl class="figures">
        <Figure label="Size" value={size(sizeBytes)}>
          {number(sizeBytes)} bytes in {count(blockCount, 'block')}
        </Figure>
        <Figure
          label="Live replicas"
          value={`${fewestReplicas} of ${replicas}`}
          tone={fewestReplicas === 0 ? 'bad' : undefined}
        >
          on {count(addresses.length, 'node')}
        </Figure>
        <Figure label="Modified" value={dateTime(modifiedMs)}>
          {versions.length > 1
            ? `${count(versions.length - 1, 'old version')} kept`
            : 'no old version is kept'}
        </Figure>
      </dl>
      <FilePreview key={`${digest} ${modifiedMs}`} name={name} />
      {versions.length > 1 && <Versions versions={versions} />}
      {blockCount > 0 && <Blocks {...file} />}
    </>
  );
}

function DeletedFile({ versions }: DeletedView): VNode {
  const { name, version, digest, removal } = versions[0]!;
  return (
    <>
      <Notice tone="warn">
        {removal.reason === 'deleted'
          ? 'This file is deleted. It can be restored while it is in the trash.'
          : 'No file has this name now. Its old versions can be restored while they are in the trash.'}
      </Notice>
      <Versions versions={versions} />
      <FilePreview key={`${digest} ${version}`} name={name} version={version} />
    </>
  );
}

function TrashRow(entry: TrashEntry): VNode {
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

function Trash(props: TrashView & { parameters: Parameters }): VNode {
  const { name, entries, next, total, hasFiles } = props;
  const { start, from, show } = props.parameters;
  const mayHaveDeletion = entries.some(
    (entry) => entry.kind === 'folder' || entry.newest.removal.reason === 'deleted',
  );
  const controls = (
    <Paging common={{ name, show }} start={start} from={from} next={next}>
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
            <TrashRow key={`${entry.kind} ${entry.name}`} {...entry} />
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

/** Links to each folder above the name. While the trash is shown, the links lead to those folders' trash. */
function Breadcrumbs({ name, show }: { name: string; show: string | undefined }): VNode {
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

function FolderRow(entry: TreeEntry): VNode {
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
          <td class="number">{dateTime(entry.modifiedMs)}</td>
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
    <Paging common={{ name }} start={start} from={from} next={next}>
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
            <FolderRow key={entry.name} {...entry} />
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
  const polled = usePolling<NameView>('files', parameters, { intervalMs: 2000 });
  useTitle(name || 'Files');
  return (
    <>
      <Breadcrumbs name={name} show={parameters.show && 'trash'} />
      <Loaded polled={polled}>{(view) => <Contents view={view} parameters={parameters} />}</Loaded>
    </>
  );
}
