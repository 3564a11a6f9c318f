import type { VNode } from 'preact';
import { percent, printable } from '../../core/format.ts';
import { product } from '../../core/numbers.ts';
import { findArchitecture } from '../../hardware/architectures.ts';
import { buildFacts, counterFacts } from '../../report/counters-text.ts';
import { configFacts, kernelFacts } from '../../report/kernels-text.ts';
import type { Kernel } from '../../result/report.ts';
import { cardSetting } from '../explorer/cards.tsx';
import { type Bar, Bars, Facts, Section } from '../parts/blocks.tsx';
import { OccupancyCurves, WarpSlots } from '../parts/occupancy.tsx';
import { Waves } from '../parts/waves.tsx';
import { linkTo } from '../state/route.ts';
import type { Side } from '../state/session.ts';
import { closePanel, showInTimeline } from './attention.ts';

const UNITS = { sm: 'SM', issue: 'issue', tensor: 'tensor', l1: 'L1', l2: 'L2', memory: 'device memory' } as const;

function Counters({ counters }: { counters: NonNullable<Kernel['counters']> }): VNode {
  const bar = (label: string, share: number | null, tone?: string): Bar[] =>
    share === null ? [] : [{ label, share, tone, text: percent(share) }];
  return (
    <Section title="Counters">
      <h3>Busy, as a share of each peak</h3>
      <Bars
        bars={(Object.keys(UNITS) as (keyof typeof UNITS)[]).flatMap((unit) => bar(UNITS[unit], counters.busy[unit]))}
      />
      {counters.stalls.length > 0 && <h3>What warps do with their time</h3>}
      <Bars bars={counters.stalls.flatMap(({ reason, share }) => bar(reason, share, 'streaming'))} />
      <Facts facts={counterFacts(counters).filter(([label]) => label !== 'Busy' && label !== 'Stalls')} />
    </Section>
  );
}

/** Null for a card that the explorer cannot stand for. Where the profile names none, the explorer says that it assumes one. */
function launchLink(side: Side, { registersPerThread, sharedBytes, grid, block, build }: Kernel): string | null {
  const gpu = cardSetting(side, build?.target ?? null);
  const { name, vendor, computeCapability } = side.report.device;
  if (!gpu && (name || computeCapability || build?.target || vendor === 'amd')) return null;
  const axes = (sizes: readonly number[] | null): string | undefined => sizes?.join('x').replace(/(x1)+$/, '');
  const known = {
    gpu,
    blocks: axes(grid),
    threads: axes(block),
    registers: registersPerThread ?? build?.registersPerThread,
    shared: sharedBytes ?? build?.staticSharedBytes,
  };
  const assumed = Object.entries(known).flatMap(([name, value]) => (value == null ? name : []));
  return linkTo('launch', { ...known, assumed: assumed.join() || null });
}

export function KernelPanel({ side, index }: { side: Side; index: number }): VNode {
  const { kernels, device } = side.report;
  const kernel = kernels[index]!;
  const { launch, counters, build } = kernel;
  const architecture = findArchitecture(device.computeCapability);
  const drawn = launch && architecture && !launch.cannotLaunch && { launch, architecture };
  const toLaunch = launchLink(side, kernel);
  const facts = kernelFacts(kernel, device.vendor);
  return (
    <aside class="panel" aria-label="Selected kernel" tabIndex={-1}>
      <header>
        <h2>
          <small>Kernel {index + 1}</small>
          <br />
          {printable(kernel.shortName)}
        </h2>
        <button type="button" onClick={closePanel}>
          Close
        </button>
      </header>
      <p class="tools">
        {side.tracks && (
          <button type="button" onClick={showInTimeline}>
            Show in the timeline
          </button>
        )}
        {toLaunch && <a href={toLaunch}>Explore its launch</a>}
        {kernel.product && side.gpu?.vendor === 'nvidia' && (
          <a href={linkTo('gemm', { gpu: side.gpu.id, ...kernel.product })}>Explore its product</a>
        )}
      </p>
      <Facts facts={facts.filter(([label]) => label !== 'Name')} />
      {counters && <Counters counters={counters} />}
      {drawn && launch.grid && device.smCount !== null && (
        <Section title="Blocks on the SMs">
          <Waves blocks={product(launch.grid)} smCount={device.smCount} residentBlocks={launch.residentBlocks} />
        </Section>
      )}
      {drawn && (
        <Section title="One SM's warp slots">
          <WarpSlots {...drawn} />
        </Section>
      )}
      {drawn && (
        <Section title="Occupancy, with one thing changed">
          <OccupancyCurves {...drawn} />
        </Section>
      )}
      <Section title="Details">
        <Facts
          facts={[
            ...configFacts(kernel),
            ...(build ? buildFacts(build) : []),
            ...facts.filter(([label]) => label === 'Name'),
          ]}
        />
        {!launch && !build && (
          <p class="note">
            {toLaunch
              ? 'The profile does not record enough of this launch, or of its card, to work out its occupancy.'
              : "Occupancy is modelled for NVIDIA's cards from Volta on, where the profile tells which one it is."}
          </p>
        )}
      </Section>
    </aside>
  );
}
