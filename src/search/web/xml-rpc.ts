// XML-RPC, as far as `GoogleWebService.search(query, page)` needs it. Every error is answered with a fault.

import { XmlElement, parseXml } from '@rgrove/parse-xml';
import { causeOf, quote } from '../../base/index.ts';
import { QueryError, parseQuery, type Query, type Result, type Search } from '../master/query.ts';
import { markup, type Markup } from './markup.ts';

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

export async function answerXmlRpc(body: Buffer, search: Search): Promise<string> {
  let outcome;
  try {
    const values = (await search(queryOf(body))).results.map(resultOf);
    outcome = markup`<params><param><value><array><data>${values}</data></array></value></param></params>`;
  } catch (error) {
    outcome = faultOf(error);
  }
  return markup`<?xml version="1.0" encoding="UTF-8"?>\n<methodResponse>${outcome}</methodResponse>\n`.text;
}
