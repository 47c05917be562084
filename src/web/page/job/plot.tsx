// Draws the timeline. All bars of one colour are one path, so 10,000 attempts cost a handful of elements.

import type { VNode } from 'preact';
import type { Bar, Layout } from './lanes.ts';
import type { Attempt } from './phases.ts';

export const AXIS_HEIGHT = 24;
const TICK_SPACING = 90;
const TICK_STEPS_MS = [1, 2, 5, 10, 20, 50, 100, 200, 500]
  .concat([1, 2, 5, 10, 30].map((seconds) => seconds * 1000))
  .concat([1, 2, 5, 10, 30, 60, 120, 360, 720, 1440, 10_080].map((minutes) => minutes * 60_000));
const CHARACTER_WIDTH = 6.6;
const MIN_LABELLED_HEIGHT = 15;
/** Trouble must show even when it was over in less than a pixel. */
const MIN_TROUBLE_WIDTH = 4;

/** In the order of drawing, so that trouble lies on top. */
export const SHADES = ['maple', 'juice', 'other', 'killed', 'straggler', 'lost', 'failed'] as const;

export type Shade = (typeof SHADES)[number];

/** The stretch of time that is shown, across `width` pixels. */
export interface Scale {
  fromMs: number;
  toMs: number;
  width: number;
}

export function shadeOf({ state, kind, isStraggler }: Attempt): Shade {
  if (state === 'failed' || state === 'lost') return state;
  if (isStraggler) return 'straggler';
  if (state === 'killed') return state;
  return kind === 'maple' || kind === 'juice' ? kind : 'other';
}

export function xOf({ fromMs, toMs, width }: Scale, timeMs: number): number {
  return ((timeMs - fromMs) / (toMs - fromMs)) * width;
}

export function boxOf(
  { attempt, top, height }: Bar,
  scale: Scale,
): Record<'x' | 'y' | 'width' | 'height', number> {
  const x = Math.max(0, xOf(scale, attempt.startedMs));
  const width = Math.min(scale.width, xOf(scale, attempt.startedMs + attempt.durationMs)) - x;
  const least = SHADES.indexOf(shadeOf(attempt)) > SHADES.indexOf('killed') ? MIN_TROUBLE_WIDTH : 1;
  return {
    x,
    y: top,
    width: Math.max(least, width > 3 ? width - 1 : width),
    height: height > 5 ? height - 2 : height,
  };
}

function tickLabel(offsetMs: number, stepMs: number): string {
  if (stepMs < 60_000) return `${offsetMs / 1000} s`;
  return stepMs < 3_600_000 ? `${offsetMs / 60_000} min` : `${offsetMs / 3_600_000} h`;
}

function Axis({ scale, originMs, height }: { scale: Scale; originMs: number; height: number }): VNode {
  const { fromMs, toMs, width } = scale;
  const stepMs = TICK_STEPS_MS.find((step) => xOf(scale, fromMs + step) >= TICK_SPACING) ?? toMs - fromMs;
  const ticks: VNode[] = [];
  for (
    let offsetMs = Math.ceil((fromMs - originMs) / stepMs) * stepMs;
    originMs + offsetMs <= toMs;
    offsetMs += stepMs
  ) {
    const x = Math.round(xOf(scale, originMs + offsetMs)) + 0.5;
    ticks.push(
      <g class="tick">
        <line x1={x} x2={x} y1={0} y2={height + 4} />
        <text x={x} y={height + 17} text-anchor={x < 20 ? 'start' : x > width - 20 ? 'end' : 'middle'}>
          {tickLabel(offsetMs, stepMs)}
        </text>
      </g>,
    );
  }
  return <>{ticks}</>;
}

function labelOf(bar: Bar, scale: Scale): VNode | undefined {
  const { x, y, width, height } = boxOf(bar, scale);
  const { task } = bar.attempt;
  if (bar.height < MIN_LABELLED_HEIGHT || width < task.length * CHARACTER_WIDTH + 8) return undefined;
  return (
    <text class={`label ${shadeOf(bar.attempt)}`} x={x + 5} y={y + height / 2}>
      {task}
    </text>
  );
}

export function Plot({ layout, scale, originMs }: { layout: Layout; scale: Scale; originMs: number }): VNode {
  const shown = layout.lanes
    .flat()
    .filter(
      ({ attempt: { startedMs, durationMs } }) =>
        startedMs <= scale.toMs && startedMs + durationMs >= scale.fromMs,
    );
  const byShade = Map.groupBy(shown, ({ attempt }) => shadeOf(attempt));
  const outline = (bar: Bar): string => {
    const { x, y, width, height } = boxOf(bar, scale);
    return `M${x.toFixed(1)} ${y}h${width.toFixed(1)}v${height}h-${width.toFixed(1)}z`;
  };
  return (
    <>
      <Axis scale={scale} originMs={originMs} height={layout.height} />
      {layout.bands.map(({ top, height }) => (
        <line class="rule" x1={0} x2={scale.width} y1={top + height - 0.5} y2={top + height - 0.5} />
      ))}
      {SHADES.map((shade) => (
        <path class={`bars ${shade}`} d={byShade.get(shade)?.map(outline).join('') ?? ''} />
      ))}
      <g>{shown.flatMap((bar) => labelOf(bar, scale) ?? [])}</g>
    </>
  );
}
