import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { H100, MEASURED_COPIES, MEASURED_KERNELS } from '../../../test/support/measured-kernels.ts';
import { InputError } from '../../core/input-error.ts';
import { mean, sum } from '../../core/numbers.ts';
import { findGpu, listGpus } from '../../hardware/lookup.ts';
import { SM_TIMING } from '../../hardware/sm-timing.ts';
import { TOTAL } from './counters.ts';
import { runSm } from './engine.ts';
import { BUILT_INS, DEFAULT_OPTIONS } from './kernels/index.ts';
import { machineFor } from './machine.ts';
import { playBack } from './playback.ts';
import { compile } from './program.ts';
import { estimateSm } from './sampling.ts';
import { simulate } from './simulate.ts';
import { sweepResidency } from './sweep.ts';

const errorOf = ({ kernel, timeUs }) => Math.abs(simulate(H100, kernel).timeUs / timeUs - 1);
const measured = (name) => MEASURED_KERNELS.find((each) => each.name === name).kernel;
const builtIn = (name, gpu = H100, options = {}) =>
  BUILT_INS.get(name).describe(gpu, { ...DEFAULT_OPTIONS, ...options });
const kernelOf = (body, more = {}) => ({
  name: 'k',
  blocks: 132,
  threadsPerBlock: 128,
  registersPerThread: 32,
  body,
  ...more,
});

describe('against an H100 SXM', () => {
  test('copies: HBM latency under load', () => {
    const errors = MEASURED_COPIES.map(errorOf);
    expect(errors).toHaveLength(66);
    expect(mean(errors)).toBeLessThan(0.06);
    expect(Math.max(...errors)).toBeLessThan(0.15);
  });

  test.each(MEASURED_KERNELS)('$name', (each) => {
    // Register-bank conflicts are not modelled, and hold the register-tiled GEMM back.
    expect(errorOf(each)).toBeLessThan(each.name === 'gemm_register_tiles' ? 0.3 : 0.2);
  });

  // The commonest state in Nsight Compute's profile of each kernel.
  test.each([
    ['add_narrow_low_occupancy', 'long_scoreboard'],
    ['add_wide_low_occupancy', 'long_scoreboard'],
    ['add_eight_blocks', 'long_scoreboard'],
    ['transpose_uncoalesced', 'lg_throttle'],
    ['transpose_bank_conflicts', 'mio_throttle'],
    ['transpose_padded', 'long_scoreboard'],
    ['branch_on_lane', 'not_selected'],
    ['fma_even_waves', 'not_selected'],
    ['gemm_register_tiles_spilled', 'long_scoreboard'],
  ])('%s is mostly in %s', (name, reason) => {
    const { stalls } = simulate(H100, measured(name));
    expect(stalls[reason]).toBe(Math.max(...Object.values(stalls)));
  });

  test.each([
    ['add_narrow_low_occupancy', /^Not as it stands: 16 warps .* bytes of shared memory/],
    ['add_wide_low_occupancy', /^No: .* hbm/],
    ['add_eight_blocks', /^No: the grid/],
    ['branch_on_lane', /^No: the SM has no slots/],
  ])('would more warps help %s?', (name, answer) => {
    expect(sweepResidency(H100, measured(name)).answer).toMatch(answer);
  });
});

test.each([
  ['add', 16, 16],
  ['transpose-bank-conflicts', 203, 8],
  ['gemm-pipelined', 8, 2],
  ['gemm-register-tiled', 2, 2],
])('sampling %s agrees with running all of it', (name, blocks, residentBlocks) => {
  const kernel = builtIn(name);
  const machine = machineFor(H100, kernel, { busySms: 132, residentBlocks, carveoutBytes: 0 }, SM_TIMING);
  const program = compile(kernel, machine);
  const whole = runSm(program, machine, { trips: ({ times }) => times, blocks, residentBlocks, timeline: null });
  const { counters, extrapolated } = estimateSm(program, machine, blocks, residentBlocks);
  expect(extrapolated).toBe(true);
  expect(counters[TOTAL.flops]).toBeCloseTo(whole[TOTAL.flops], 0);
  expect(Math.abs(counters[TOTAL.cycles] / whole[TOTAL.cycles] - 1)).toBeLessThan(0.1);
});

test('every built-in GEMM does 2n³ operations', () => {
  for (const name of [...BUILT_INS.keys()].filter((each) => each.startsWith('gemm'))) {
    const { tflops, timeUs } = simulate(H100, builtIn(name));
    expect((tflops * timeUs * 1e6) / (2 * (/pipelined|tma|multicast/.test(name) ? 4096 : 2048) ** 3)).toBeCloseTo(1, 6);
  }
});

test('a card of each architecture copies near its peak, and says where the error was measured', () => {
  for (const gpu of new Map(
    listGpus().flatMap((gpu) => (gpu.vendor === 'nvidia' ? [[gpu.architecture, gpu]] : [])),
  ).values()) {
    const { gbPerSecond, accuracy } = simulate(
      gpu,
      builtIn('copy', gpu, { warpsPerSm: 32, bytesPerLoad: 16, loadsInFlight: 4 }),
    );
    expect(gbPerSecond / gpu.memoryGbPerSecond).toBeGreaterThan(0.75);
    expect(gbPerSecond).toBeLessThan(gpu.memoryGbPerSecond);
    expect(accuracy).toMatch(gpu.id === 'h100-sxm' ? 'on this card' : 'only on the H100 SXM');
  }
});

test('a kernel that the card cannot run is an answer', () => {
  expect(simulate(findGpu('a100'), builtIn('gemm-tma'))).toMatchObject({
    timeUs: null,
    cannotLaunch: 'A100 SXM 80GB has no tma',
  });
  expect(simulate(H100, builtIn('gemm-tma', H100, { stages: 5 })).cannotLaunch).toMatch('bytes of shared memory');
});

describe('a bad description', () => {
  const nested = (depth, times) => (depth ? [{ op: 'loop', times, body: nested(depth - 1, times) }] : [{ op: 'fma' }]);
  const pipeline = (copy) => ({
    op: 'pipeline',
    times: 8,
    stages: 2,
    copies: [{ engine: 'tma', bytes: 1024, ...copy }],
    body: [],
  });
  test.each([
    [[], 'a kernel has 1 to 500 steps'],
    [[{ op: 'fmaa' }], 'body.0.op'],
    [[{ op: 'loop', times: 0, body: [] }], 'body.0.times'],
    [[{ op: 'loop', times: 2, body: [{ op: 'fma', uses: ['x'] }] }], 'body.0.body.0: it uses "x"'],
    [[{ op: 'branch', by: 'warp', arms: [{ size: 1, body: [{ op: 'barrier' }] }] }], 'would hang'],
    [[{ op: 'load', space: 'global', bytesPerLane: 16, strideBytes: 4 }], 'misaligns'],
    [[{ op: 'load', space: 'local' }], 'needs localBytesPerThread'],
    [[pipeline({ bytes: 4096 })], 'its stages take 8,192 bytes'],
    [[pipeline({ multicast: 2 })], 'clusterBlocks'],
    [nested(2, 1e9), 'runs over'],
    [nested(13, 3), 'warp instructions to simulate'],
    [nested(3000, 1), 'nested too deeply'],
  ])('%#: says what is wrong', (body, message) => {
    const attempt = () => simulate(H100, kernelOf(body, { sharedBytes: 4096 }));
    expect(attempt).toThrow(InputError);
    expect(attempt).toThrow(message);
  });
});

test('any valid kernel ends, with figures in range and a bounded timeline', () => {
  const upTo = (max) => fc.integer({ min: 1, max });
  const leaf = fc.constantFrom(
    { op: 'fma', count: 5, uses: ['x'], to: 'x' },
    { op: 'load', space: 'global', l2HitRate: 0.7, to: 'x' },
    { op: 'store', space: 'global', strideBytes: 64 },
    { op: 'load', space: 'shared', to: 'x' },
    { op: 'barrier' },
  );
  const leaves = fc.array(leaf, { maxLength: 4 });
  const loop = fc.record({ op: fc.constant('loop'), times: upTo(5000), body: leaves });
  const pipeline = fc.record({
    op: fc.constant('pipeline'),
    times: upTo(300),
    stages: upTo(4),
    producerWarps: fc.nat(1),
    copies: fc.constantFrom('tma', 'cp.async').map((engine) => [{ engine, bytes: 2048 }]),
    body: leaves,
  });
  const launch = fc.record({ blocks: upTo(5000), threadsPerBlock: fc.integer({ min: 33, max: 512 }) });
  const property = fc.property(loop, pipeline, leaves, upTo(4), launch, (first, second, last, times, sizes) => {
    fc.pre(!(second.producerWarps && second.body.some(({ op }) => op === 'barrier')));
    const body = [first, { op: 'loop', times, body: [second, ...last] }];
    const { timeUs, pipes, stalls, timeline } = simulate(H100, kernelOf(body, { ...sizes, sharedBytes: 8192 }));
    expect(timeUs).toBeGreaterThan(3);
    expect(Math.max(...Object.values(pipes))).toBeLessThanOrEqual(1);
    expect(sum(Object.values(stalls))).toBeCloseTo(1);
    const spans = timeline.warps.flatMap((warp) => warp.spans);
    expect(spans.length).toBeLessThanOrEqual(8192);
    expect(spans.every(({ cycles }) => Number.isInteger(cycles) && cycles > 0)).toBe(true);
  });
  fc.assert(property, { numRuns: 40 });
});

test('warps that do not fit are no yes', () => {
  // 65,536 registers over 16 warps of 32 threads.
  expect(sweepResidency(H100, builtIn('gemm-pipelined'))).toMatchObject({
    moreWarpsHelp: false,
    moreWarpsHelpIfTheyFit: true,
    answer: expect.stringMatching(/^Not as it stands: 16 warps .* at most 128 registers/),
  });
});

test.each(['gemm-naive', 'gemm-tiled'])('in a playback of %s, a warp is ready only beside one that issues', (name) => {
  const { playback } = playBack(H100, builtIn(name));
  const ready = [];
  for (let cycle = 0; cycle < 3000; cycle++)
    for (let slot = 0; slot < playback.slotCount; slot++)
      if (playback.stateAt(slot, cycle) === 'not_selected') ready.push(playback.issueAt(slot % 4, cycle));
  expect(ready.length).toBeGreaterThan(1000);
  expect(ready).not.toContain(undefined);
});

test('a grid of many waves keeps the slots full, since a block starts as soon as another ends', () => {
  expect(simulate(H100, builtIn('gemm-naive')).achievedOccupancy).toBeGreaterThan(0.85);
});
