// One file: its first lines, where its replicas are, and its download.

import type { VNode } from 'preact';
import type { FileView, Preview } from '../views.ts';
import { count, moment, number, size } from './format.ts';
import { useLive } from './live.ts';
import { Card, Figure, Loaded, Output, Table } from './parts.tsx';
import { storedToken } from './token.ts';

function Beginning({ name }: { name: string }): VNode {
  const live = useLive<Preview>('preview', { name }, { isFinal: () => true });
  const download = (
    <form method="post" action="dashboard/download">
      <input type="hidden" name="name" value={name} />
      <input type="hidden" name="token" value={storedToken() ?? ''} />
      <button class="primary">Download</button>
    </form>
  );
  return (
    <Card title="Preview" aside={download}>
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
  const { name, sizeBytes, modifiedMs, replicas, fewestReplicas, addresses, blockCount, digest } = file;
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
        <Figure label="Modified" value={moment(modifiedMs)} />
      </dl>
      <Beginning key={`${digest} ${modifiedMs}`} name={name} />
      {blockCount > 0 && <Blocks {...file} />}
    </>
  );
}
