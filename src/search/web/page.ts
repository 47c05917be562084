// The search page. The master writes it whole, so it needs no script, and each page of results has its own address.

import { excerptOf, highlight, type Span } from '../excerpt.ts';
import type { Status } from '../master/coordinator.ts';
import type { Answer, Result } from '../master/query.ts';
import { describeShard } from '../master/roster.ts';
import { markup, type Content, type Markup } from './markup.ts';
import { ICON } from './style.ts';

const EXCERPT_CHARACTERS = 240;
const NEIGHBOURING_PAGES = 2;

export interface Found {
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

function resultsOf(text: string, { words, answer, elapsedMs }: Found): Markup {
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

export function resultsPage(text: string, found: Found): string {
  return frame(text, resultsOf(text, found));
}

export function errorPage(text: string, message: string): string {
  return frame(text, markup`<p class="notice error" role="alert">${message}</p>`);
}
