// A job's attempts by node, to explore with the pointer or the keyboard.

import type { RefObject, VNode } from 'preact';
import { useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks';
import { duration, size } from '../format.ts';
import { Card } from '../parts.tsx';
import { layOut, nearestIn, stepFrom, type Bar } from './lanes.ts';
import { spanOf, type Attempt } from './phases.ts';
import { AXIS_HEIGHT, Plot, SHADES, boxOf, shadeOf, type Scale } from './plot.tsx';

/** In pixels: how far the pointer may miss a bar, and move during a click. */
const SLACK = 4;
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
  const used = useMemo(() => new Set(attempts.map(shadeOf)), [attempts]);
  return (
    <ul class="legend">
      {SHADES.filter((shade) => used.has(shade)).map((shade) => (
        <li class={shade}>{shade === 'other' ? 'other phases' : shade}</li>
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
    return nearest && nearest.distanceMs <= timeAt(SLACK) - fromMs ? nearest.bar.attempt : undefined;
  };
  const press = (event: PointerEvent): void => {
    if (event.button !== 0) return;
    area.current?.setPointerCapture(event.pointerId);
    setDrag([event.offsetX, event.offsetX]);
  };
  const release = (event: PointerEvent): void => {
    if (!drag) return;
    setDrag(undefined);
    const [oneMs, otherMs] = [timeAt(drag[0]), timeAt(event.offsetX)];
    if (Math.abs(event.offsetX - drag[0]) > SLACK)
      return show((oneMs + otherMs) / 2, Math.abs(otherMs - oneMs));
    const attempt = attemptAt(event);
    if (attempt) onOpen(attempt.task);
  };
  const obey = (event: KeyboardEvent): void => {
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
          onKeyDown={obey}
          onPointerDown={press}
          onPointerMove={(event) => (drag ? setDrag([drag[0], event.offsetX]) : setChosen(attemptAt(event)))}
          onPointerUp={release}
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
