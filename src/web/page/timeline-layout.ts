// Lays a job's attempts out for the timeline. Each node gets a band, with as many lanes as it ran attempts at once.

import { compareNaturally } from './format.ts';
import type { Attempt } from './job-analysis.ts';

const WANTED_HEIGHT = 380;
const MAX_LANE_HEIGHT = 22;
const MIN_BAND_HEIGHT = 16;
const BAND_PADDING = 5;

export interface Bar {
  attempt: Attempt;
  top: number;
  height: number;
}

interface Band {
  node: string;
  top: number;
  height: number;
}

export interface Layout {
  bands: Band[];
  /** The lanes are listed from the top down, and the bars of each in order of time. */
  lanes: Bar[][];
  height: number;
}

function packIntoLanes(attempts: Attempt[]): Attempt[][] {
  const lanes: Attempt[][] = [];
  for (const attempt of attempts.toSorted((a, b) => a.startedMs - b.startedMs)) {
    const isFree = (last: Attempt): boolean => last.startedMs + last.durationMs <= attempt.startedMs;
    const lane = lanes.find((each) => isFree(each.at(-1)!));
    if (lane) lane.push(attempt);
    else lanes.push([attempt]);
  }
  return lanes;
}

export function layOut(attempts: Attempt[]): Layout {
  const nodes = [...Map.groupBy(attempts, ({ node }) => node)]
    .sort(([a], [b]) => compareNaturally(a, b))
    .map(([node, ofNode]) => ({ node, lanes: packIntoLanes(ofNode) }));
  const laneCount = nodes.reduce((total, { lanes }) => total + lanes.length, 0);
  const evenHeight = Math.min(MAX_LANE_HEIGHT, Math.floor(WANTED_HEIGHT / laneCount));
  const layout: Layout = { bands: [], lanes: [], height: 0 };
  for (const { node, lanes } of nodes) {
    const height = Math.max(evenHeight, Math.ceil(MIN_BAND_HEIGHT / lanes.length));
    const band = { node, top: layout.height, height: height * lanes.length + 2 * BAND_PADDING };
    for (const [index, lane] of lanes.entries())
      layout.lanes.push(
        lane.map((attempt) => ({ attempt, top: band.top + BAND_PADDING + index * height, height })),
      );
    layout.bands.push(band);
    layout.height += band.height;
  }
  return layout;
}

/** The bar that is under way at that time, or else the closest. */
export function nearestIn(lane: Bar[], timeMs: number): { bar: Bar; distanceMs: number } {
  const distanceOf = ({ attempt: { startedMs, durationMs } }: Bar): number =>
    Math.max(0, startedMs - timeMs, timeMs - startedMs - durationMs);
  const bar = lane.reduce((best, each) => (distanceOf(each) < distanceOf(best) ? each : best));
  return { bar, distanceMs: distanceOf(bar) };
}

/** Returns the bar that an arrow key, Home or End moves to, or undefined for any other key. */
export function stepFrom({ lanes }: Layout, from: Bar, key: string): Bar | undefined {
  const row = lanes.findIndex(([first]) => first?.top === from.top);
  const lane = lanes[row] ?? [];
  const index = lane.indexOf(from);
  const across = (other: Bar[] | undefined): Bar =>
    other ? nearestIn(other, from.attempt.startedMs + from.attempt.durationMs / 2).bar : from;
  if (key === 'ArrowLeft') return lane[index - 1] ?? from;
  if (key === 'ArrowRight') return lane[index + 1] ?? from;
  if (key === 'ArrowUp') return across(lanes[row - 1]);
  if (key === 'ArrowDown') return across(lanes[row + 1]);
  return key === 'Home' ? lane[0] : key === 'End' ? lane.at(-1) : undefined;
}
