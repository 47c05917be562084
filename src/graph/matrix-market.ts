// Reads a sparse matrix in Matrix Market's format: a banner, a line with its size, and then an entry on each line.
// An entry is an edge between its row and its column, whatever its value. The graph is undirected, so it makes no
// difference that a symmetric matrix lists only half of its entries.

import { OperationError, formatCount, quote } from '../base/index.ts';

/** Some collections write it with a single %. */
const BANNER = /^\s*%+\s*MatrixMarket\s+(matrix|vector)\b/i;
const SIZE = /^\s*(\d{1,20})\s+(\d{1,20})\s+(\d{1,15})\s*$/;

export function isBanner(line: string): boolean {
  return BANNER.test(line);
}

/** A file with such a name may have lost its banner, as to `grep -v %`, and still begin with its size. */
export function isBareSize(fileName: string, firstLine: string): boolean {
  return /\.mtx(\.\w+)?$/i.test(fileName) && SIZE.test(firstLine);
}

export function checkBanner(banner: string, where: string): void {
  const [, object, format] = /MatrixMarket\s+(\S+)\s*(\S*)/i.exec(banner) ?? [];
  if (object?.toLowerCase() !== 'matrix')
    throw new OperationError(`${where} begins a Matrix Market vector, which has no edges. Import a matrix.`);
  if (format?.toLowerCase() !== 'coordinate')
    throw new OperationError(
      `${where} begins a Matrix Market file in the form ${quote(format ?? '')}, which does not list rows and columns. ` +
        'Save the matrix as a sparse one, in the form "coordinate".',
    );
}

export class Matrix {
  readonly #where: string;
  readonly #rowCount: bigint;
  readonly #columnCount: bigint;
  readonly #entryCount: number;
  #readCount = 0;

  constructor(sizeLine: string, where: string) {
    const [, rows, columns, entries] = SIZE.exec(sizeLine) ?? [];
    if (rows === undefined || columns === undefined)
      throw new OperationError(
        `${where} should give the matrix's rows, columns and entries, but is ${quote(sizeLine)}. ` +
          'If the file is a plain list of edges, remove its MatrixMarket line.',
      );
    this.#where = where;
    this.#rowCount = BigInt(rows);
    this.#columnCount = BigInt(columns);
    this.#entryCount = Number(entries);
  }

  /** Counts an entry. False if it lies outside the matrix. */
  admit(row: string, column: string): boolean {
    this.#readCount++;
    return BigInt(row) <= this.#rowCount && BigInt(column) <= this.#columnCount;
  }

  outside(where: string): OperationError {
    return new OperationError(
      `${where} lies outside the matrix, which has ${this.#rowCount} rows and ${this.#columnCount} columns. ` +
        `Correct the entry, or the size at ${this.#where}.`,
    );
  }

  end(): void {
    if (this.#readCount === this.#entryCount) return;
    throw new OperationError(
      `${this.#where} gives the matrix's entries as ${this.#entryCount}, but it has ${formatCount(this.#readCount, 'line')} of them. ` +
        'Fetch the whole file again, or correct that number.',
    );
  }
}
