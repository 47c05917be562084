// What a folder and its trash share: the links to their entries, and the way through their pages.

import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { linkTo, type Parameters } from './route.ts';

export function EntryLink({ name, kind, show }: { name: string; kind: string; show?: string }): VNode {
  return (
    <a class={`entry ${kind}`} href={linkTo('files', { name, show })}>
      {name.slice(name.lastIndexOf('/') + 1) + (kind === 'folder' ? '/' : '')}
    </a>
  );
}

interface PagingProps {
  /** The parameters that all its pages have. */
  place: Parameters;
  start: string | undefined;
  from: string | undefined;
  next: string | undefined;
  children?: ComponentChildren;
}

export function Paging({ place, start, from, next, children }: PagingProps): VNode {
  // The address follows a moment later, and must not undo what was typed meanwhile.
  const [typed, setTyped] = useState<string>();
  const narrow = (text: string): void => {
    setTyped(text);
    location.replace(linkTo('files', { ...place, start: text }));
  };
  return (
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
        <a key="first" class="button" href={linkTo('files', { ...place, start })}>
          First page
        </a>
      )}
      {next && (
        <a key="next" class="button" href={linkTo('files', { ...place, start, from: next })}>
          Next page
        </a>
      )}
      {children}
    </div>
  );
}
