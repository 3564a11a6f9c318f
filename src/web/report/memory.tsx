import { area, curveStepAfter } from 'd3-shape';
import type { VNode } from 'preact';
import { byteSize, digits, duration, percent } from '../../core/format.ts';
import { sumBy } from '../../core/numbers.ts';
import { memorySentences, memoryTitle, partLabel, partsToShow } from '../../report/memory-text.ts';
import { peakBytesOf } from '../../result/memory.ts';
import type { Memory, MemoryPart } from '../../result/report.ts';
import { Bars, Section, Sentences } from '../parts/blocks.tsx';
import { Chart } from '../parts/chart.tsx';
import { hideTip, showTip } from '../parts/tip.tsx';

const PART_TONES: Readonly<Record<MemoryPart, string>> = {
  other: 'other',
  weights: 'good',
  'optimizer state': 'communication',
  gradients: 'idle',
  'copies of weights': 'ready',
  inputs: 'host',
  activations: 'matrix',
  temporaries: 'streaming',
};

function OverStep({ memory }: { memory: Memory }): VNode {
  const { timesUs, parts } = memory.overStep;
  const peakBytes = peakBytesOf(memory);
  const [unitBytes, unit] = peakBytes >= 2 ** 30 ? [2 ** 30, 'GiB'] : [2 ** 20, 'MiB'];
  const topOf = (layers: number, sample: number): number =>
    sumBy(parts.slice(0, layers), ({ bytes }) => bytes[sample] ?? 0) / unitBytes;
  const describe = (sample: number): string[] => [
    `${byteSize(topOf(parts.length, sample) * unitBytes)} at ${duration(timesUs[sample]!)}`,
    ...parts
      .flatMap(({ name, bytes }) => (bytes[sample] ? `${partLabel(name)}: ${byteSize(bytes[sample])}` : []))
      .reverse(),
  ];
  return (
    <Chart
      label="Memory over the step, stacked by what it holds"
      height={230}
      x={{ title: 'time on the host', domain: [0, timesUs.at(-1) || 1], format: duration }}
      y={{ title: unit, domain: [0, (1.05 * peakBytes) / unitBytes], format: digits }}
    >
      {(x, y) => (
        <g
          onPointerMove={(event) => {
            const timeUs = x.invert(event.clientX - event.currentTarget.ownerSVGElement!.getBoundingClientRect().left);
            showTip(
              describe(
                Math.max(
                  0,
                  timesUs.findLastIndex((us) => us <= timeUs),
                ),
              ),
              event.clientX,
              event.clientY,
            );
          }}
          onPointerLeave={hideTip}
        >
          {parts.map(({ name }, layer) => (
            <path
              key={name}
              class={`layer ${PART_TONES[name]}`}
              d={
                area<number>(
                  (us) => x(us),
                  (_, sample) => y(topOf(layer, sample)),
                  (_, sample) => y(topOf(layer + 1, sample)),
                ).curve(curveStepAfter)(timesUs) ?? ''
              }
            />
          ))}
          <line class="peak" x1={x(memory.peak.atUs)} x2={x(memory.peak.atUs)} y1={y(0)} y2={y.range()[1]} />
        </g>
      )}
    </Chart>
  );
}

export function MemorySection({ memory }: { memory: Memory }): VNode {
  const peakBytes = peakBytesOf(memory);
  const bars = partsToShow(memory).map(({ name, bytes }) => ({
    label: partLabel(name),
    share: bytes / peakBytes,
    text: `${byteSize(bytes)} · ${percent(bytes / peakBytes)}`,
    tone: PART_TONES[name],
  }));
  return (
    <Section title={memoryTitle(memory)}>
      <div class="halves">
        <div>
          <OverStep memory={memory} />
          <p class="legend">
            {memory.overStep.parts.map(({ name }) => (
              <span key={name}>
                <i class={`swatch ${PART_TONES[name]}`} /> {partLabel(name)}
              </span>
            ))}
          </p>
        </div>
        <div>
          <Bars bars={bars} />
          <Sentences items={memorySentences(memory)} />
        </div>
      </div>
    </Section>
  );
}
