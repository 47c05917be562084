// Keeps the large orders that have not come back, which are about a fifth of all.

export function mapleRow(row, emit) {
  if (row.amount > 750 && row.status !== 'returned') emit(row);
}
