import type { VNode } from 'preact';
import { byteSize, digits, duration, listed, percent, waveCount, whole } from '../../core/format.ts';
import { attempt, InputError } from '../../core/input-error.ts';
import { parseChoice, parseCount, parsedAs, parseShape, ValueError } from '../../core/values.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { nearbySizes } from '../../model/gemm/nearby.ts';
import { type Plan, planGemm } from '../../model/gemm/plan.ts';
import { predictGemmUs } from '../../model/gemm/predict.ts';
import { GEMM_TYPES, type GemmAxis, gemmWork, LAYOUTS } from '../../model/gemm/problem.ts';
import { floorOf } from '../../model/roofline.ts';
import { nearbyText, planFacts, rivalText, tilingFacts } from '../../report/plan-text.ts';
import { Bars, Facts, Figures, Section, Sentences } from '../parts/blocks.tsx';
import { Chart, type Point, stepPath } from '../parts/chart.tsx';
import { Choice, stepsFrom } from '../parts/controls.tsx';
import { Waves } from '../parts/waves.tsx';
import { change, type Settings, textSetting } from '../state/route.ts';
import { chosenGpu } from './cards.tsx';
import { Frame, useSettled } from './frame.tsx';
import { GemmTiles } from './gemm-tiles.tsx';
import { type NumberSetting, SettingSlider, valueFor } from './setting.tsx';

function shapeIn(text: string): Settings | null {
  const shape = attempt(() => parseShape(text));
  return shape instanceof InputError ? null : shape;
}

/** `768,768,768` and `512*512*512` are also ways to write one huge number, which nobody means here. */
function parseSize(text: string): number {
  if (shapeIn(text)) throw new ValueError(text, 'must be a whole number; three sizes that are pasted set M, N and K');
  return parseCount(text);
}

const AXES = ['m', 'n', 'k'] as const;
const SIZES = AXES.map((name): NumberSetting => ({ name, label: name.toUpperCase(), initial: 4096, parse: parseSize }));
const BATCH: NumberSetting = { name: 'batch', label: 'Batch', initial: 1 };
const SIZE_STOPS = [1, 2, 4, ...stepsFrom(8, 2 ** 16, (size) => Math.max(8, 2 ** (Math.floor(Math.log2(size)) - 4)))];
const STAIRS = 96;
const EXAMPLES = {
  'A training product': { m: 4096, n: 4096, k: 4096 },
  'A decode projection': { m: 16, n: 4096, k: 14_336, along: 'm' },
  'A misaligned vocabulary': { m: 4096, n: 50_257, k: 768 },
  'The same, padded': { m: 4096, n: 50_304, k: 768 },
  'Waves on an A100': { gpu: 'a100-sxm-80gb', m: 2304, n: 1600, k: 4096 },
};
const LEVELS = { memory: 'device memory', l2: 'L2', shared: 'shared memory' } as const;

interface Planned {
  readonly gpu: Gpu;
  readonly plan: Plan;
}

const problemKey = ({ gpu, plan: { m, n, k, batch, dtype, layout } }: Planned, changes: object = {}): string =>
  JSON.stringify({ gpu: gpu.id, m, n, k, batch, dtype, layout, ...changes });

function Staircase({ gpu, plan }: Planned): VNode {
  const axis: GemmAxis = AXES.find((each) => each === textSetting('along', 'n')) ?? 'n';
  // The range moves in doublings, so that the curve stands still while its own slider moves.
  const stride = Math.max(16, 2 ** Math.ceil(Math.log2((1.1 * plan[axis]) / STAIRS)));
  const { times, floors } = useSettled(problemKey({ gpu, plan }, { [axis]: stride, axis }), () => {
    const problems = stepsFrom(stride, STAIRS * stride, stride).map((size) => ({ ...plan, [axis]: size }));
    // A size's time holds for the stretch that leads up to it.
    const curve = (timeUs: (problem: Plan) => number): Point[] => [
      ...problems.map((problem): Point => [problem[axis] - stride, timeUs(problem)]),
      [STAIRS * stride, timeUs(problems.at(-1)!)],
    ];
    return {
      times: curve((problem) => predictGemmUs(gpu, problem)),
      floors: curve((problem) => floorOf(gpu, gemmWork(problem)).us),
    };
  });
  const name = axis.toUpperCase();
  const mostUs = Math.max(plan.predictedUs, ...times.map(([, us]) => us));
  return (
    <Section
      title="Time against one size"
      aside={
        <Choice
          label="Along"
          value={axis}
          options={AXES.map((each) => [each, each.toUpperCase()] as const)}
          onChange={(along) => change({ along })}
        />
      }
    >
      <Chart
        label={`Predicted time against ${name}`}
        height={210}
        x={{ title: name, domain: [0, Math.max(plan[axis], times.at(-1)![0])], format: whole }}
        y={{ domain: [0, 1.05 * mostUs], format: duration }}
      >
        {(x, y) => (
          <>
            <path class="roof faint" d={stepPath(floors, x, y)} />
            <path class="curve" d={stepPath(times, x, y)} />
            <circle class="here" cx={x(plan[axis])} cy={y(plan.predictedUs)} r={4.5} />
          </>
        )}
      </Chart>
      <p class="note">
        The solid line is cuBLAS at multiples of {whole(stride)}, and the dashed one the floor. The dot is your product;
        far above the line, its size is misaligned.
      </p>
    </Section>
  );
}

function Answer({ gpu, plan }: Planned): VNode {
  const { tiling } = plan;
  const nearby = useSettled(problemKey({ gpu, plan }), () => nearbySizes(gpu, plan));
  const mostBytes = Math.max(...Object.values(tiling.bytes));
  return (
    <>
      <Figures
        figures={[
          ['cuBLAS', duration(plan.predictedUs), `${digits(plan.tflopPerSecond)} TFLOP/s, predicted`],
          ['Floor', duration(plan.floorUs), `set by ${plan.floorBound.replace('-', ' ')}`],
          ['Waves', waveCount(tiling.waves), `${percent(tiling.idleWaste)} of SM time idle`],
        ]}
      />
      <Section title="Tiles">
        <GemmTiles plan={plan} />
      </Section>
      <div class="halves">
        <Staircase {...{ gpu, plan }} />
        <div>
          <Section title="Waves">
            <Waves
              blocks={tiling.tiles * tiling.splitK}
              smCount={gpu.smCount}
              usableSms={Math.round((tiling.tiles * tiling.splitK) / tiling.waves / tiling.residentBlocks)}
              residentBlocks={tiling.residentBlocks}
            />
          </Section>
          <Section title="Traffic">
            <Bars
              bars={(['memory', 'l2', 'shared'] as const).map((level) => ({
                label: LEVELS[level],
                share: tiling.bytes[level] / mostBytes,
                text: byteSize(tiling.bytes[level]),
              }))}
            />
          </Section>
        </div>
        <Section title="Details">
          <Facts facts={[...planFacts(plan), ...tilingFacts(tiling)]} />
        </Section>
        <div>
          <Section title="Why">
            <Sentences items={plan.reasons} />
          </Section>
          {nearby.length > 0 && (
            <Section title="Nearby sizes that run better">
              <Sentences items={nearby.map(nearbyText)} />
            </Section>
          )}
          <Section title="Runners-up">
            <Sentences items={plan.runnersUp.map(rivalText)} />
          </Section>
        </div>
      </div>
    </>
  );
}

export function GemmExplorer(): VNode {
  const card = attempt(chosenGpu);
  const types = GEMM_TYPES.filter((type) => card instanceof InputError || card.peakTflops[type]);
  const [typeText, layoutText] = [textSetting('dtype', types[0]!), textSetting('layout', 'NT')];
  const result = attempt((): Planned => {
    const gpu = chosenGpu();
    const [m, n, k] = SIZES.map(valueFor) as [number, number, number];
    const dtype = parsedAs('Type', (text) => parseChoice(text, GEMM_TYPES), typeText);
    const layout = parsedAs('Layout', (text) => parseChoice(text, LAYOUTS), layoutText);
    if (!types.includes(dtype)) throw new InputError(`The ${gpu.name} has no ${dtype}; choose ${listed(types, 'or')}.`);
    return { gpu, plan: planGemm(gpu, { m, n, k, batch: valueFor(BATCH), dtype, layout }) };
  });
  const chosen = result instanceof InputError ? { dtype: typeText, layout: layoutText } : result.plan;
  return (
    <Frame
      title="Matrix product"
      examples={EXAMPLES}
      result={result}
      settings={
        <>
          <Choice label="Type" value={chosen.dtype} options={GEMM_TYPES} onChange={(dtype) => change({ dtype })} />
          <Choice
            isTerm
            label="Layout"
            value={chosen.layout}
            options={LAYOUTS}
            onChange={(layout) => change({ layout })}
          />
          {SIZES.map((setting) => (
            <SettingSlider key={setting.name} setting={setting} stops={SIZE_STOPS} spread={shapeIn} />
          ))}
          <SettingSlider setting={BATCH} stops={stepsFrom(1, 1024, (batch) => batch)} />
        </>
      }
    >
      {(planned) => <Answer {...planned} />}
    </Frame>
  );
}
