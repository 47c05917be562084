// Counts the orders of each country, for which it needs one field of ten.

export function mapleRow(row, emit) {
  emit(row.country, 1);
}

export const juice = 'sum';
