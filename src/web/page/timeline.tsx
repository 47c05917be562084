// Draws the timeline. All bars of one colour are one path, so 10,000 attempts cost a handful of elements.

import type { RefObject, VNode } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { Card } from './components.tsx';
import { duration, size } from './format.ts';
import { spanOf, type Attempt } from './job-analysis.ts';
import { layOut, nearestIn, stepFrom, type Bar, type Layout } from './timeline-layout.ts';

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
export const BAR_KINDS = ['maple', 'juice', 'other', 'killed', 'straggler', 'lost', 'failed'] as const;

export type BarKind = (typeof BAR_KINDS)[number];

/** The stretch of time that is shown, across `width` pixels. */
export interface Scale {
  fromMs: number;
  toMs: number;
  width: number;
}

export function barKindOf({ state, kind, isStraggler }: Attempt): BarKind {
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
  const least = BAR_KINDS.indexOf(barKindOf(attempt)) > BAR_KINDS.indexOf('killed') ? MIN_TROUBLE_WIDTH : 1;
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
    <text class={`label ${barKindOf(bar.attempt)}`} x={x + 5} y={y + height / 2}>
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
  const byBarKind = Map.groupBy(shown, ({ attempt }) => barKindOf(attempt));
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
      {BAR_KINDS.map((barKind) => (
        <path class={`bars ${barKind}`} d={byBarKind.get(barKind)?.map(outline).join('') ?? ''} />
      ))}
      <g>{shown.flatMap((bar) => labelOf(bar, scale) ?? [])}</g>
    </>
  );
}

// A job's attempts by node, to explore with the pointer or the keyboard.

/** In pixels: how far the pointer may miss a bar, and move during a click. */
const TOLERANCE_PX = 4;
const MIN_SPAN_MS = 10;
const ZOOM_OF_KEY: Record<string, number> = { '+': 0.5, '=': 0.5, '-': 2 };
const HINT = 'Click an attempt for its stderr, or drag to zoom. Keys: arrows, Enter, + and −.';

type Span = [fromMs: number, toMs: number];

interface TimelineProps {
  attempts: Attempt[];
  startedMs: number;
  onOpen(task: string): void;
}

function useWidth(element: RefObject<Element | null>): number {
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry?.contentRect.width ?? 0));
    if (element.current) observer.observe(element.current);
    return (): void => observer.disconnect();
  }, []);
  return width;
}

function describe({ task, number, node, state, durationMs, inputBytes, isStraggler }: Attempt): string {
  const facts = [
    `${task}, attempt ${number}`,
    node,
    state,
    duration(durationMs),
    inputBytes && size(inputBytes),
  ];
  return [...facts, isStraggler && 'a straggler'].filter(Boolean).join(' · ');
}

function Legend({ attempts }: { attempts: Attempt[] }): VNode {
  const used = useMemo(() => new Set(attempts.map(barKindOf)), [attempts]);
  return (
    <ul class="legend">
      {BAR_KINDS.filter((barKind) => used.has(barKind)).map((barKind) => (
        <li class={barKind}>{barKind === 'other' ? 'other phases' : barKind}</li>
      ))}
    </ul>
  );
}

export function Timeline({ attempts, startedMs, onOpen }: TimelineProps): VNode {
  const area = useRef<HTMLDivElement>(null);
  const width = useWidth(area);
  const layout = useMemo(() => layOut(attempts), [attempts]);
  const endMs = useMemo(() => Math.max(spanOf(attempts)[1], startedMs + MIN_SPAN_MS), [attempts]);
  const [zoom, setZoom] = useState<Span>();
  const [chosen, setChosen] = useState<Attempt>();
  const [drag, setDrag] = useState<[fromX: number, toX: number]>();
  const [fromMs, toMs] = zoom ?? [startedMs, endMs];
  const scale: Scale = { fromMs, toMs, width };
  const plot = useMemo(
    () => <Plot layout={layout} scale={scale} originMs={startedMs} />,
    [layout, fromMs, toMs, width],
  );
  // Each refresh brings new objects.
  const isChosen = ({ attempt }: Bar): boolean =>
    attempt.task === chosen?.task && attempt.number === chosen.number;
  const bar = chosen && layout.lanes.flat().find(isChosen);

  const timeAt = (x: number): number => fromMs + (x / width) * (toMs - fromMs);
  const show = (middleMs: number, wantedMs: number): void => {
    const spanMs = Math.max(wantedMs, MIN_SPAN_MS);
    const startMs = Math.max(startedMs, Math.min(middleMs - spanMs / 2, endMs - spanMs));
    setZoom(spanMs >= endMs - startedMs ? undefined : [startMs, startMs + spanMs]);
  };
  const attemptAt = ({ offsetX, offsetY }: PointerEvent): Attempt | undefined => {
    const lane = layout.lanes.find(
      ([first]) => first && offsetY >= first.top && offsetY < first.top + first.height,
    );
    const nearest = lane && nearestIn(lane, timeAt(offsetX));
    return nearest && nearest.distanceMs <= timeAt(TOLERANCE_PX) - fromMs ? nearest.bar.attempt : undefined;
  };
  const startDrag = (event: PointerEvent): void => {
    if (event.button !== 0) return;
    area.current?.setPointerCapture(event.pointerId);
    setDrag([event.offsetX, event.offsetX]);
  };
  const endDrag = (event: PointerEvent): void => {
    if (!drag) return;
    setDrag(undefined);
    const [oneMs, otherMs] = [timeAt(drag[0]), timeAt(event.offsetX)];
    if (Math.abs(event.offsetX - drag[0]) > TOLERANCE_PX)
      return show((oneMs + otherMs) / 2, Math.abs(otherMs - oneMs));
    const attempt = attemptAt(event);
    if (attempt) onOpen(attempt.task);
  };
  const handleKey = (event: KeyboardEvent): void => {
    const current = bar ?? layout.lanes[0]?.[0];
    if (!current || event.ctrlKey || event.metaKey || event.altKey) return;
    const factor = ZOOM_OF_KEY[event.key];
    const stepped = stepFrom(layout, current, event.key);
    if (!stepped && !factor && event.key !== 'Enter') return;
    event.preventDefault();
    const { attempt } = (bar && stepped) ?? current;
    const middleMs = attempt.startedMs + attempt.durationMs / 2;
    setChosen(attempt);
    if (event.key === 'Enter') onOpen(attempt.task);
    else if (factor ?? (middleMs < fromMs || middleMs > toMs))
      show(middleMs, (toMs - fromMs) * (factor ?? 1));
  };

  return (
    <Card title="Timeline" aside={<Legend attempts={attempts} />}>
      <div class="timeline">
        <div>
          {layout.bands.map(({ node, height }) => (
            <div class="node" style={{ height: `${height}px` }}>
              {node}
            </div>
          ))}
        </div>
        <div
          ref={area}
          class={`plot ${bar ? 'pointing' : ''}`}
          tabIndex={0}
          role="application"
          aria-label="Attempts by node and time"
          aria-describedby="timeline-caption"
          onKeyDown={handleKey}
          onPointerDown={startDrag}
          onPointerMove={(event) => (drag ? setDrag([drag[0], event.offsetX]) : setChosen(attemptAt(event)))}
          onPointerUp={endDrag}
          onPointerCancel={() => setDrag(undefined)}
          onPointerLeave={() => setChosen(undefined)}
        >
          <svg height={layout.height + AXIS_HEIGHT} aria-hidden="true">
            {width > 0 && plot}
            {bar && width > 0 && <rect class="chosen" {...boxOf(bar, scale)} />}
            {drag && (
              <rect
                class="dragged"
                x={Math.min(...drag)}
                width={Math.abs(drag[1] - drag[0])}
                height={layout.height}
              />
            )}
          </svg>
        </div>
      </div>
      <div class="footnote row">
        <span id="timeline-caption" role="status" class={bar && 'strong'}>
          {bar ? describe(bar.attempt) : HINT}
        </span>
        {zoom && (
          <button class="quiet" onClick={() => setZoom(undefined)}>
            Show the whole job
          </button>
        )}
      </div>
    </Card>
  );
}
