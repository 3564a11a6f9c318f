// Why a product gets the kernel that it gets, in sentences that carry the numbers.
import { counted, countedWaves, digits, dimensions, duration, listed, percent } from '../../core/format.ts';
import { sumBy } from '../../core/numbers.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { peakTflops } from '../roofline.ts';
import { predictGemmUs } from './predict.ts';
import { type GemmProblem, gemmWork, misalignedAxes, problemAlignmentBytes, withAlignedRows } from './problem.ts';
import type { Tiling } from './tiling.ts';

const TIE = 1.015;
const NOTABLE_WASTE = 0.1;

const tileName = ({ blockTile }: Tiling): string => dimensions(blockTile.slice(0, 2));

/** What the headline's bound means for the choice of tile. */
function limitOf({ bound, stages, partsUs }: Tiling): string {
  switch (bound) {
    case 'compute':
      return 'Arithmetic sets the pace: the tile weighs reuse of each loaded value against padding and idle SMs.';
    case 'memory-bandwidth':
      return 'Traffic to and from device memory sets the pace: the tile is chosen to keep that busy.';
    case 'l2-bandwidth':
      return 'L2 sets the pace, since every tile reads its rows and columns from there again.';
    case 'sm-loads':
      return "Each SM's loads set the pace: a step's operands take longer to fetch than to multiply.";
    case 'shared-memory':
      return "Shared memory sets the pace: a step's operands take longer to read from it than to multiply.";
    case 'latency':
      return `Load latency sets the pace, with only ${counted(stages, 'stage')} to cover it.`;
    case 'epilogue':
      return 'Storing the output sets the pace: K is too short for the main loop to outweigh it.';
    case 'launch':
      return `It is so small that launching and draining take ${duration(partsUs.launch + partsUs.splitReduction)} of it. Only fewer, larger products help.`;
  }
}

/** The roofline describes an ideal kernel. It is cited only where it names the same bound as the planner does. */
function regime(gpu: Gpu, problem: GemmProblem, tiling: Tiling): string {
  if (tiling.bound === 'launch') return limitOf(tiling);
  const { flops, bytes } = gemmWork(problem);
  const [intensity, ridge] = [flops / bytes, (1e3 * peakTflops(gpu, problem.dtype)) / gpu.memoryGbPerSecond];
  const ratio = `It does ${digits(intensity)} FLOP for each byte, and the card can do ${digits(ridge)}`;
  const [ideal, ceiling] = intensity >= ridge ? ['compute', 'arithmetic'] : ['memory-bandwidth', 'device memory'];
  if (tiling.bound === ideal) return `${ratio}. ${limitOf(tiling)}`;
  return `${limitOf(tiling)} ${ratio}, so an ideal kernel would meet the limit of ${ceiling} first; this one does not.`;
}

function groupReason(gpu: Gpu, problem: GemmProblem, { predictedUs, partsUs }: Tiling): string | false {
  const { groups, ...alone } = problem;
  if (!groups) return false;
  const filled = groups.filter((rows) => rows > 0);
  const loopUs = sumBy(filled, (m) => predictGemmUs(gpu, { ...alone, m }));
  const times = `As a loop of separate products they take ${duration(loopUs)} on the GPU, against ${duration(predictedUs)}`;
  const experts = counted(filled.length, 'expert');
  if (loopUs >= TIE * predictedUs)
    return `Grouping wins: one persistent launch deals the tiles of ${experts} to all SMs. ${times}.`;
  return (
    `Grouping ${experts} ${predictedUs >= TIE * loopUs ? 'is slower than a loop' : 'wins nothing'}: the grouped launch alone costs ${duration(partsUs.launch)}. ` +
    `${times}; the host's time to issue them is not counted.`
  );
}

function alignmentReason(gpu: Gpu, problem: GemmProblem, tiling: Tiling): string | false {
  const axes = misalignedAxes(problem);
  if (axes.length === 0 || tiling.design === 'fma') return false;
  const padded = withAlignedRows(problem);
  return (
    `Rows along ${listed(axes.map((axis) => axis.toUpperCase()))} are aligned to only ${problemAlignmentBytes(problem)} bytes, so the fast kernels, ` +
    `which move 16 at a time, cannot run. Padded to ${dimensions([padded.m, padded.n, padded.k])} it takes ${duration(predictGemmUs(gpu, padded))}.`
  );
}

const fewerResident = (deep: Tiling, shallow: Tiling): string =>
  `its ${deep.stages} stages leave room for ${counted(deep.residentBlocks, 'resident block')} instead of ${shallow.residentBlocks}, so less hides each block's start and stores`;

/** The clearest way in which `loser` is worse than `winner`; null where it is about as fast, or faster. */
export function whySlower(loser: Tiling, winner: Tiling): string | null {
  if (loser.predictedUs < TIE * winner.predictedUs) return null;
  const sameTile = tileName(loser) === tileName(winner);
  if (sameTile && loser.residentBlocks < winner.residentBlocks) return fewerResident(loser, winner);
  if (loser.bound === 'latency' || (sameTile && loser.stages < winner.stages))
    return `${counted(loser.stages, 'stage')} of this size do not cover the latency of a load`;
  const excess = (field: 'idleWaste' | 'edgeWaste'): number => (1 - winner[field]) / (1 - loser[field]) - 1;
  const causes: [number, string][] = [
    [
      excess('idleWaste'),
      `its ${counted(loser.tiles, 'tile')} leave SMs idle for ${percent(loser.idleWaste)} of the time`,
    ],
    [
      loser.bound === 'compute' ? excess('edgeWaste') : 0,
      `${percent(loser.edgeWaste)} of its arithmetic is padding beyond the edges`,
    ],
    [
      (loser.partsUs.splitReduction - winner.partsUs.splitReduction) / winner.predictedUs,
      'its split needs a second kernel',
    ],
  ];
  const [size, cause] = causes.reduce((a, b) => (b[0] > a[0] ? b : a));
  if (size > 0.5 * (loser.predictedUs / winner.predictedUs - 1)) return cause;
  const traffic = loser.bytes.shared / winner.bytes.shared;
  return traffic > 1.005
    ? `it reuses less, moving ${percent(traffic - 1)} more through shared memory`
    : 'its last tiles leave more to load and store at the end';
}

/** The winner may have another tile, so the cost of depth shows only against `shallower`: the same tile with fewer stages. */
export function whyOwnSlower(own: Tiling, shallower: Tiling | null, winner: Tiling): string | null {
  const againstWinner = whySlower(own, winner);
  if (!againstWinner || !shallower || own.predictedUs < TIE * shallower.predictedUs) return againstWinner;
  const rest = whySlower(shallower, winner);
  return (
    `${fewerResident(own, shallower)}. With ${counted(shallower.stages, 'stage')} it takes ${duration(shallower.predictedUs)}` +
    (rest ? `, still behind since ${rest}` : '')
  );
}

export function reasonsFor(gpu: Gpu, problem: GemmProblem, tiling: Tiling): string[] {
  const reasons = [
    alignmentReason(gpu, problem, tiling),
    regime(gpu, problem, tiling),
    groupReason(gpu, problem, tiling),
    tiling.swappedOperands &&
      `The operands are swapped: the instruction's fixed 64 rows go along N, so that the tile can be ${tiling.blockTile[0]} rows high.`,
    tiling.splitK > 1 &&
      `K is split ${tiling.splitK} ways, since ${counted(tiling.tiles, 'tile')} alone would keep ${gpu.smCount} SMs unevenly busy.`,
    tiling.idleWaste > NOTABLE_WASTE &&
      tiling.bound === 'compute' &&
      `${counted(tiling.tiles, 'tile')} of ${tileName(tiling)}${tiling.splitK > 1 ? `, each split ${tiling.splitK} ways,` : ''} make ${countedWaves(tiling.waves)}, which leaves SMs idle for ${percent(tiling.idleWaste)} of the time.`,
  ];
  return reasons.filter((reason) => reason !== false);
}
