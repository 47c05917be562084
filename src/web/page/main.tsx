// The entry of the dashboard's page: signing in, the header with its navigation, and the choice of a page by the
// address.

import { render, type VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import type { NodeView } from '../views.ts';
import { ClusterPage } from './cluster-page.tsx';
import { FilesPage } from './files-page.tsx';
import { JobPage } from './job-page.tsx';
import { JobsPage } from './jobs-page.tsx';
import { storeToken, takeTokenFromLink, tokenIn, usePolling, useToken } from './api.ts';
import { LogsPage } from './logs-page.tsx';
import { Notice } from './components.tsx';
import { linkTo, useRoute, type Route } from './route.ts';

const SECTIONS = [
  ['', 'Cluster'],
  ['jobs', 'Jobs'],
  ['files', 'Files'],
  ['logs', 'Logs'],
] as const;

function Brand(): VNode {
  return (
    <span class="brand">
      <img src="dashboard.svg" alt="" width="22" height="22" />
      MapleJuice
    </span>
  );
}

function SignIn({ isRefused }: { isRefused: boolean }): VNode {
  const field = useRef<HTMLInputElement>(null);
  useEffect(() => field.current?.focus(), []);
  const submit = (event: Event): void => {
    event.preventDefault();
    storeToken(tokenIn(field.current?.value ?? ''));
  };
  return (
    <main class="sign-in">
      <form class="card" onSubmit={submit}>
        <h1>
          <Brand />
        </h1>
        <p>
          Open the link that <code>maplejuice dashboard</code> prints, or paste what{' '}
          <code>maplejuice token</code> prints.
        </p>
        {isRefused && <Notice tone="bad">That is not this cluster’s token.</Notice>}
        <div class="row">
          <input ref={field} type="password" aria-label="Token" placeholder="Token" required />
          <button class="primary">Open</button>
        </div>
      </form>
    </main>
  );
}

function Page({ page, parameters }: Route): VNode {
  if (page === 'jobs')
    return parameters.id ? <JobPage id={parameters.id} task={parameters.task} /> : <JobsPage />;
  if (page === 'files') return <FilesPage parameters={parameters} />;
  if (page === 'logs') return <LogsPage parameters={parameters} />;
  return <ClusterPage />;
}

function Frame(): VNode {
  const route = useRoute();
  const { data: node, error } = usePolling<NodeView>('node');
  const main = useRef<HTMLElement>(null);
  const pageKey = JSON.stringify([route.page, route.parameters.id, route.parameters.name]);
  useEffect(() => {
    // The link that had the focus was removed with the last page, so the keyboard needs a new starting point.
    if (document.activeElement === document.body) main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [pageKey]);
  if (error?.status === 401) return <SignIn isRefused />;
  const trouble = error?.message ?? node?.trouble;
  return (
    <>
      <header class="top">
        <Brand />
        <nav aria-label="Sections">
          {SECTIONS.map(([page, label]) => (
            <a href={linkTo(page)} aria-current={page === route.page ? 'page' : undefined}>
              {label}
            </a>
          ))}
        </nav>
        {node && (
          <span
            class={`pulse ${error ? 'bad' : trouble ? 'warn' : 'good'}`}
            title={`MapleJuice ${node.version}`}
          >
            {node.address}
          </span>
        )}
        <button class="quiet" onClick={() => storeToken(null)}>
          Sign out
        </button>
      </header>
      <main ref={main} tabIndex={-1} class={error ? 'outdated' : undefined}>
        {trouble && <Notice tone={error ? 'bad' : 'warn'}>{trouble}</Notice>}
        <Page key={pageKey} {...route} />
      </main>
    </>
  );
}

function App(): VNode {
  const token = useToken();
  return token ? <Frame key={token} /> : <SignIn isRefused={false} />;
}

takeTokenFromLink();
addEventListener('hashchange', takeTokenFromLink);
render(<App />, document.body);
