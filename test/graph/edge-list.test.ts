import { renameSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { textOf } from '../../src/cli/graph/import-export.ts';
import { EdgeListReader, parseColumns } from '../../src/graph/edge-list.ts';
import { openInputs } from '../../src/jobs/inputs.ts';
import { localFileSystem } from '../../src/storage/local.ts';
import { parseLocation } from '../../src/storage/location.ts';
import { listSources } from '../../src/storage/storage.ts';
import { temporaryFolder } from '../support/folders.ts';

function read(text: string, columns?: string, pieceLength = text.length, name = 'in'): string[] {
  const edges: string[] = [];
  const reader = new EdgeListReader(name, columns ? parseColumns(columns) : undefined, (a, b) =>
    edges.push(`${a}-${b}`),
  );
  for (let at = 0; at < text.length; at += pieceLength) reader.write(text.slice(at, at + pieceLength));
  reader.end();
  return edges;
}

const MATRIX = '%%MatrixMarket matrix coordinate';

test.each([
  ['spaces, with no last line end', '1 2\n  3   4'],
  ['tabs under comments', '# Nodes: 4 Edges: 2\n# From\tTo\n1\t2\n3\t4\n'],
  ['% comments', '% sym unweighted\n% 2 4 4\n1 2\n3 4\n'],
  ['commas, a header and CRLF', 'node_1,node_2\r\n1,2\r\n3, 4\r\n'],
  ['lone CRs', 'source target\r1 2\r3 4\r'],
  ["a spreadsheet's semicolons and empty rows", 'sep=;\nFrom node;To node;\n;;\n1;2;\n\n3;4;\n'],
  ['quotes', '"a","b"\n"1","2"\n"3","4"\n'],
  ['zeros in front, and a comment behind', '01 002 # the first\n3 4\t\n'],
  ['a weight', '1 2 0.5\n3 4 1e-3\n', '1,2'],
  ['columns by number, among text', 'x,"Doe, J",2,1\n,#3 won,4,3\n', '4,3'],
  ['line ends inside quotes', '1,2,"a; ""b""\n5,6,c\r# d\r\n"\n3,4,"e\nf","g\n7,8,h"\n', '1,2'],
  ['line ends inside quotes, before the ids', '"a\nb",from,to\n"c\n5,6,7",1,2\n,3,4\n', 'from,to'],
  ['inch marks', '5" nail,6" nail,1,2,9\nhe said "hi,,3,4\n', '3,4'],
  ['ids from floating point', 'a,b\n1.0,2.\n3.000000000000000000e+00,+0.4E1\n'],
  ['three decimals throughout', '1.000 2.000\n3.000 4.000\n'],
  ['a rectangular matrix', `${MATRIX} real general\n% 1 1\n\n 3 4 2\n1 2 -0.5\n%\n3\t4 0\n\n`],
  ['a matrix, with --columns', `${MATRIX} complex general\r\n3 4 2\r\n1 2 1 0\r\n3 4 0 1`, '1,2'],
  ['a symmetric pattern', '%MatrixMarket Matrix Coordinate Pattern Symmetric\n4 4 2\n1 2\n3 4\n'],
  ['two matrices', `${MATRIX} pattern general\n1 2 1\n1 2\n${MATRIX} integer general\n3 4 1\n3 4 7\n`],
  ['columns by name', 'when\tSource\tTarget\n1 May, noon\t1\t2\n\t3\t4\n', 'source,target'],
])('%s', (_name, text, columns?: string) => {
  expect(read(text, columns)).toEqual(['1-2', '3-4']);
  expect(read(text, columns, 1)).toEqual(['1-2', '3-4']);
});

test('ids are exact up to the last of 64 bits', () => {
  expect(read('18446744073709551615 9007199254740993\n')).toEqual(['18446744073709551615-9007199254740993']);
  expect(read('1\t\t18446744073709551615\n')).toEqual(['1-18446744073709551615']);
});

test('ids with a point or an exponent are exact too', () => {
  expect(read('1e3 1.5E+3\n1e19 18446744073709551615.0\n0.0 1.234567e6\n')).toEqual([
    '1000-1500',
    '10000000000000000000-18446744073709551615',
    '0-1234567',
  ]);
});

test('an .mtx file without its banner is a matrix if it begins with a size', () => {
  for (const text of ['3 4 2\n1 2\n3 4\n', '1 2\n3 4\n'])
    expect(read(text, '1,2', 1, 'a.mtx.gz')).toEqual(['1-2', '3-4']);
});

test.each([
  ['1 2 3\n', /in, line 1 has 3 columns.*--columns 1,2/],
  ['# c\r\n1 2\r\n\r\n3 x\r\n', /in, line 4: "x" is no id/],
  ['1,2\n#N/A,3\n', /line 2: "#N\/A" is no id/],
  ['#REF!\t3\n', /line 1: "#REF!" is no id/],
  ['1 x\n', /line 1: "x" is no id/],
  ['-1 -2\n', /line 1: "-1" is no id/],
  ['1.5,2.0\n', /line 1: "1.5" is no id/],
  ['1e-1 2\n', /"1e-1" is no id/],
  ['1e20 2\n', /"1e20" is no id/],
  ['1.23457E+11,2\n', /line 1: "1.23457E\+11" may have been rounded/],
  ['9007199254740992.0 2\n', /may have been rounded/],
  ['1.000;2.000\n3;4\n', /line 1: "1.000" may have a separator of thousands/],
  ['3;4\n5;2.000\n', /line 2: "2.000" may have a separator of thousands/],
  ['%%MatrixMarket matrix array real general\n2 2\n1\n0\n0\n1\n', /line 1 .*"array".*"coordinate"/],
  ['%%MatrixMarket vector coordinate real general\n2 1\n1 1\n', /line 1 begins a Matrix Market vector/],
  [`${MATRIX} pattern general\n`, /banner, but no matrix/],
  [`${MATRIX} pattern general\n1 2\n`, /line 2 should give the matrix's rows, columns and entries/],
  [`${MATRIX} pattern general\n3 4 2\n1 2\n`, /line 2 gives the matrix's entries as 2, but it has 1 line/],
  [`${MATRIX} pattern general\n3 4 1\n4 3\n`, /line 3 lies outside the matrix/],
  ['1,000\t2,000\n', /line 1: "1,000" is no id/],
  ['1,,2\n', /line 1 has 3 columns/],
  ['1 18446744073709551616\n', /"18446744073709551616" is no id/],
  ['ann bob\ncy di\n', /line 2: "cy" is no id/],
  ['1,2,x\n3,4,"a\n5,6,b\n', /line 2 opens a quoted field that does not end/, '1,2'],
  ['1\t2\t"a\n3\t4\t"b\n', /line 1 opens a quoted field that does not end/, '1,2'],
  ['\0\0\x001 2\n', /line 1: .* is no id/],
  ['1 2\n3\n', /line 2 lacks one of its two ids/],
  ['1 2\n', /line 1 lacks one of its two ids/, '1,3'],
  ['a,b\n1,2\n', /line 1 is no header with a column "c"/, 'a,c'],
  ['1 2\n', /--columns must be two different columns/, '0,1'],
])('%j is refused', (text, message, columns?: string) => {
  expect(() => read(text, columns)).toThrow(message);
  expect(() => read(text, columns, 1)).toThrow(message);
});

test('a file that is replaced after it was listed is not read in its place', async () => {
  const folder = temporaryFolder({ a: '1 2\n', b: '3 4\n' });
  const { signal } = new AbortController();
  const [file] = await openInputs(
    await listSources(localFileSystem, [parseLocation(join(folder, 'a'))], { signal }),
    undefined,
    folder,
    signal,
  );
  renameSync(join(folder, 'b'), join(folder, 'a'));
  await expect(Array.fromAsync(textOf(file!, () => undefined))).rejects.toThrow(/\/a was replaced/);
});

test('a line without end is refused at its limit', () => {
  expect(() => read(`1 2\n${'7'.repeat(3_000_000)}`, undefined, 500_000)).toThrow(
    /line 2 is over 1.0 MiB long/,
  );
});
