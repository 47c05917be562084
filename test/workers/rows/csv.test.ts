import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { inFolder } from '../in-process.ts';
import { CsvFile, type Found, type Reading } from './csv-files.ts';

/** Reads the file whole, and checks that cuts change nothing. */
function read(content: string | Buffer, reading?: Reading): Promise<Found[]> {
  return inFolder(async (folder) => {
    const file = new CsvFile(folder, content, reading);
    const whole = await file.read();
    const count = Math.min(file.sizeBytes, file.sizeBytes > MIB ? 2 : 60);
    const cuts = Array.from({ length: count }, (_, index) => Math.floor((index * file.sizeBytes) / count));
    expect(JSON.stringify(await file.read(cuts)) === JSON.stringify(whole)).toBe(true);
    return whole;
  });
}

async function rowsOf(content: string | Buffer, reading?: Reading): Promise<unknown[]> {
  return (await read(content, reading)).map((row) => ('json' in row ? JSON.parse(row.json) : row));
}

const CLEAN = [
  { id: '007', city: 'Zürich' },
  { id: '8', city: 'Oslo' },
];

describe('a file as users save it reads like a clean one', () => {
  const text = 'id,city\n007,Zürich\n8,Oslo\n';
  test.each<[string, string | Buffer, Reading?]>([
    ['semicolons', text.replaceAll(',', ';')],
    ['bars', text.replaceAll(',', '|')],
    ['TABs in a .csv', text.replaceAll(',', '\t')],
    ['commas in a .TSV', text, { name: 'rows.TSV' }],
    ['another delimiter', text.replaceAll(',', ':'), { delimiter: ':', name: 'rows.txt' }],
    ['any name', text, { name: 'rows.dat', format: 'csv' }],
    ['a BOM before a quoted name', `\ufeff"id"${text.slice(2)}`],
    ['UTF-16', Buffer.from(`\ufeff${text}`, 'utf16le')],
    ['Windows-1252', Buffer.from(`Café\n${text}`, 'latin1'), { encoding: 'windows-1252', skipRows: 1 }],
    ['gzip with a BOM', gzipSync(`\ufeff${text}`), { name: 'rows.CSV.gz' }],
    ['CRLF', text.replaceAll('\n', '\r\n')],
    ['CRLF made twice', text.replaceAll('\n', '\r\r\n')],
    ['CR', text.replaceAll('\n', '\r')],
    ['no last line end', text.trimEnd()],
    ["DOS's end mark", `${text}\x1a`],
    ['empty rows', '\n,\n  \nid,city\n\n007,Zürich\n,\n"",""\n \t\n8,Oslo\n,,,\n\n'],
    ['a trailing delimiter', text.replaceAll('\n', ',\n')],
    ['one on the header only', text.replace('\n', ',,\n')],
    ['one on the rows only', 'id,city\n007,Zürich,\n8,Oslo,\n'],
    ["Excel's sep= line", `sep=:\r\n${text.replaceAll(',', ':')}`],
    ['that line skipped', `sep=,\n${text}`, { skipRows: 1 }],
    ['titles skipped', `"Sales\n2026";;\n"Top 5, by city\n\n${text}`, { skipRows: 2 }],
    ['a space after each comma', 'id, city\n007, Zürich \n8, "Oslo"\n'],
    ['aligned columns', 'id  | city\n007 | Zürich\n  8 | Oslo  \n'],
    ['a space after a name', text.replace('id,', 'id ,')],
    ['no header', '007;Zürich\n8;Oslo\n', { columns: ['id', 'city'] }],
    ['a header replaced', text.replace('id,city', 'x,x'), { columns: ['id', 'city'], skipRows: 1 }],
    ['fields selected', 'x,city,x,id\n"a""",Zürich,b,007\n,Oslo,,8\n', { select: ['id', 'city'] }],
  ])('%s', async (_title, content, reading) => {
    const found = await read(content, reading);
    expect(found.map((row) => ('json' in row ? row.json : row))).toEqual(
      CLEAN.map((row) => JSON.stringify(row)),
    );
  });
});

test.each<[string, string, unknown[], Reading?]>([
  ['a header alone gives no rows', 'a,b', [], { encoding: 'windows-1252' }],
  ['empty lines give no rows', '\n\r\n', []],
  [
    'unnamed columns are named by their place',
    ',a,,column1\n0,1,2,3\n',
    [{ column1_: '0', a: '1', column3: '2', column1: '3' }],
  ],
  [
    "pandas' index and one column is no title",
    ',a\n0,x\n1,y\n',
    [
      { column1: '0', a: 'x' },
      { column1: '1', a: 'y' },
    ],
  ],
  ['the rows choose among delimiters', 'a,b;c|d\n1;2\n', [{ 'a,b': '1', 'c|d': '2' }]],
  [
    'a comma and a space are part of a name',
    'item;price, EUR\nx;12,50\n',
    [{ item: 'x', 'price, EUR': '12,50' }],
  ],
  ['a quoted name hides a delimiter', 'a;"b,c"\n1;2,5\n', [{ a: '1', 'b,c': '2,5' }]],
  ['one column keeps "" and other delimiters', 'a\nx;y\n\n""\nz\n', [{ a: 'x;y' }, { a: '' }, { a: 'z' }]],
  ['one column of TSV may have a comma in its name', 'a, b\nx\n', [{ 'a, b': 'x' }], { name: 'rows.tsv' }],
  ['cells keep their spaces below a plain header', 'a,b\n x , y\n', [{ a: ' x ', b: ' y' }]],
  ['quoted cells keep theirs below any', 'a, b\n" x "," "" "\n', [{ a: ' x ', b: ' " ' }]],
  ['a quote inside a cell is text', 'a,b\n5" nail,"x"\n', [{ a: '5" nail', b: 'x' }]],
  ['--quote none keeps quotes', '"a\tb\n"x\t"y" z\n', [{ '"a': '"x', b: '"y" z' }], { quote: 'none' }],
  ['--newline lf keeps a CR', 'a,b\nx\r"y,z\n', [{ a: 'x\r"y', b: 'z' }], { newline: 'lf' }],
  [
    'a guard is taken off',
    `'=a,b,c,d\n"'=1""",''@x,'tis,'-5\n`,
    [{ '=a': '=1"', b: "'@x", c: "'tis", d: "'-5" }],
  ],
  ['--raw-cells keeps a guard', "'=a,b\n'=1,2\n", [{ "'=a": "'=1", b: '2' }], { rawCells: true }],
])('%s', async (_title, content, rows, reading) => {
  expect(await rowsOf(content, reading)).toEqual(rows);
});

test('__proto__ and numbers are names like any other', async () => {
  expect(await read('__proto__,2,1\nx,y,z\n')).toEqual([
    { line: 2, json: '{"__proto__":"x","2":"y","1":"z"}' },
  ]);
});

test('a bar in the second byte of a Shift JIS character is no delimiter', async () => {
  const content = Buffer.from('a|b\n\x83\x7c"|1\n\x83\x7c|2\n', 'latin1');
  expect(await rowsOf(content, { encoding: 'shift_jis' })).toEqual([
    { a: 'ポ"', b: '1' },
    { a: 'ポ', b: '2' },
  ]);
});

test('a row may have as many columns as the limit, and no more', async () => {
  const names = Array.from({ length: 100_000 }, (_, column) => `c${column}`);
  const [row] = await rowsOf(`${names.join()}\n${names.join()}\n`);
  expect(Object.values(row as object)).toEqual(names);
  await expect(read(`${names.join()},x\n`)).rejects.toThrow('more than 100000 columns');
});

test.each<[string, string | Buffer, RegExp, Reading?]>([
  ['a title', 'Sales\n\na;b\n1;2\n', /^rows.csv, line 1: "Sales" looks like a title.*--skip-rows 2\./],
  ['a padded title', '\nSales,,\nMay,,\na,b,c\n1,2,3\n', /^rows.csv, line 2: .*--skip-rows 3\./],
  ['one column with commas', 'amount\n12,50\n13,20\n', /one column, add --delimiter ';'/],
  ['two columns of one name', 'a,b,a\n1,2,3\n', /line 1: Columns 1 and 3 are both named "a".*--columns/],
  ['two delimiters that fit', 'a,b;c\n1,2;3\n', /line 1: .*ambiguous.*--delimiter , or --delimiter ';'/],
  [
    'a missing field',
    'a,b\n1,2\n',
    /line 1: .*no field "c"\. Its fields are "a", "b"\..*--select/,
    { select: ['c'] },
  ],
  [
    'two names in other cases',
    'AMOUNT,Amount\n1,2\n',
    /no field "amount".*Did you mean "AMOUNT" or "Amount"/,
    { select: ['amount'] },
  ],
  ['a near miss', 'a, Amounts\n1,2\n', /no field "amount".*Did you mean "Amounts"/, { select: ['amount'] }],
  ['an open quote in the header', 'a,"b\n1,2\n', /column 2 is never closed.*--quote none.*--skip-rows 1/],
  ['a header in Latin-1', Buffer.from('é,b\n1,2\n', 'latin1'), /line 1: The header is not UTF-8.*--encoding/],
  ['UTF-16 with no mark', Buffer.from('a,b\n1,2\n', 'utf16le'), /--encoding utf-16le/],
  ['a header with no end', 'x'.repeat(33 * MIB), /does not end in the first 16.0 MiB/],
  ['a name that says no format', 'a,b\n', /rows.txt.*--format csv/, { name: 'rows.txt' }],
])('%s refuses the file', async (_title, content, message, reading) => {
  await expect(read(content, reading)).rejects.toThrow(message);
});

test.each<[string, string, RegExp]>([
  ['too few fields', '1', /has 1 field, but the header names 2.*--delimiter/],
  ['too many fields', '1,2,3', /has 3 fields, but the header names 2.*in quotes/],
  ['text after a closing quote', '"1"x,2', /Field 1 has text after its closing quote.*--quote none/],
  ['the same in a cell of two lines', '"1\n1"x,2', /on line 4, has text after it.*--quote none/],
  ['a quote that is never closed', '1,"2', /opens field 2 is never closed.*--quote none/],
  ['a byte that is not UTF-8', '\xff,2', /not UTF-8.*--encoding/],
])('a row with %s is bad, and the rows around it are read', async (_title, row, problem) => {
  const content = Buffer.from(`a,b\r\nx,y\r\n${row}\r\nv,""\r\nw,z`, 'latin1');
  const next = 3 + row.split('\n').length;
  expect(await read(content)).toEqual([
    { line: 2, json: '{"a":"x","b":"y"}' },
    { line: 3, record: Buffer.from(row, 'latin1').toString(), problem: expect.stringMatching(problem) },
    { line: next, json: '{"a":"v","b":""}' },
    { line: next + 1, json: '{"a":"w","b":"z"}' },
  ]);
});

test('a stray quote does not take the rows up to the next quote with it', async () => {
  expect(await rowsOf('a,b\n1,"x\n2,y\n3,"z"\n4,"v\nw"\n')).toEqual([
    { line: 2, record: '1,"x', problem: expect.stringMatching(/next quote, on line 4.*--quote none/) },
    { a: '2', b: 'y' },
    { a: '3', b: 'z' },
    { a: '4', b: 'v\nw' },
  ]);
});

test('rows that are all wider than the first name --skip-rows', async () => {
  const [first] = await read('Sales, 2026\n0;1;2\n1;2;3\n');
  expect(first).toMatchObject({
    line: 2,
    problem: expect.stringMatching(/If line 1 is a title, add --skip-rows 1\./),
  });
});

test('a row past the limit is bad, and so is a quote that is open for that long', async () => {
  const long = 'x'.repeat(33 * MIB);
  const found = await read(`a,b\n${long},${long}\n1,"x\n2,${long}\n3,${long}\n4,"y"\n`, { select: ['a'] });
  expect(found).toMatchObject([
    { line: 2, problem: expect.stringContaining('longer than 64.0 MiB') },
    { line: 3, record: '1,"x', problem: expect.stringMatching(/not closed within 64.0 MiB.*--quote none/) },
    { line: 4, json: '{"a":"2"}' },
    { line: 5, json: '{"a":"3"}' },
    { line: 6, json: '{"a":"4"}' },
  ]);
});

test('a row whose JSON is past the limit for a line is bad', async () => {
  expect(await read(`a,b\n1,${'\x01'.repeat(11 * MIB)}\n2,y\n`)).toMatchObject([
    { line: 2, problem: expect.stringContaining('As JSON the row is longer than 64.0 MiB') },
    { line: 3, json: '{"a":"2","b":"y"}' },
  ]);
});

describe('a row that fits the table but is no part of it', () => {
  test.each<[string, string, RegExp]>([
    ['a title and a date', 'Exported;2026-01-05\nid;amount\n1;5\n', /line 1: .*title.*--skip-rows 1\./],
    ['the same above text', 'Exported;2026-01-05\nname;city\nAda;Oslo\n', /title.*--skip-rows 1\./],
    ['two such rows', 'Report:,Sales\nBy:,Ada\nid,amount\n1,5\n', /title.*--skip-rows 2\./],
    ['a title above an empty row', 'Shop,Sales\n,\nid,amount\n1,5\n2,6\n', /title.*--skip-rows 2\./],
    ['a title in the second cell', ',Sales\nid,amount\n1,5\n', /title.*--skip-rows 1\./],
    ['a title that no row fits', 'Sales, 2026\na;b;c\n1;2;3\n', /line 1: .*title.*--skip-rows 1\./],
    [
      'two that the table does not fit',
      'By,Ada\nOn,Monday\na,b,c\n1,2,3\n4,5,6\n',
      /line 3 has.*--skip-rows 2\./,
    ],
    ['no header, by a price', 'Ada,12.50\nBo,3\nCy,4\n', /line 1: .*"12.50".*2 fields with --columns/],
    ['no header, by a date', '1,2026-01-05\n2,2026-01-06\n3,2026-01-07\n', /like data.*--columns/],
  ])('%s refuses the file, unless --skip-rows 0 vouches for it', async (_title, content, message) => {
    await expect(read(content)).rejects.toThrow(message);
    expect(await read(content, { skipRows: 0 })).toHaveLength(content.match(/^.*\w.*$/gm)!.length - 1);
  });

  test.each([
    'name,amount\nAda,oops\nBo,5\nCy,6\n',
    'country,2025\nNO,n/a\nDE,5\nSE,6\n',
    'country,2026-01-05,2026-01-06\nNO,1,2\nDE,3,4\n',
    'name,0.25,0.5,0.75\na,1,2,3\nb,1,2,3\n',
    'name,10,2\na,1,2\nb,3,4\n',
    'name,amount\r\r\nAda,oops\r\r\nBo,5\r\r\n',
    'word,count\nthe,9\ntotal,5\n',
    'name,amount\nTotal,5\nAda,6\n',
    'name,city,amount\nAda,Oslo,5\nBo Berg,,\n',
  ])('%j is an ordinary table', async (content) => {
    expect(await read(content)).toHaveLength(content.match(/^.*\w.*$/gm)!.length - 1);
  });

  const table = 'id,note,amount\r\n1,"a\nb",5\r\n2,c,6\r\n';
  test.each<[string, number, number]>([
    ['Total,,11', 5, 1],
    [',,\r\n,Grand Total,"$1,100.00"\r\n\r\nMade by a tool\r\n,,\r\n', 6, 2],
    ['\r\nMade by a tool,,\r', 6, 1],
  ])('the footer %j is named or passed at every cut', async (footer, line, count) => {
    const readCut = (cut, reading = {}) =>
      inFolder((folder) => new CsvFile(folder, table + footer, reading).read([cut]));
    const clean = await read(table);
    for (let cut = 0; cut < table.length + footer.length; cut++) {
      await expect(readCut(cut)).rejects.toThrow(
        new RegExp(`^rows.csv, line ${line}: .*footer.*--skip-footer ${count}\\.`),
      );
      expect(await readCut(cut, { skipFooter: count })).toEqual(clean);
    }
    expect(await read(table + footer, { skipFooter: 0 })).toHaveLength(2 + count);
  });

  test('a footer is found and passed at the end of a long compressed file', async () => {
    const content = gzipSync(`a,b\n${'1234567890,1234567890\n'.repeat(60_000)}Total,9\n`);
    await expect(read(content)).rejects.toThrow('line 60002: "Total"');
    expect(await read(content, { skipFooter: 1 })).toHaveLength(60_000);
  });
});
