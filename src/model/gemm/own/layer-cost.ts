// How long gemm_layer takes, which is how the planner chooses among its designs.
//
// A block's time is a start, a loop over K and an end. The loop runs at the pace of the slowest of five things: the
// tensor cores, the copies into the SM, the round trip of a stage, L2 and memory. The constants are rates and latencies
// of an H100 SXM, which scripts/fit-layer-cost.ts fits to timings. Other Hopper cards scale them by their own peaks.
import type { Gpu } from '../../../hardware/gpu.ts';
import { INPUT_BYTES, VECTOR_BYTES } from '../problem.ts';
import { STEP_BYTES } from './configs.ts';
import { isTurned, type LayerFit, SLAB, stepCount, tileCount } from './layer.ts';
import FITTED from './layer-constants.json' with { type: 'json' };
import type { FusedGemm } from './matmul.ts';
import { copiedPitchBytes } from './relayout.ts';

export type LayerConstants = typeof FITTED;

export interface LayerCost {
  readonly us: number;
  /** The tiles that the busiest SM computes. */
  readonly rounds: number;
  /** What is read from each level. */
  readonly bytes: Readonly<Record<'memory' | 'l2' | 'shared', number>>;
}

/** As in the kernel: tiles are walked down bands of this many rows. */
const BAND_ROWS = 2048;
const GPCS = 8;
const GPC_SMS = 16;

/** A maximum that is larger where the terms are close, since work never overlaps perfectly. */
const slowest = (sharpness: number, ...timesUs: number[]): number =>
  timesUs.reduce((total, us) => total + us ** sharpness, 0) ** (1 / sharpness);

interface Placement {
  readonly blocks: number;
  /** How many times over the blocks fill the card. */
  readonly waves: number;
  /** The tiles on the busiest SM, and how many of them run at once. */
  readonly rounds: number;
  readonly together: number;
  readonly busySms: number;
}

function placementOf(gpu: Gpu, matmul: FusedGemm, fit: LayerFit): Placement {
  const { tile, slots, design } = fit;
  const { cluster, splitK } = design;
  const clusters = tileCount(matmul, tile, cluster);
  const blocks = clusters * cluster[0] * cluster[1] * splitK;
  const rounds = Math.ceil((clusters * design.resident) / slots);
  return {
    blocks,
    waves: clusters / slots,
    rounds,
    together: Math.min(rounds, design.resident),
    busySms: Math.min(gpu.smCount, blocks / rounds),
  };
}

function trafficOf(gpu: Gpu, matmul: FusedGemm, fit: LayerFit, { waves }: Placement, constants: LayerConstants) {
  const { m, n, gated, outputType } = matmul;
  const { tile, design } = fit;
  const { cluster } = design;
  const [rowBytes, halves] = [stepCount(matmul) * STEP_BYTES, gated ? 2 : 1];
  const [bytesOfA, bytesOfB] = [m * rowBytes, halves * n * rowBytes];
  const [down, across] = [Math.ceil(m / (tile[0] * cluster[0])), Math.ceil(n / (tile[1] * cluster[1]))];
  // A is read again by each wave of tiles, from memory unless its band stays in L2.
  const bands = design.persistent ? Math.ceil(m / BAND_ROWS) : 1;
  const readsOfA = bytesOfA / bands > gpu.l2Bytes / 3 ? Math.max(1, waves / bands) : 1;
  const outputBytes = m * n * INPUT_BYTES[outputType];
  return {
    memoryBytes: bytesOfA * readsOfA + bytesOfB * bands + constants.outputShare * outputBytes,
    l2Bytes: bytesOfA * across + bytesOfB * down,
    // Clusters that ask for the same weights while those are on their way from memory hold each other up.
    repeatedBytes: bytesOfB * (1 - 1 / down),
  };
}

/**
 * What the busiest group of SMs, a GPC, draws from L2 in one step. Its SMs share a path, on which requests for the same
 * line are merged. Clusters land on GPCs in no fixed order, so this counts the tiles that a random handful would read.
 */
function gpcStepRows(
  { m, n }: FusedGemm,
  { tile, stepRows, design, slots }: LayerFit,
  { together }: Placement,
  constants: LayerConstants,
): number {
  const { cluster, splitK, persistent } = design;
  const [down, across] = [Math.ceil(m / (tile[0] * cluster[0])), Math.ceil(n / (tile[1] * cluster[1]))];
  const running = Math.min(down * across, slots);
  const inGpc = Math.min(
    Math.ceil(running / GPCS),
    together * Math.floor(GPC_SMS / (cluster[0] * cluster[1] * splitK)),
  );
  const rowsRunning = Math.min(down, running, persistent ? BAND_ROWS / (tile[0] * cluster[0]) : down);
  // Of `kinds` tiles that the running clusters read equally often, those that the GPC's clusters do not all miss.
  const distinct = (kinds: number): number => kinds * (1 - (1 - inGpc / Math.max(running, inGpc)) ** (running / kinds));
  const rowsOfA = distinct(rowsRunning) * stepRows[0] * cluster[0];
  const rowsOfB = distinct(running / rowsRunning) * stepRows[1] * cluster[1];
  return (constants.gpcShareOfA * rowsOfA + rowsOfB) * splitK;
}

const slabsOf = ({ design, stepRows }: LayerFit): number => stepRows[design.swapped ? 1 : 0] / SLAB;

/** One step of one block, were the tensor cores all that it needed. */
function tensorStepUs(gpu: Gpu, fit: LayerFit, constants: LayerConstants): number {
  const { design, width } = fit;
  // A narrow instruction waits for shared memory, from which it reads 64 rows besides its width.
  const columns = slowest(constants.widthSharpness, width, constants.readShare * (SLAB + width));
  const flopPerUs = (constants.tensorShare * gpu.peakTflops.bf16! * 1e6) / gpu.smCount;
  // A lone warpgroup has no other to fill its gaps.
  const gapUs = design.warpgroups === 1 ? constants.loneGapUs / design.depth : 0;
  return (slabsOf(fit) * 2 * SLAB * columns * 64) / flopPerUs + gapUs;
}

/** Sums are added across a cluster where K is split, and leave the SM. */
function endingUs(matmul: FusedGemm, fit: LayerFit, constants: LayerConstants): number {
  const { tile, design } = fit;
  const { splitK } = design;
  const outputKb = (tile[0] * tile[1] * INPUT_BYTES[matmul.outputType]) / 1000;
  const fragments = (design.slabs * design.fine) / 8;
  if (splitK > 1) {
    const sentKb = (tile[0] * tile[1] * (matmul.gated ? 8 : 4) * (1 - 1 / splitK)) / 1000;
    const eachUs = constants.sendUsPerFragment + constants.addUsPerFragment / splitK;
    return constants.splitUs + constants.splitUsPerKb * sentKb + fragments * eachUs;
  }
  if (!design.staged) return constants.directUsPerKb * outputKb + constants.directUsPerFragment * fragments;
  // Whole parts of 64 are stored, and a tile whose rows end inside a sector of 32 bytes shares it with its neighbour.
  const parts = design.slabs * Math.ceil(design.fine / SLAB);
  const storedKb = (outputKb * parts * SLAB) / (design.slabs * design.fine);
  const sectors = tile[1] % 16 ? 1 + constants.splitSectorCost : 1;
  return constants.stagedUs + constants.stagedUsPerKb * storedKb * sectors + constants.stagedUsPerPart * parts;
}

/** Rows of 128 bytes cost more where they straddle cache lines, and more again where they straddle smaller units. */
function straddling(offsetBytes: number, constants: LayerConstants): number {
  return 1 + constants.straddleCost * (offsetBytes % 32 ? 4 : offsetBytes % 64 ? 2 : offsetBytes % 128 ? 1 : 0);
}

/** One step's copies into a block: what it asks for, in how many boxes, and what arrives, its neighbours' part too. */
function copyStepUs(
  matmul: FusedGemm,
  { tile, stepRows, design: { cluster } }: LayerFit,
  constants: LayerConstants,
): number {
  const { m, n, k, gated, dtype } = matmul;
  const [turnedA, turnedB] = [isTurned(matmul, 'a'), isTurned(matmul, 'b')];
  const boxes = (turnedA ? stepRows[0] / SLAB : 1) + (turnedB ? stepRows[1] / SLAB : gated ? 2 : 1);
  const pitchBytes = (values: number): number => {
    const bytes = values * INPUT_BYTES[dtype];
    return bytes % VECTOR_BYTES ? copiedPitchBytes(bytes) : bytes;
  };
  // A row starts at a multiple of the pitch, and in an operand that is not K-major, of the tile's side too.
  const askedRows = (rows: number, isAcross: boolean, extent: number, side: number): number =>
    rows * straddling(isAcross ? pitchBytes(extent) | (2 * side) : pitchBytes(k), constants);
  return (
    constants.arrivalUsPerRow * (stepRows[0] + stepRows[1]) +
    (constants.askUsPerRowOfA * askedRows(stepRows[0], turnedA, m, tile[0])) / cluster[1] +
    (constants.askUsPerRowOfB * askedRows(stepRows[1], turnedB, n, tile[1])) / cluster[0] +
    constants.zeroFillUsPerRow * Math.max(0, tile[0] - m) +
    constants.boxUs * boxes
  );
}

export function layerCost(gpu: Gpu, matmul: FusedGemm, fit: LayerFit, constants = FITTED): LayerCost {
  const { design, stages } = fit;
  const { cluster, splitK } = design;
  const placement = placementOf(gpu, matmul, fit);
  const { rounds, together, busySms } = placement;
  const { memoryBytes, l2Bytes, repeatedBytes } = trafficOf(gpu, matmul, fit, placement, constants);
  const turns = Math.ceil(stepCount(matmul) / design.depth / splitK);
  const steps = turns * design.depth;
  const sharers = cluster[0] * cluster[1];
  const overlaps = design.resident > together;
  const busyShare = busySms / gpu.smCount;

  // Blocks that start beside the last kernel's do not spread evenly, so some SMs get two.
  const crowding = overlaps
    ? 1 + (constants.crowding + constants.clusterCrowding * Math.log2(sharers * splitK)) * busyShare ** 2
    : 1;
  // Blocks that share operands advance together, at the pace of whichever is late.
  const lockstep = 1 + constants.lockstepCost * (sharers - 1);
  const [multiplyUs, copyUs] = [tensorStepUs(gpu, fit, constants), copyStepUs(matmul, fit, constants)];
  const tensorUs = rounds * steps * multiplyUs * crowding * lockstep;
  const copiesUs = rounds * (steps * copyUs + turns * constants.turnUs) * crowding;
  // A stage is refilled only once it has been multiplied, so few stages leave the loop waiting for their round trip.
  const tripUs =
    constants.tripUs +
    constants.multicastTripUs * (constants.rowSharersWeight * Math.log2(cluster[0]) + Math.log2(cluster[1])) +
    design.depth * together * (constants.heldForMultiply * multiplyUs + constants.heldForCopy * copyUs);
  const waitingUs = ((rounds / together) * Math.max(0, turns - constants.firstLap * stages) * tripUs) / stages;

  const l2Us = l2Bytes / (constants.l2BytesPerUsPerSm * gpu.smCount);
  // Deep stages read longer runs of each row, which memory serves faster.
  const memoryShare = constants.memoryShare - constants.shortRunLoss / design.depth;
  const streamUs = (memoryBytes + constants.repeatShare * repeatedBytes) / (memoryShare * gpu.memoryGbPerSecond * 1000);
  // Some SMs get their data sooner than others. Later waves of blocks make up for that, and the last cannot.
  const unevenness = 1 + constants.lastWaveTail / (design.persistent ? 1 : Math.max(1, placement.waves));
  const memoryUs = Math.max(0, streamUs * unevenness - (overlaps ? constants.earlyUs : 0));
  const feedingUs = slowest(constants.feedSharpness, copiesUs, waitingUs, l2Us, memoryUs);
  // Power sets the clock, and moving data draws power as multiplying does.
  const powerUs =
    constants.tensorPower * tensorUs * busyShare + constants.l2Power * l2Us + constants.memoryPower * memoryUs;
  const gpcUs = (rounds / together) * steps * gpcStepRows(matmul, fit, placement, constants) * constants.gpcUsPerRow;
  const loopUs = slowest(constants.sharpness, tensorUs, feedingUs, gpcUs, powerUs);

  const endUs = endingUs(matmul, fit, constants);
  const betweenUs = design.persistent
    ? constants.tileUs + (fit.deferred ? constants.deferredShare : constants.exposedShare) * endUs
    : constants.waveUs + endUs;
  const startUs =
    (overlaps ? constants.overlappedStartUs : together > 1 ? constants.pairedStartUs : constants.startUs) +
    constants.busyStartUs * busyShare +
    constants.clusterUs * Math.log2(sharers * splitK) +
    constants.firstStageShare * design.depth * (copyUs + multiplyUs);
  const lastEndUs = endUs * (1 + constants.pairedEnd * (together - 1));
  const sharedBytes = placement.blocks * steps * slabsOf(fit) * (SLAB + fit.width) * STEP_BYTES;
  return {
    us: startUs + loopUs + (Math.ceil(rounds / together) - 1) * betweenUs + lastEndUs,
    rounds,
    bytes: { memory: memoryBytes, l2: l2Bytes, shared: sharedBytes },
  };
}
