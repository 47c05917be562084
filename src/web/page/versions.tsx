// A name's versions, and the two ways to get one back: a download, and the `restore` command.

import type { VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import type { RemovalInfo, VersionInfo } from '../views.ts';
import { moment, nameWord, size, timeLeft } from './format.ts';
import { Card } from './parts.tsx';
import { storedToken } from './token.ts';

export function Removed({ reason, atMs, by }: RemovalInfo): VNode {
  return (
    <>
      {reason === 'deleted' ? 'Deleted' : 'Replaced'} {moment(atMs)} by <bdi>{by}</bdi>
    </>
  );
}

export function Download(props: { name: string; version: number | undefined; isPrimary?: boolean }): VNode {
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

/** Without a version, it undoes the latest deletion in a folder. */
export function RestoreCommand({ name, version }: { name: string; version?: number }): VNode {
  const command = `maplejuice restore ${nameWord(name)}${version === undefined ? '' : ` --file-version ${version}`}`;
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
          <strong>Version {version}</strong> · {size(sizeBytes)} · written {moment(modifiedMs)}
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

export function Versions({ versions }: { versions: VersionInfo[] }): VNode {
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
