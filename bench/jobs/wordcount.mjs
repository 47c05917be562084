// Word count as a newcomer would write it: plain strings, with no thought for speed.

export function maple(line, emit) {
  for (const word of line.split(' ')) emit(word, 1);
}

export const combine = 'sum';

export function juice(key, values, emit) {
  let total = 0;
  for (const value of values) total += Number(value);
  emit(key, total);
}
