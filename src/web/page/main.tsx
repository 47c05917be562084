// Starts the page.

import { render } from 'preact';
import { App } from './app.tsx';
import { takeTokenFromLink } from './token.ts';

takeTokenFromLink();
addEventListener('hashchange', takeTokenFromLink);
render(<App />, document.body);
