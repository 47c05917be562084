// What a cluster case reports: figures, each with the samples behind it and the target that it is held to.

import { median } from '../measure.ts';

export type Unit = 's' | 'x' | 'KiB' | 'MiB' | '%' | 'µs' | '';

export interface Bound {
  relation: 'at least' | 'at most' | 'under' | 'over';
  limit: number;
}

export interface Figure {
  measure: string;
  unit: Unit;
  /** Absent when a peer that it needs is missing. */
  value?: number;
  samples?: number[];
  required?: Bound & { met?: boolean };
}

const HOLDS: Record<Bound['relation'], (value: number, limit: number) => boolean> = {
  'at least': (value, limit) => value >= limit,
  'at most': (value, limit) => value <= limit,
  under: (value, limit) => value < limit,
  over: (value, limit) => value > limit,
};

export const atLeast = (limit: number): Bound => ({ relation: 'at least', limit });
export const atMost = (limit: number): Bound => ({ relation: 'at most', limit });
export const under = (limit: number): Bound => ({ relation: 'under', limit });
export const over = (limit: number): Bound => ({ relation: 'over', limit });

export function figure(measure: string, value: number | undefined, unit: Unit, bound?: Bound): Figure {
  const met = bound && value !== undefined ? HOLDS[bound.relation](value, bound.limit) : undefined;
  return { measure, unit, value, required: bound && { ...bound, met } };
}

export function medianTime(measure: string, samples: number[], bound?: Bound): Figure {
  return { ...figure(measure, samples.length > 0 ? median(samples) : undefined, 's', bound), samples };
}

/** Reports the worst run, because a deadline has to hold every time. */
export function worstTime(measure: string, samples: number[], bound: Bound): Figure {
  return { ...figure(`${measure} (worst)`, Math.max(...samples), 's', bound), samples };
}

export function ratio(measure: string, above: number[], below: number[], bound?: Bound): Figure {
  const isKnown = above.length > 0 && below.length > 0;
  return figure(measure, isKnown ? median(above) / median(below) : undefined, 'x', bound);
}
