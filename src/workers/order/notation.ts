// The notation of `--order-by` and `--sort-values-by`: `2nr,1` for the fields of lines, and `amount:nr` for JSON rows.

export interface OrderField {
  /** A position from 1, or the name of a field of a JSON row. */
  field: number | string;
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
