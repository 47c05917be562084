// The timeline of a job's attempts by node, which the user explores with the pointer or the keyboard. All bars of one
// colour are one SVG path, so 10,000 attempts cost only a few elements.

import type { RefObject, VNode } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { Card } from './components.tsx';
import { duration, size } from './format.ts';
import { spanOf, type Attempt } from './job-analysis.ts';
import { layOut, nearestIn, stepFrom, type Bar, type Layout } from './timeline-layout.ts';

const AXIS_HEIGHT = 24;
const TICK_SPACING = 90;
const TICK_STEPS_MS = [1, 2, 5, 10, 20, 50, 100, 200, 500]
  .concat([1, 2, 5, 10, 30].map((seconds) => seconds * 1000))
  .concat([1, 2, 5, 10, 30, 60, 120, 360, 720, 1440, 10_080].map((minutes) => minutes * 60_000));
const CHARACTER_WIDTH = 6.6;
const MIN_LABELLED_HEIGHT = 15;
/** A straggler or a failed or lost attempt is drawn at least this wide, so that it shows however short it was. */
const MIN_TROUBLE_WIDTH = 4;

/** The kinds are drawn in this order, so that problems lie on top. */
const BAR_KINDS = ['maple', 'juice', 'other', 'made-way', 'killed', 'straggler', 'lost', 'failed'] as const;

type BarKind = (typeof BAR_KINDS)[number];

const LEGENDS: Partial<Record<BarKind, string>> = { other: 'other phases', 'made-way': 'made way' };

/** The stretch of time that is shown, across `width` pixels. */
interface Scale {
  fromMs: number;
  toMs: number;
  width: number;
}

function barKindOf({ state, kind, isStraggler, hasMadeWay }: Attempt): BarKind {
  if (state === 'failed' || state === 'lost') return state;
  if (hasMadeWay) return 'made-way';
  if (isStraggler) return 'straggler';
  if (state === 'killed') return state;
  return kind === 'maple' || kind === 'juice' ? kind : 'other';
}

function xOf({ fromMs, toMs, width }: Scale, timeMs: number): number {
  return ((timeMs - fromMs) / (toMs - fromMs)) * width;
}

function boxOf({ attempt, top, height }: Bar, scale: Scale): Record<'x' | 'y' | 'width' | 'height', number> {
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

function Plot({ layout, scale, originMs }: { layout: Layout; scale: Scale; originMs: number }): VNode {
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

/** The pointer may miss a bar by this much, and may move this far during a click. */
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

function describe(attempt: Attempt): string {
  const { task, number, node, state, durationMs, inputBytes, isStraggler, hasMadeWay } = attempt;
  const facts = [
    `${task}, attempt ${number}`,
    node,
    hasMadeWay ? 'made way' : state,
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
        <li class={barKind}>{LEGENDS[barKind] ?? barKind}</li>
      ))}
    </ul>
  );
}

/** The stretch of the job that is shown. */
interface Zoom {
  fromMs: number;
  toMs: number;
  isZoomed: boolean;
  /** Shows about `spanMs` around `middleMs`, but nothing outside the job. */
  show(middleMs: number, spanMs: number): void;
  reset(): void;
}

function useZoom(attempts: Attempt[], startedMs: number): Zoom {
  const endMs = useMemo(() => Math.max(spanOf(attempts)[1], startedMs + MIN_SPAN_MS), [attempts]);
  const [span, setSpan] = useState<Span>();
  const [fromMs, toMs] = span ?? [startedMs, endMs];
  const show = (middleMs: number, wantedMs: number): void => {
    const spanMs = Math.max(wantedMs, MIN_SPAN_MS);
    const startMs = Math.max(startedMs, Math.min(middleMs - spanMs / 2, endMs - spanMs));
    setSpan(spanMs >= endMs - startedMs ? undefined : [startMs, startMs + spanMs]);
  };
  return { fromMs, toMs, isZoomed: span !== undefined, show, reset: () => setSpan(undefined) };
}

/** What the pointer and the keyboard act on. */
interface Controls {
  layout: Layout;
  zoom: Zoom;
  width: number;
  choose(attempt: Attempt | undefined): void;
  onOpen(task: string): void;
}

type Drag = [fromX: number, toX: number];

/** Hovering chooses an attempt, a click opens it, and a drag zooms. */
function usePointer({ layout, zoom, width, choose, onOpen }: Controls): {
  drag: Drag | undefined;
  handlers: Record<`onPointer${'Down' | 'Move' | 'Up' | 'Cancel' | 'Leave'}`, (event: PointerEvent) => void>;
} {
  const [drag, setDrag] = useState<Drag>();
  const timeAt = (x: number): number => zoom.fromMs + (x / width) * (zoom.toMs - zoom.fromMs);
  const attemptAt = ({ offsetX, offsetY }: PointerEvent): Attempt | undefined => {
    const lane = layout.lanes.find(
      ([first]) => first && offsetY >= first.top && offsetY < first.top + first.height,
    );
    const nearest = lane && nearestIn(lane, timeAt(offsetX));
    return nearest && nearest.distanceMs <= timeAt(TOLERANCE_PX) - zoom.fromMs
      ? nearest.bar.attempt
      : undefined;
  };
  const onPointerDown = (event: PointerEvent): void => {
    if (event.button !== 0) return;
    (event.currentTarget as Element).setPointerCapture(event.pointerId);
    setDrag([event.offsetX, event.offsetX]);
  };
  const onPointerMove = (event: PointerEvent): void => {
    if (drag) setDrag([drag[0], event.offsetX]);
    else choose(attemptAt(event));
  };
  const onPointerUp = (event: PointerEvent): void => {
    if (!drag) return;
    setDrag(undefined);
    if (Math.abs(event.offsetX - drag[0]) > TOLERANCE_PX) {
      const [oneMs, otherMs] = [timeAt(drag[0]), timeAt(event.offsetX)];
      zoom.show((oneMs + otherMs) / 2, Math.abs(otherMs - oneMs));
      return;
    }
    const attempt = attemptAt(event);
    if (attempt) onOpen(attempt.task);
  };
  const onPointerCancel = (): void => setDrag(undefined);
  const onPointerLeave = (): void => choose(undefined);
  return { drag, handlers: { onPointerDown, onPointerMove, onPointerUp, onPointerCancel, onPointerLeave } };
}

/** Arrows move from the chosen bar, Enter opens it, and + and - zoom around it. */
function handleKey(
  event: KeyboardEvent,
  bar: Bar | undefined,
  { layout, zoom, choose, onOpen }: Controls,
): void {
  const { fromMs, toMs } = zoom;
  const current = bar ?? layout.lanes[0]?.[0];
  if (!current || event.ctrlKey || event.metaKey || event.altKey) return;
  const factor = ZOOM_OF_KEY[event.key];
  const stepped = stepFrom(layout, current, event.key);
  if (!stepped && !factor && event.key !== 'Enter') return;
  event.preventDefault();
  const { attempt } = (bar && stepped) ?? current;
  const middleMs = attempt.startedMs + attempt.durationMs / 2;
  choose(attempt);
  if (event.key === 'Enter') onOpen(attempt.task);
  else if (factor ?? (middleMs < fromMs || middleMs > toMs))
    zoom.show(middleMs, (toMs - fromMs) * (factor ?? 1));
}

export function Timeline({ attempts, startedMs, onOpen }: TimelineProps): VNode {
  const area = useRef<HTMLDivElement>(null);
  const width = useWidth(area);
  const layout = useMemo(() => layOut(attempts), [attempts]);
  const zoom = useZoom(attempts, startedMs);
  const [chosen, choose] = useState<Attempt>();
  const controls: Controls = { layout, zoom, width, choose, onOpen };
  const { drag, handlers } = usePointer(controls);
  const { fromMs, toMs } = zoom;
  const scale: Scale = { fromMs, toMs, width };
  const plot = useMemo(
    () => <Plot layout={layout} scale={scale} originMs={startedMs} />,
    [layout, fromMs, toMs, width],
  );
  // Attempts are compared by task and number, because each poll makes new objects.
  const isChosen = ({ attempt }: Bar): boolean =>
    attempt.task === chosen?.task && attempt.number === chosen.number;
  const bar = chosen && layout.lanes.flat().find(isChosen);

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
          onKeyDown={(event) => handleKey(event, bar, controls)}
          {...handlers}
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
        {zoom.isZoomed && (
          <button class="quiet" onClick={zoom.reset}>
            Show the whole job
          </button>
        )}
      </div>
    </Card>
  );
}
