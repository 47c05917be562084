// What the master serves to clients: JSON, XML-RPC and the search page.

import { HttpError, type HttpApp } from '../../net/index.ts';
import type { Coordinator } from '../master/coordinator.ts';
import { MAX_QUERY_BYTES, QueryError, parseQuery } from '../master/query.ts';
import { errorPage, homePage, resultsPage } from './page.ts';
import { STYLE } from './style.ts';
import { answerXmlRpc } from './xml-rpc.ts';

interface Asking {
  Querystring: Record<string, string | string[] | undefined>;
}

/** A parameter that is repeated gives more words, or a page that is no number. */
function textOf(parameter: string | string[] = ''): string {
  return [parameter].flat().join(' ');
}

export function addRoutes(app: HttpApp, coordinator: Coordinator): void {
  app.get<Asking>('/search', ({ query }) =>
    coordinator.search(parseQuery(textOf(query.q), textOf(query.page))),
  );

  app.get('/status', () => coordinator.status());

  // Clients disagree on the content type.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, body, done) => done(null, body));
  app.post<{ Body: Buffer | undefined }>('/RPC2', ({ body = Buffer.alloc(0) }, reply) => {
    reply.type('text/xml; charset=utf-8');
    return answerXmlRpc(body, (query) => coordinator.search(query));
  });

  app.get('/search.css', (_request, reply) => reply.type('text/css; charset=utf-8').send(STYLE));

  app.get<Asking>('/', async ({ query: { q, page } }, reply) => {
    const text = textOf(q).trim();
    const startedMs = performance.now();
    reply.type('text/html; charset=utf-8');
    if (text === '') return homePage(coordinator.status());
    try {
      const query = parseQuery(text, textOf(page));
      const answer = await coordinator.search(query);
      return resultsPage(text, { words: query.words, answer, elapsedMs: performance.now() - startedMs });
    } catch (error) {
      if (!(error instanceof HttpError || error instanceof QueryError)) throw error;
      reply.code(error.statusCode);
      return errorPage(text.slice(0, MAX_QUERY_BYTES), error.message);
    }
  });
}
