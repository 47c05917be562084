// The look of the search page, light or dark as the system is.

export const ICON =
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16" fill="none" stroke="#c2410c" stroke-width="2" ' +
  'stroke-linecap="round"><circle cx="6.5" cy="6.5" r="4.5"/><path d="m10 10 4.5 4.5"/></svg>';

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
