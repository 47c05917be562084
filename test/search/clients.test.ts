// The ways to ask: JSON, XML-RPC and the query command. Documents and queries stay text in each.

import { get } from 'node:http';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { serverConfigOf } from '../../src/search/config.ts';
import { maplejuice, start } from '../support/command.ts';
import { writeFiles } from '../support/folders.ts';
import { expectedPage, numberedTexts } from './reference.ts';
import { Service, searchPath } from './service.ts';

const ODD_NAME = '<b>&"\u001b[1m.txt';
const TEXTS = {
  ...numberedTexts(25),
  [ODD_NAME]: 'odd ]]></string><script>&amp; \u001b]0;title\u0007\r\nnaïve 😀\uffff',
};
const service = new Service();

beforeAll(async () => void (await service.serve(await service.index(TEXTS, 2))));
afterAll(() => service.close());

const query = (...args: string[]) => maplejuice(['search', 'query', ...args], { cwd: service.folder });
const post = (body: string | Buffer) => fetch(`${service.url}/RPC2`, { method: 'POST', body });
const callOf = (...values: string[]) =>
  `<methodCall><methodName>GoogleWebService.search</methodName><params>${values.map((value) => `<param><value>${value}</value></param>`).join('')}</params></methodCall>`;

test.each([
  ['/search', 'The query is empty'],
  ['/search?q=+', 'The query is empty'],
  [searchPath('a '.repeat(2100)), 'The query is too long'],
  [searchPath('a'.repeat(1025)), 'A word of the query is too long'],
  ...['0', '-1', '1.5', 'x', '1e3', '9'.repeat(20), '1&page=2'].map((page) => [
    `/search?q=a&page=${page}`,
    'The page must be a whole number from 1',
  ]),
])('a bad request for JSON gets its reason (%#)', async (path, reason) => {
  expect(await service.get(path)).toEqual({ status: 400, body: { error: expect.stringContaining(reason) } });
});

test('a page past the end, and a query with no words, have no results', async () => {
  expect(await service.search('every', 2 ** 50)).toEqual({ total: 25, page: 2 ** 50, pages: 3, results: [] });
  expect(await service.search('?!')).toEqual({ total: 0, page: 1, pages: 0, results: [] });
});

test("Python's xmlrpc.client gets results and faults", async () => {
  const script = `
import json, sys, xmlrpc.client
search = xmlrpc.client.ServerProxy(sys.argv[1]).GoogleWebService.search
answers = [search('every mod2 mod3', 2), search('NA\\u00cfVE <&>', 1), search('every', 9)]
try:
    search('', 1)
except xmlrpc.client.Fault as fault:
    answers.append([fault.faultCode, fault.faultString])
print(json.dumps(answers))`;
  const { stdout, stderr } = await start(['python3', '-c', script, `${service.url}/RPC2`]).outcome;
  expect(stderr).toBe('');
  const odd = {
    position: 0,
    relevance: 1,
    file: '<b>&"\ufffd[1m.txt',
    snippet: 'odd ]]></string><script>&amp; \ufffd]0;title\ufffd\r\nnaïve 😀\ufffd',
  };
  expect(JSON.parse(stdout)).toEqual([
    expectedPage(TEXTS, 'every mod2 mod3', 2).results,
    [odd],
    [],
    [-32602, expect.stringContaining('empty')],
  ]);
});

test.each([
  ['', -32700],
  ['<methodCall><methodName>', -32700],
  ['<a>'.repeat(20_000), -32700],
  [`<!DOCTYPE a [<!ENTITY e "every">]>${callOf('&e;', '<int>1</int>')}`, -32700],
  ['<html/>', -32600],
  ['<methodCall><methodName>&lt;other</methodName></methodCall>', -32601],
  [callOf(), -32602],
  [callOf('<int>1</int>', '<int>1</int>'), -32602],
  [callOf('every', '<int>0</int>'), -32602],
])('a bad call gets a fault (%#)', async (body, code) => {
  expect(await (await post(body)).text()).toContain(`<name>faultCode</name><value><int>${code}</int>`);
});

test('a call may declare its encoding, and leave out types and the page', async () => {
  const body = Buffer.from(`<?xml version="1.0" encoding="ISO-8859-1"?>\r\n${callOf('naïve')}`, 'latin1');
  expect(await (await post(body)).text()).toContain('<name>relevance</name><value><double>1</double>');
});

test('an oversized request is refused, with the limit', async () => {
  const response = await post(callOf('a'.repeat(70_000)));
  expect([response.status, await response.json()]).toEqual([
    413,
    { error: 'A request may be 64.0 KiB at most.' },
  ]);
  expect((await fetch(service.url + searchPath('a'.repeat(20_000)))).status).toBe(431);
});

test('the master answers to the names that its settings give it, and to no other', async () => {
  const named = new Service();
  onTestFinished(() => named.close());
  const { hostNames } = serverConfigOf({
    GCARole: 'master',
    GCAMaster: 'vm1.test:9000',
    GCA_Master_IP: 'Search.test',
  });
  await named.startMaster({ hostNames });
  const statusFor = (host: string) =>
    new Promise((resolve) =>
      get(`${named.url}/status`, { headers: { host } }, (reply) => resolve(reply.resume().statusCode)),
    );
  expect(await Promise.all(['vm1.test:7480', 'search.test', 'other.test'].map(statusFor))).toEqual([
    200, 200, 403,
  ]);
});

test('search query prints a page, as text or as JSON, and finds the master by a flag, a file or keys', async () => {
  const { httpPort } = service.master;
  const server = ['--server', `127.0.0.1:${httpPort}`];
  writeFiles(service.folder, { 'client.conf': `GCA_Master_IP=127.0.0.1\nGCA_Master_PORT=${httpPort}\n` });
  const [text, json, past, empty, down, dashed, keyed] = await Promise.all([
    query('odd', 'only7', 'naïve', ...server),
    query('every mod2', '--page', '2', '--json', '--config', join(service.folder, 'client.conf')),
    query('-GCA_Master_PORT', String(httpPort), 'every', '--page', '4'),
    query('', ...server),
    query('every', '--server', `127.0.0.1:${service.master.port}`),
    query('--json', ...server, '--', '--only7', '-node', 'odd'),
    query('--json', '-GCA_Master_PORT', String(httpPort), '--', '-GCA_Master_PORT=1', 'odd'),
  ]);
  expect(text.stdout.split('\n')).toEqual([
    ' 1. <b>&"\\x1b[1m.txt (67%)',
    '    odd ]]></string><script>&amp; \\x1b]0;title\\x07 naïve 😀\uffff',
    ' 2. part-1/7.txt (33%)',
    '    Every only7, mod7.',
    '',
  ]);
  expect(text.stderr).toBe('2 documents, page 1 of 1.\n');
  expect(JSON.parse(json.stdout)).toEqual(expectedPage(TEXTS, 'every mod2', 2));
  expect(JSON.parse(dashed.stdout)).toEqual(expectedPage(TEXTS, 'only7 node odd'));
  expect(JSON.parse(keyed.stdout)).toEqual(expectedPage(TEXTS, 'gca master port 1 odd'));
  expect(past).toMatchObject({
    status: 0,
    stdout: '',
    stderr: expect.stringContaining('There is no page 4'),
  });
  expect(empty).toMatchObject({ status: 2, stderr: expect.stringContaining('The query is empty') });
  expect(down).toMatchObject({ status: 3, stderr: expect.stringContaining('No search master answers') });
});
