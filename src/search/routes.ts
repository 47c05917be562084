// What the master serves to clients: JSON, XML-RPC and the search page.

import { XmlElement, parseXml } from '@rgrove/parse-xml';
import { causeOf, quote } from '../base/index.ts';
import { HttpError, type HttpApp } from '../net/http-app.ts';
import { markup, type Markup } from './markup.ts';
import type { Coordinator } from './master.ts';
import { STYLE, errorPage, homePage, resultsPage } from './page.ts';
import { MAX_QUERY_BYTES, QueryError, parseQuery, type Query, type Result, type Search } from './query.ts';

interface QueryRoute {
  Querystring: Record<string, string | string[] | undefined>;
}

/** A parameter that is repeated gives more words, or a page that is no number. */
function textOf(parameter: string | string[] = ''): string {
  return [parameter].flat().join(' ');
}

export function addRoutes(app: HttpApp, coordinator: Coordinator): void {
  app.get<QueryRoute>('/search', ({ query }) =>
    coordinator.search(parseQuery(textOf(query.q), textOf(query.page))),
  );

  app.get('/status', () => coordinator.status());

  // XML-RPC clients send various content types, so every body is taken as it is.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, body, done) => done(null, body));
  app.post<{ Body: Buffer | undefined }>('/RPC2', ({ body = Buffer.alloc(0) }, reply) => {
    reply.type('text/xml; charset=utf-8');
    return answerXmlRpc(body, (query) => coordinator.search(query));
  });

  app.get('/search.css', (_request, reply) => reply.type('text/css; charset=utf-8').send(STYLE));

  app.get<QueryRoute>('/', async ({ query: { q, page } }, reply) => {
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

const METHOD = 'GoogleWebService.search';

/** The codes that XML-RPC libraries have agreed on. */
const FAULT_CODES = {
  malformed: -32700,
  invalid: -32600,
  method: -32601,
  parameters: -32602,
  server: -32500,
};

class Fault extends Error {
  readonly code: number;

  constructor(kind: keyof typeof FAULT_CODES, message: string) {
    super(message);
    this.code = FAULT_CODES[kind];
  }
}

function childrenOf(parent: XmlElement | undefined, name?: string): XmlElement[] {
  const elements = (parent?.children ?? []).filter((child) => child instanceof XmlElement);
  return elements.filter((child) => name === undefined || child.name === name);
}

/** The parser loads no DTD and expands no entity that one defines. */
function parseCall(body: Buffer): XmlElement {
  let root;
  try {
    const encoding = /^<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)/.exec(body.toString('latin1', 0, 100))?.[1];
    root = parseXml(new TextDecoder(encoding, { fatal: true }).decode(body)).root;
  } catch (error) {
    throw new Fault(
      'malformed',
      `The request is not well-formed XML: ${causeOf(error).split('\n', 1).join('')}.`,
    );
  }
  if (root?.name !== 'methodCall') throw new Fault('invalid', 'The request is not an XML-RPC methodCall.');
  return root;
}

/** A value with no type is a string. */
function scalarOf(parameter: XmlElement | undefined, types: string[]): string | undefined {
  const [value] = childrenOf(parameter, 'value');
  const [typed] = childrenOf(value);
  return typed === undefined ? value?.text : types.includes(typed.name) ? typed.text : undefined;
}

function queryOf(body: Buffer): Query {
  const call = parseCall(body);
  const name = childrenOf(call, 'methodName')[0]?.text.trim() ?? '';
  if (name !== METHOD)
    throw new Fault('method', `There is no method ${quote(name)}. Call ${METHOD}(query, page).`);
  const [first, second, third] = childrenOf(childrenOf(call, 'params')[0], 'param');
  const text = scalarOf(first, ['string']);
  const page = second ? scalarOf(second, ['int', 'i4', 'i8', 'string']) : '1';
  if (text === undefined || page === undefined || third)
    throw new Fault('parameters', `${METHOD} takes a string, the query, and an integer, the page.`);
  return parseQuery(text, page);
}

function struct(members: Record<string, Markup>): Markup {
  const items = Object.entries(members).map(
    ([name, value]) => markup`<member><name>${name}</name><value>${value}</value></member>`,
  );
  return markup`<value><struct>${items}</struct></value>`;
}

function resultOf({ position, relevance, file, snippet }: Result): Markup {
  return struct({
    position: markup`<int>${position}</int>`,
    relevance: markup`<double>${relevance}</double>`,
    file: markup`<string>${file}</string>`,
    snippet: markup`<string>${snippet}</string>`,
  });
}

function faultOf(error: unknown): Markup {
  const isUsage = error instanceof QueryError;
  const code = error instanceof Fault ? error.code : FAULT_CODES[isUsage ? 'parameters' : 'server'];
  const members = {
    faultCode: markup`<int>${code}</int>`,
    faultString: markup`<string>${causeOf(error)}</string>`,
  };
  return markup`<fault>${struct(members)}</fault>`;
}

/** Implements as much XML-RPC as `GoogleWebService.search(query, page)` needs. Every error is answered with a fault. */
async function answerXmlRpc(body: Buffer, search: Search): Promise<string> {
  let outcome;
  try {
    const values = (await search(queryOf(body))).results.map(resultOf);
    outcome = markup`<params><param><value><array><data>${values}</data></array></value></param></params>`;
  } catch (error) {
    outcome = faultOf(error);
  }
  return markup`<?xml version="1.0" encoding="UTF-8"?>\n<methodResponse>${outcome}</methodResponse>\n`.text;
}
