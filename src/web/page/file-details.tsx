// One file: its first lines, its versions and where its replicas are. A deleted file has no replicas to show.

import type { VNode } from 'preact';
import type { DeletedView, FileView, Preview } from '../views.ts';
import { count, moment, number, size } from './format.ts';
import { useLive } from './live.ts';
import { Card, Figure, Loaded, Notice, Output, Table } from './parts.tsx';
import { Download, Versions } from './versions.tsx';

/** Without a version, it is of the current one. */
function Beginning({ name, version }: { name: string; version?: number }): VNode {
  const live = useLive<Preview>('preview', { name, version: version?.toString() }, { isFinal: () => true });
  return (
    <Card title="Preview" aside={<Download name={name} version={version} isPrimary />}>
      <Loaded live={live}>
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

export function FileDetails(file: FileView): VNode {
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
        <Figure label="Modified" value={moment(modifiedMs)}>
          {versions.length > 1
            ? `${count(versions.length - 1, 'old version')} kept`
            : 'no old version is kept'}
        </Figure>
      </dl>
      <Beginning key={`${digest} ${modifiedMs}`} name={name} />
      {versions.length > 1 && <Versions versions={versions} />}
      {blockCount > 0 && <Blocks {...file} />}
    </>
  );
}

export function DeletedFile({ versions }: DeletedView): VNode {
  const { name, version, digest, removal } = versions[0]!;
  return (
    <>
      <Notice tone="warn">
        {removal.reason === 'deleted'
          ? 'This file is deleted. It can be restored while it is in the trash.'
          : 'No file has this name now. Its old versions can be restored while they are in the trash.'}
      </Notice>
      <Versions versions={versions} />
      <Beginning key={`${digest} ${version}`} name={name} version={version} />
    </>
  );
}
