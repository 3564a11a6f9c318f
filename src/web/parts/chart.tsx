// The axes that every chart shares.
import { type ScaleContinuousNumeric, scaleLinear, scaleLog } from 'd3-scale';
import { curveStepAfter, line } from 'd3-shape';
import type { ComponentChildren, VNode } from 'preact';
import { digits } from '../../core/format.ts';
import { stepsFrom } from './controls.tsx';
import { useWidth } from './surface.ts';

export type Scale = ScaleContinuousNumeric<number, number>;
export type Point = readonly [x: number, y: number];

export interface Axis {
  readonly title?: string;
  readonly domain: readonly [number, number];
  readonly log?: boolean;
  readonly ticks?: readonly number[];
  readonly format?: (value: number) => string;
}

interface ChartProps {
  readonly label: string;
  readonly height: number;
  readonly x: Axis;
  readonly y: Axis;
  readonly children: (x: Scale, y: Scale) => ComponentChildren;
}

const MARGIN = { top: 8, right: 16, bottom: 34, left: 50 };

const scaleOf = ({ domain, log }: Axis, range: readonly number[]): Scale =>
  log ? scaleLog(domain, range) : scaleLinear(domain, range);

function ticksOf(axis: Axis, scale: Scale, count: number): readonly number[] {
  if (axis.ticks || !axis.log) return axis.ticks ?? scale.ticks(count);
  const [first, last] = [Math.ceil(Math.log10(axis.domain[0])), Math.floor(Math.log10(axis.domain[1]))];
  if (last - first < 2) return scale.ticks().filter((tick) => /^[125]/.test(tick.toExponential()));
  const every = Math.max(1, Math.ceil((last - first) / (2 * count)));
  return stepsFrom(every * Math.ceil(first / every), last, every).map((power) => 10 ** power);
}

export const stepPath = (points: readonly Point[], x: Scale, y: Scale): string =>
  line<Point>(
    ([value]) => x(value),
    ([, value]) => y(value),
  ).curve(curveStepAfter)(points) ?? '';

export function Chart({ label, height, x: xAxis, y: yAxis, children }: ChartProps): VNode {
  const [ref, width] = useWidth<HTMLDivElement>();
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const [x, y] = [scaleOf(xAxis, [left, right]), scaleOf(yAxis, [bottom, MARGIN.top])];
  return (
    <div class="chart" ref={ref}>
      {yAxis.title && <small>{yAxis.title}</small>}
      <svg role="img" aria-label={label} height={height}>
        {width > 0 && (
          <>
            {ticksOf(yAxis, y, height / 55).map((tick) => (
              <g key={tick} transform={`translate(0 ${y(tick)})`}>
                <line class="grid" x1={left} x2={right} />
                <text x={left - 6} dy="0.32em" text-anchor="end">
                  {(yAxis.format ?? digits)(tick)}
                </text>
              </g>
            ))}
            {ticksOf(xAxis, x, width / 110).map((tick) => (
              <g key={tick} transform={`translate(${x(tick)} ${bottom})`}>
                <line class="axis" y2={4} />
                <text y={15} text-anchor="middle">
                  {(xAxis.format ?? digits)(tick)}
                </text>
              </g>
            ))}
            <line class="axis" x1={left} x2={right} y1={bottom} y2={bottom} />
            <text x={(left + right) / 2} y={height - 4} text-anchor="middle">
              {xAxis.title}
            </text>
            {children(x, y)}
          </>
        )}
      </svg>
    </div>
  );
}
