// Sends every line to one key, whose values outgrow memory. Juice hashes them as lines, so the result is the
// SHA-256 of the input file only if every value arrived, once and in order.

import { createHash } from 'node:crypto';

export function maple(line, emit) {
  emit('sha256', line);
}

export function juice(key, values, emit) {
  const hash = createHash('sha256');
  for (const value of values) hash.update(`${value}\n`);
  emit(key, hash.digest('hex'));
}
