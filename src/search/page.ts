// The search page. The master writes it whole, so it needs no script, and each page of results has its own address.

import type { Status } from './master.ts';
import { excerptOf, highlight, type Answer, type Result, type Span } from './query.ts';
import { describeShard } from './replicas.ts';
import { markup, type Content, type Markup } from './markup.ts';

const EXCERPT_CHARACTERS = 240;
const NEIGHBOURING_PAGES = 2;

interface ResultsView {
  words: string[];
  answer: Answer;
  elapsedMs: number;
}

function counted(count: number, noun: string): string {
  return `${count.toLocaleString('en-US')} ${noun}${count === 1 ? '' : 's'}`;
}

function marked(spans: Span[]): Content {
  return spans.map(({ text, isMatch }) => (isMatch ? markup`<mark>${text}</mark>` : text));
}

function resultOf({ file, relevance, snippet }: Result, words: string[]): Markup {
  const excerpt = excerptOf(snippet, words, EXCERPT_CHARACTERS);
  const share = `${Math.round(relevance * words.length)} of ${counted(words.length, 'word')}`;
  const note = excerpt.some(({ isMatch }) => isMatch) ? share : `${share}, further on in the document`;
  return markup`<li>
<h2 dir="auto">${file}</h2>
<p class="excerpt" dir="auto">${marked(excerpt)}</p>
<details><summary><svg aria-hidden="true"><rect width="${Math.round(100 * relevance)}%" height="100%"/></svg>${note}<span>How it begins</span></summary>
<pre dir="auto">\n${marked(highlight(snippet, words))}</pre></details>
</li>`;
}

function linkTo(text: string, page: number, label: string | number, rel?: string): Markup {
  const search = new URLSearchParams({ q: text, page: String(page) });
  return markup`<a href="?${String(search)}"${rel && markup` rel="${rel}"`}>${label}</a>`;
}

function pagerOf(text: string, { page, pages }: Answer): Markup {
  const near = Array.from({ length: 2 * NEIGHBOURING_PAGES + 1 }, (_, at) => page - NEIGHBOURING_PAGES + at);
  const shown = [1, ...near.filter((each) => each > 1 && each < pages), pages];
  const numbers = shown.map((each, at) => [
    each > (shown[at - 1] ?? 0) + 1 && markup`<span>…</span>`,
    each === page ? markup`<span aria-current="page">${each}</span>` : linkTo(text, each, each),
  ]);
  const previous = page > 1 && linkTo(text, page - 1, 'Previous', 'prev');
  const next = page < pages && linkTo(text, page + 1, 'Next', 'next');
  return markup`<nav aria-label="Pages">${previous}${numbers}${next}</nav>`;
}

function resultsOf(text: string, { words, answer, elapsedMs }: ResultsView): Markup {
  const { total, page, pages, results } = answer;
  if (words.length === 0)
    return markup`<p class="notice">That query has no words. A word is made of letters and digits.</p>`;
  if (total === 0)
    return markup`<p class="notice">No document holds ${words.length === 1 ? 'that word' : 'any of those words'}.</p>`;
  if (page > pages)
    return markup`<p class="notice">There is no page ${page}. The results end on ${linkTo(text, pages, `page ${pages}`)}.</p>`;
  const place = pages > 1 && `, page ${page} of ${pages}`;
  return markup`<p class="count">${counted(total, 'document')}${place} (${Math.ceil(elapsedMs)} ms)</p>
<ol>${results.map((result) => resultOf(result, words))}</ol>
${pages > 1 && pagerOf(text, answer)}`;
}

function frame(text: string, content: Markup): string {
  const isHome = text === '';
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${!isHome && `${text} - `}MapleJuice Search</title>
<link rel="icon" href="data:image/svg+xml,${encodeURIComponent(ICON)}">
<link rel="stylesheet" href="search.css">
</head>
<body class="${isHome ? 'home' : 'results'}">
<header>
<h1><a href="./">Maple<b>Juice</b></a></h1>
<form role="search" action="./">
<input type="search" name="q" value="${text}" aria-label="Words to find" placeholder="Words to find" dir="auto" required${isHome && markup` autofocus`}>
<button>Search</button>
</form>
</header>
<main>${content}</main>
</body>
</html>
`.text;
}

export function homePage({ index, missing }: Status): string {
  const size = index
    ? `${counted(index.documents, 'document')} in ${counted(index.shards, 'shard')}`
    : 'Waiting for the shard servers';
  const gaps =
    missing.length > 0 &&
    markup`<p class="notice error" role="alert">No server has ${missing.map(describeShard).join(', ')}.</p>`;
  return frame('', markup`<p class="count">${size}</p>${gaps}`);
}

export function resultsPage(text: string, view: ResultsView): string {
  return frame(text, resultsOf(text, view));
}

export function errorPage(text: string, message: string): string {
  return frame(text, markup`<p class="notice error" role="alert">${message}</p>`);
}

const ICON =
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16" fill="none" stroke="#c2410c" stroke-width="2" ' +
  'stroke-linecap="round"><circle cx="6.5" cy="6.5" r="4.5"/><path d="m10 10 4.5 4.5"/></svg>';

/** The page is light or dark, as the user's system is. */
export const STYLE = `
:root {
  color-scheme: light dark;
  --page: light-dark(#fff, #171513);
  --panel: light-dark(#f7f5f2, #221f1c);
  --line: light-dark(#e2ddd6, #3a3530);
  --text: light-dark(#221f1c, #ece8e3);
  --quiet: light-dark(#6b645c, #a59d93);
  --accent: light-dark(#b93d0b, #fb9a4b);
  --mark: light-dark(#ffe8b0, #5c4210);
  --error: light-dark(#b42318, #ff9085);
}
* { box-sizing: border-box; margin: 0; }
body { background: var(--page); color: var(--text); font: 16px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
a { color: var(--accent); }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px; }
header, main { max-width: 48rem; margin: auto; padding: 0 1rem; }
header { display: flex; flex-wrap: wrap; align-items: center; gap: 0.75rem 1.25rem; padding-block: 1.5rem 0.75rem; }
main { padding-bottom: 3rem; }
h1 { font-size: 1.375rem; letter-spacing: -0.02em; }
h1 a { color: inherit; text-decoration: none; }
h1 b { color: var(--accent); font-weight: inherit; }
form { display: flex; flex: 1 1 20rem; gap: 0.5rem; }
input, button { height: 2.75rem; padding: 0 1rem; border-radius: 0.5rem; font: inherit; }
input { flex: 1; min-width: 0; border: 1px solid var(--line); background: var(--panel); color: inherit; }
input:focus-visible { outline-offset: -1px; }
button { border: 0; background: var(--accent); color: var(--page); font-weight: 600; cursor: pointer; }

.home header { max-width: 38rem; padding-top: 24vh; row-gap: 1.5rem; }
.home h1 { flex: 100%; font-size: 2.75rem; text-align: center; }
.home main { max-width: 38rem; text-align: center; }

.count, summary { color: var(--quiet); font-size: 0.875rem; }
.notice { margin-top: 1rem; padding: 1rem; border-radius: 0.5rem; background: var(--panel); }
.error { color: var(--error); }
ol { padding: 0; list-style: none; }
li { padding-block: 1rem; border-bottom: 1px solid var(--line); }
h2 { color: var(--accent); font-size: 1.0625rem; font-weight: 600; }
.excerpt { margin-block: 0.125rem 0.25rem; overflow: hidden; }
mark { border-radius: 0.2em; background: var(--mark); color: inherit; font-weight: 600; }
summary { display: flex; align-items: center; gap: 0.5rem; list-style: none; cursor: pointer; }
summary span { margin-left: auto; white-space: nowrap; }
summary span::after { content: ' +'; }
[open] summary span::after { content: ' \\2212'; }
summary:hover span { color: var(--accent); }
summary svg { flex: none; width: 2.5rem; height: 0.375rem; border-radius: 1rem; background: var(--line); fill: var(--accent); }
pre { margin-top: 0.5rem; padding: 0.75rem 1rem; border-radius: 0.5rem; background: var(--panel); font-size: 0.8125rem; white-space: pre-wrap; }
nav { display: flex; flex-wrap: wrap; justify-content: center; gap: 0.25rem; margin-top: 1.5rem; }
nav > * { min-width: 2.25rem; padding: 0.375rem 0.625rem; border-radius: 0.5rem; text-align: center; text-decoration: none; }
nav a:hover { background: var(--panel); }
nav [aria-current] { background: var(--accent); color: var(--page); font-weight: 600; }
`;
