import { byteSize, counted, digits, dimensions, listed, percent, waveCount, whole } from '../core/format.ts';
import { product } from '../core/numbers.ts';
import { SHARED_BYTES_WITHOUT_OPT_IN } from '../hardware/architectures.ts';
import type { Launch } from '../model/launch.ts';
import { limiterWords } from '../model/occupancy-verdict.ts';
import { warpsIn } from '../model/residency.ts';
import { type Fact, ifKnown, type Terminal, table } from './terminal.ts';

function oneMoreBlockText({ oneMoreBlock, block, occupancy, residentWarps }: Launch): string {
  if (occupancy === 1) return "none would help: the SM's warp slots are full";
  const { registersPerThread, sharedBytes, threadsPerBlock } = oneMoreBlock;
  const cuts = [
    ifKnown(registersPerThread, (count) => `${count} registers a thread`),
    ifKnown(sharedBytes, (bytes) => `${whole(bytes)} bytes of shared memory`),
  ].filter((cut) => cut !== null);
  // Resources come in coarse units, so a cut may fit several more blocks.
  const warps = (threads: number): string => {
    const each = warpsIn(threads);
    return `at least ${(Math.floor(residentWarps / each) + 1) * each} warps, from ${residentWarps}`;
  };
  const ways = [
    ...(cuts.length > 0 ? [`at most ${listed(cuts)} (${warps(product(block))})`] : []),
    ...(threadsPerBlock ? [`blocks of ${threadsPerBlock} threads (${warps(threadsPerBlock)})`] : []),
  ];
  return ways.length > 0 ? ways.join('; or ') : 'no cut of registers, shared memory or block size alone adds warps';
}

function wavesText({ waves, lastWaveCost }: Launch): string | null {
  if (waves === null || !lastWaveCost) return null;
  const [low, high] = [percent(lastWaveCost.low), percent(lastWaveCost.high)];
  if (lastWaveCost.high < 0.005) return waveCount(waves);
  return `${waveCount(waves)}; the last is ${percent(waves % 1)} full, which costs ${low === high ? low : `${low} to ${high}`} of the time`;
}

export function launchFacts(launch: Launch): Fact[] {
  const { grid, block, sharedBytes, clusters } = launch;
  const optIn = sharedBytes > SHARED_BYTES_WITHOUT_OPT_IN ? ' (over 48 KiB: the kernel must opt in)' : '';
  const asked: Fact[] = [
    ['Grid', grid && `${dimensions(grid)} = ${counted(product(grid), 'block')}`],
    [
      'Block',
      `${counted(product(block), 'thread')}, ${launch.registersPerThread} registers each, ${whole(sharedBytes)} bytes shared${optIn}`,
    ],
  ];
  if (launch.cannotLaunch) return [...asked, ['Cannot run', launch.cannotLaunch]];
  const limits = Object.entries(launch.blockLimits).flatMap(([name, blocks]) =>
    blocks === null ? [] : `${name.replace('-', ' ')} ${blocks}`,
  );
  return [
    ...asked,
    [
      'Occupancy',
      `${percent(launch.occupancy)}: ${counted(launch.residentBlocks, 'block')} and ${counted(launch.residentWarps, 'warp')} resident on an SM, limited by ${limiterWords(launch)}`,
    ],
    ['Blocks allowed by', limits.join(', ')],
    ['One more block', oneMoreBlockText(launch)],
    [
      'SM efficiency',
      ifKnown(
        launch.smEfficiency,
        (share) => percent(share) + (launch.idleSms ? `; ${counted(launch.idleSms, 'SM')} idle` : ''),
      ),
    ],
    [
      'Work per SM',
      ifKnown(
        launch.blocksPerSm,
        (blocks) => `${digits(blocks)} blocks and ${digits(launch.warpsPerSm!)} warps in all, not at once`,
      ),
    ],
    ['Waves', wavesText(launch)],
    ['Carve-out', `${byteSize(launch.carveoutBytes)} of each SM's L1 array is shared memory`],
    [
      'Clusters',
      clusters &&
        `about ${clusters.estimatedActive} of ${clusters.blocksEach} blocks at once; an estimate, since GPCs differ from card to card` +
          (clusters.blocksEach > 8 ? '. Over 8 blocks needs the non-portable opt-in' : ''),
    ],
    ['Cooperative grid', `at most ${counted(launch.maxCooperativeBlocks, 'block')}`],
  ];
}

export const launchTable = (launches: readonly Launch[], screen: Terminal): string[] =>
  table(
    launches,
    [
      { heading: 'threads', align: 'right', cell: ({ block }) => String(product(block)) },
      { heading: 'registers', align: 'right', cell: (launch) => String(launch.registersPerThread) },
      { heading: 'shared', align: 'right', cell: (launch) => String(launch.sharedBytes) },
      { heading: 'blocks', align: 'right', cell: (launch) => String(launch.residentBlocks) },
      { heading: 'occupancy', align: 'right', cell: (launch) => percent(launch.occupancy) },
      { heading: 'waves', align: 'right', cell: (launch) => ifKnown(launch.waves, digits) },
      {
        heading: 'limited by',
        wraps: true,
        cell: (launch) => ifKnown(launch.cannotLaunch, (why) => `cannot run: ${why}`) ?? limiterWords(launch),
      },
    ],
    screen,
  );
