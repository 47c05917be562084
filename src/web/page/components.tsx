// The components that several pages use.

import type { ComponentChildren, VNode } from 'preact';
import { useEffect } from 'preact/hooks';
import type { Polled } from './api.ts';

export type Tone = 'good' | 'busy' | 'warn' | 'bad' | 'plain';

interface Parent {
  children?: ComponentChildren;
}

const TONE_OF_STATE: Record<string, Tone> = {
  alive: 'good',
  succeeded: 'good',
  running: 'busy',
  suspect: 'warn',
  lost: 'warn',
  leaving: 'warn',
  failed: 'bad',
};

export function State({ state }: { state: string }): VNode {
  return <span class={`state ${TONE_OF_STATE[state] ?? 'plain'}`}>{state}</span>;
}

export function Notice({ tone, children }: Parent & { tone: Tone }): VNode {
  return (
    <p class={`notice ${tone}`} role={tone === 'bad' ? 'alert' : 'status'}>
      {children}
    </p>
  );
}

/** Shows the answer once there is one, under any error. */
export function Loaded<Answer>(props: {
  polled: Polled<Answer>;
  children: (data: Answer) => ComponentChildren;
}): VNode {
  const { data, error } = props.polled;
  return (
    <>
      {/* The page's header already says when the node does not answer. */}
      {error && error.status !== 0 && <Notice tone="bad">{error.message}</Notice>}
      {data === undefined ? !error && <p class="empty loading">Loading…</p> : props.children(data)}
    </>
  );
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · MapleJuice`;
  }, [title]);
}

export function Card({
  title,
  aside,
  children,
}: Parent & { title: string; aside?: ComponentChildren }): VNode {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

export function Figure(props: Parent & { label: string; value: ComponentChildren; tone?: Tone }): VNode {
  return (
    <div class="figure">
      <dt>{props.label}</dt>
      <dd class={`value ${props.tone ?? ''}`}>{props.value}</dd>
      <dd class="faint">{props.children}</dd>
    </div>
  );
}

/** Screen readers skip the bar, because the text beside it gives the same figure. */
export function Meter({ share, tone = 'busy', children }: Parent & { share: number; tone?: Tone }): VNode {
  return (
    <span class="meter">
      <span class={`track ${tone}`} aria-hidden="true">
        <span style={{ width: `${100 * Math.min(1, share || 0)}%` }} />
      </span>
      {children}
    </span>
  );
}

/** A heading that starts with `>` marks a column of numbers. */
export function Table({ headings, children }: Parent & { headings: string[] }): VNode {
  return (
    <div class="scrolls">
      <table>
        <thead>
          <tr>
            {headings.map((heading) => (
              <th scope="col" class={heading.startsWith('>') ? 'number' : undefined}>
                {heading.replace(/^>/, '')}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}

export function Output({ label, text }: { label: string; text: string }): VNode {
  return (
    <pre tabIndex={0} role="region" aria-label={label}>
      {text}
    </pre>
  );
}
