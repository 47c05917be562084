// The notation of `--order-by` and `--sort-values-by`: `2nr,1` for the fields of lines, and `amount:nr` for JSON rows.

import { quote } from '../../base/index.ts';

export interface OrderField {
  /** A position from 1, or the name of a field of a JSON row. */
  field: number | string;
  /** Set for the name of a column of the output: where a line has it, if that has no JSON field of the name. */
  column?: number | undefined;
  isNumeric: boolean;
  isReversed: boolean;
}

const MAX_ORDER_FIELDS = 100;

function parseField(text: string): OrderField | undefined {
  const [, position, positionFlags] = /^(\d{1,6})([nr]*)$/i.exec(text) ?? [];
  // The last colon starts the flags, so `2024:` is the field named 2024, and `a:b:` the one named a:b.
  const [, name = text, nameFlags] = /^(.*):([nr]*)$/is.exec(text) ?? [];
  const field = position === undefined ? name.trim() : Number(position);
  const flags = (positionFlags ?? nameFlags ?? '').toLowerCase();
  if (field === 0 || field === '') return undefined;
  return { field, isNumeric: flags.includes('n'), isReversed: flags.includes('r') };
}

/** Returns undefined for a text that is not in the notation. */
export function parseOrder(text: string): OrderField[] | undefined {
  const fields = text.split(',').map((each) => parseField(each.trim()));
  return fields.length <= MAX_ORDER_FIELDS && fields.every((field) => field !== undefined)
    ? fields
    : undefined;
}

/** `example` is one of the lines that are being ordered. */
export function describeMissingField(
  flag: '--order-by' | '--sort-values-by',
  field: OrderField['field'],
  separator: string,
  example?: string,
): string {
  const subject = flag === '--order-by' ? 'line of the result' : 'value';
  const shown = example === undefined ? '' : ` One is ${quote(example)}.`;
  if (typeof field === 'string') {
    return (
      `${flag} names the field ${quote(field)}, but no ${subject} is a JSON row that has it.${shown} ` +
      'Name a field of the rows, or count the fields of plain lines, as in 2nr.'
    );
  }
  const between = separator === '\t' || separator === '' ? 'TABs, or else spaces,' : quote(separator);
  return `${flag} names field ${field}, but no ${subject} has so many.${shown} Fields have ${between} between them; --separator changes that.`;
}
