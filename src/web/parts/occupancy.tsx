// One SM's warp slots, what limits them, and occupancy against each resource.
import type { VNode } from 'preact';
import { counted, digits, percent } from '../../core/format.ts';
import { product } from '../../core/numbers.ts';
import {
  type Architecture,
  MAX_REGISTERS_PER_THREAD,
  MAX_THREADS_PER_BLOCK,
  maxSharedBytesPerBlock,
  PARTITIONS_PER_SM,
  WARP_THREADS,
} from '../../hardware/architectures.ts';
import type { Launch } from '../../model/launch.ts';
import { type BlockResources, LIMITERS, residentBlocks, warpsIn } from '../../model/residency.ts';
import { Bars } from './blocks.tsx';
import { Chart, type Point, stepPath } from './chart.tsx';
import { stepsFrom } from './controls.tsx';

interface Props {
  readonly launch: Launch;
  readonly architecture: Architecture;
}

export function WarpSlots({ launch, architecture: { maxWarpsPerSm, maxBlocksPerSm } }: Props): VNode {
  const warpsEach = warpsIn(product(launch.block));
  const givenWarps = warpsEach * Math.min(launch.residentBlocks, Math.ceil(launch.blocksPerSm ?? Infinity));
  const cell = (slot: number): VNode => {
    const block = Math.floor(slot / warpsEach);
    if (slot >= givenWarps) return <i key={slot} class={slot < launch.residentWarps ? 'spare' : undefined} />;
    return (
      <i key={slot} class={block % 2 ? 'odd' : 'even'}>
        {block + 1}
      </i>
    );
  };
  const limits = LIMITERS.flatMap((limiter) => {
    const [blocks, isTightest] = [launch.blockLimits[limiter], launch.limiters.includes(limiter)];
    return blocks === null
      ? []
      : {
          label: limiter.replace('-', ' '),
          share: blocks / maxBlocksPerSm,
          text: `${counted(blocks, 'block')}${isTightest ? ' ◂ the limit' : ''}`,
          tone: isTightest ? 'streaming' : 'other',
        };
  });
  return (
    <>
      <div
        class="slots"
        role="img"
        aria-label={`${givenWarps} of ${maxWarpsPerSm} warp slots in use`}
        style={{ gridTemplateRows: `repeat(${PARTITIONS_PER_SM}, auto)` }}
      >
        {Array.from({ length: maxWarpsPerSm }, (_, slot) => cell(slot))}
      </div>
      <p class="note">
        {givenWarps} of {maxWarpsPerSm} slots hold a warp, numbered by its block
        {givenWarps < launch.residentWarps && `; a larger grid would fill ${launch.residentWarps}`}. A row is one
        scheduler's. Each resource alone would allow:
      </p>
      <Bars bars={limits} />
    </>
  );
}

export function OccupancyCurves({ launch, architecture }: Props): VNode {
  const own: BlockResources = {
    threads: product(launch.block),
    registersPerThread: launch.registersPerThread,
    sharedBytes: launch.sharedBytes,
  };
  const occupancyWith = (changed: Partial<BlockResources>): number => {
    const block = { ...own, ...changed };
    return (residentBlocks(architecture, block) * warpsIn(block.threads)) / architecture.maxWarpsPerSm;
  };
  const curve = (
    title: string,
    field: 'threads' | 'registersPerThread' | 'sharedBytes',
    values: number[],
    unit = 1,
  ): VNode => {
    const points = values.map((value): Point => [value / unit, occupancyWith({ [field]: value })]);
    const [here, last] = [own[field] / unit, points.at(-1)![0]];
    return (
      <Chart
        label={`Occupancy against ${title}: ${percent(launch.occupancy)} at ${digits(here)}`}
        height={130}
        x={{ title, domain: [0, last] }}
        y={{ domain: [0, 1], ticks: [0, 0.5, 1], format: percent }}
      >
        {(x, y) => (
          <>
            <path class="curve" d={stepPath(points, x, y)} />
            {here <= last && <circle class="here" cx={x(here)} cy={y(launch.occupancy)} r={4} />}
          </>
        )}
      </Chart>
    );
  };
  return (
    <div class="curves">
      {curve('registers a thread', 'registersPerThread', stepsFrom(1, MAX_REGISTERS_PER_THREAD, 1))}
      {curve(
        'shared memory a block, KiB',
        'sharedBytes',
        stepsFrom(0, maxSharedBytesPerBlock(architecture), 256),
        1024,
      )}
      {curve('threads a block', 'threads', [
        ...stepsFrom(1, MAX_THREADS_PER_BLOCK, WARP_THREADS),
        MAX_THREADS_PER_BLOCK,
      ])}
    </div>
  );
}
