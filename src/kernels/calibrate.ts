// Measures the card in this machine and describes it as a GPU file.
import { median } from '../core/numbers.ts';
import { CALIBRATION_SIDE, type Measured, type NumberType } from '../hardware/gpu.ts';
import type { GpuDescription } from '../hardware/gpu-file.ts';
import { LINE_BYTES } from '../hardware/sm-timing.ts';
import { checkedMatmul, INPUT_TYPES } from '../model/gemm/own/matmul.ts';
import { fastestCublas } from './baseline.ts';
import { catalogueCard } from './card.ts';
import { fillRandom, Operands } from './operands.ts';
import type { Runner } from './runner.ts';
import type { KernelSource } from './sources.ts';
import { timeInBursts, timeUnderLoad } from './timing.ts';

export const CALIBRATE_SOURCE: KernelSource = { fileName: 'calibrate.cu', defines: {} };
const THREADS = 256;
const CHUNK_BYTES = 16;
const READ_BYTES_PER_BLOCK = 4 * THREADS * CHUNK_BYTES;
const LEVEL = { shared: 0, l1: 1, beyondL1: 2 };
const HOPS = 20_000;
const ROUNDS = 7;

const powerOfTwoBelow = (value: number): number => 2 ** Math.floor(Math.log2(value));
const rounded = (value: number): number => Number(value.toPrecision(4));

function measureMemory(runner: Runner): Omit<Measured, 'burstTflops' | 'sustainedTflops'> {
  const { device } = runner;
  const kernel = (name: string) => runner.kernel(CALIBRATE_SOURCE, name);
  const timeUs = (launch: () => void): number => timeInBursts(device, [launch], ROUNDS)[0]!;
  const gbPerSecond = (bytes: number, launch: () => void): number => rounded(bytes / timeUs(launch) / 1e3);
  const largeBytes = powerOfTwoBelow(Math.min(2 ** 30, device.memoryBytes / 8));
  // Well inside L2, whose halves may each hold a copy.
  const cachedBytes = powerOfTwoBelow(device.l2Bytes / 4);
  const [from, to, results] = [device.allocate(largeBytes), device.allocate(largeBytes), device.allocate(16)];
  fillRandom(runner, from, 'fp32', largeBytes / 4);

  const read = (bytes: number): number =>
    gbPerSecond(largeBytes, () =>
      kernel('read_bytes').launch(
        { blocks: largeBytes / READ_BYTES_PER_BLOCK, threads: THREADS },
        from,
        BigInt(bytes / CHUNK_BYTES),
        results,
      ),
    );
  const chase = (bytes: number, level: number): { cycles: number; ns: number } => {
    const lines = bytes / LINE_BYTES;
    kernel('link_lines').launch({ blocks: Math.ceil(lines / THREADS), threads: THREADS }, to, BigInt(lines));
    // Reading the other buffer pushes the links out of L2. A chain that should hit is then walked once untimed.
    kernel('read_bytes').launch(
      { blocks: largeBytes / READ_BYTES_PER_BLOCK, threads: THREADS },
      from,
      BigInt(largeBytes / CHUNK_BYTES),
      results,
    );
    const us = device.timeUs(() =>
      kernel('chase').launch({ blocks: 1, threads: 1 }, to, level, bytes > cachedBytes ? 0 : lines, HOPS, results),
    );
    return {
      cycles: rounded(Number(device.download(results, new BigUint64Array(1))[0]) / HOPS),
      ns: rounded((1000 * us) / HOPS),
    };
  };
  const [sharedBlocks, sharedLoads] = [16 * device.smCount, 2048];
  const empty = (): void => kernel('nothing').launch({ blocks: 1, threads: 32 });
  const waitedUs = (): number => {
    const startMs = performance.now();
    empty();
    device.synchronize();
    return 1000 * (performance.now() - startMs);
  };
  return {
    readGbPerSecond: read(largeBytes),
    copyGbPerSecond: gbPerSecond(2 * largeBytes, () =>
      kernel('copy_bytes').launch({ blocks: largeBytes / CHUNK_BYTES / THREADS, threads: THREADS }, from, to),
    ),
    l2GbPerSecond: read(cachedBytes),
    sharedGbPerSecond: gbPerSecond(sharedBlocks * THREADS * sharedLoads * CHUNK_BYTES, () =>
      kernel('read_shared').launch({ blocks: sharedBlocks, threads: THREADS }, sharedLoads, results),
    ),
    sharedLatencyCycles: chase(LINE_BYTES, LEVEL.shared).cycles,
    l1LatencyCycles: chase(64 * LINE_BYTES, LEVEL.l1).cycles,
    l2LatencyCycles: chase(Math.min(cachedBytes, 2 ** 20), LEVEL.beyondL1).cycles,
    memoryLatencyNs: chase(largeBytes / 4, LEVEL.beyondL1).ns,
    launchUs: rounded(timeUs(empty)),
    launchAndWaitUs: rounded(median(Array.from({ length: 500 }, waitedUs))),
  };
}

type Rates = Partial<Record<NumberType, number>>;

function measureProducts(
  runner: Runner,
  progress: (task: string) => void,
): Pick<Measured, 'burstTflops' | 'sustainedTflops'> {
  const { device, gpu } = runner;
  const rates = (label: string, time: typeof timeInBursts, rounds: number): Rates => {
    const entries = INPUT_TYPES.filter((dtype) => gpu.peakTflops[dtype]).flatMap((dtype) =>
      device.scoped(() => {
        progress(`${dtype}, ${label}`);
        const matmul = checkedMatmul({ m: CALIBRATION_SIDE, n: CALIBRATION_SIDE, k: CALIBRATION_SIDE, dtype });
        // The planner predicts fp8 as PyTorch runs it by default.
        const rival = fastestCublas(runner, matmul, new Operands(runner, matmul, true), { preciseFp8: true });
        return rival ? [[dtype, rounded((2 * CALIBRATION_SIDE ** 3) / time(device, [rival], rounds)[0]! / 1e6)]] : [];
      }),
    );
    return Object.fromEntries(entries);
  };
  // Bursts come first, while the card is cool.
  return { burstTflops: rates('in bursts', timeInBursts, 15), sustainedTflops: rates('under load', timeUnderLoad, 3) };
}

/** A peak is a power of two of operations for each SM and clock, so the next one above what was reached bounds it. */
function peaksAbove({ smCount, boostMhz }: Runner['gpu'], reached: Rates): Rates {
  const unit = (smCount * boostMhz) / 1e6;
  return Object.fromEntries(
    Object.entries(reached).map(([type, tflops]) => [type, rounded(unit * 2 ** Math.ceil(Math.log2(tflops / unit)))]),
  );
}

export function calibrate(runner: Runner, progress: (task: string) => void): GpuDescription & { measured: Measured } {
  const { device, gpu } = runner;
  progress('memory');
  const measured = { ...device.scoped(() => measureMemory(runner)), ...measureProducts(runner, progress) };
  return {
    formatVersion: 1,
    name: device.name,
    computeCapability: device.computeCapability,
    smCount: gpu.smCount,
    boostMhz: gpu.boostMhz,
    memoryGb: rounded(gpu.memoryGb),
    memoryGbPerSecond: Math.max(rounded(gpu.memoryGbPerSecond), measured.readGbPerSecond),
    l2Mib: gpu.l2Bytes / 2 ** 20,
    l2GbPerSecond: Math.max(rounded(gpu.l2GbPerSecond), measured.l2GbPerSecond),
    hostLinkGbPerSecond: gpu.hostLinkGbPerSecond,
    peakTflops: catalogueCard(device)?.peakTflops ?? peaksAbove(gpu, measured.burstTflops),
    measured,
  };
}
