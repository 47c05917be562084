// Joins each key's values with commas. That is associative but not commutative, so any change of order shows.

export function maple(line, emit) {
  const [key, value] = line.split('=');
  emit(key, value);
}

export function juice(key, values, emit) {
  emit(key, [...values].join(','));
}

export const combine = juice;
