// One mechanism at a time, against arithmetic done by hand from the hardware's rates and latencies.
import { describe, expect, test } from 'vitest';
import { H100 } from '../../../test/support/measured-kernels.ts';
import { findGpu } from '../../hardware/lookup.ts';
import { bankPasses, linesTouched, sectorsTouched } from './access-pattern.ts';
import { BUILT_INS, DEFAULT_OPTIONS } from './kernels/index.ts';
import { playBack } from './playback.ts';
import { simulate } from './simulate.ts';

const TRIPS = 10_000;
const loop = (...body) => [{ op: 'loop', times: TRIPS, body }];
const run = (warps, body, more = {}, gpu = H100) =>
  simulate(gpu, {
    name: 'k',
    blocks: 1,
    threadsPerBlock: 32 * warps,
    registersPerThread: 32,
    sharedBytes: 8192,
    body,
    ...more,
  });
/** Without the 3 us of the launch. */
const cyclesPerTrip = (result) => ((result.timeUs - 3) * result.clockMhz) / TRIPS;
const expectNear = (actual, expected, tolerance = 0.03) =>
  expect(Math.abs(actual / expected - 1), `${actual} against ${expected}`).toBeLessThan(tolerance);
const mainStall = ({ stalls }) => Object.keys(stalls).reduce((a, b) => (stalls[b] > stalls[a] ? b : a));
const chase = (space, more = {}) => ({ op: 'load', space, count: 20, uses: ['p'], to: 'p', ...more });

describe('issue', () => {
  test('a dependent FMA follows every 4 cycles, an independent one every cycle', () => {
    const chained = run(1, loop({ op: 'fma', count: 200, uses: ['x'], to: 'x' }));
    expectNear(cyclesPerTrip(chained), 800);
    expectNear(chained.stalls.wait, 0.75);
    expectNear(cyclesPerTrip(run(1, loop({ op: 'fma', count: 400 }))), 400);
  });

  test('four warps run on four schedulers, and a fifth shares one', () => {
    const body = loop({ op: 'fma', count: 400 });
    expectNear(cyclesPerTrip(run(4, body)), 400);
    expectNear(cyclesPerTrip(run(5, body)), 800);
  });

  test('a full card reaches its datasheet FP32 rate', () => {
    for (const [id, tflops] of [
      ['h100-sxm', 66.9],
      ['a100', 19.5],
    ]) {
      const gpu = findGpu(id);
      expectNear(run(16, loop({ op: 'fma', count: 200 }), { blocks: gpu.smCount }, gpu).tflops, tflops);
    }
  });

  test('an SM does 16 special functions and 64 integer operations a cycle', () => {
    expectNear(cyclesPerTrip(run(8, loop({ op: 'sfu', count: 50 }))), (256 * 50) / 16);
    const integer = run(8, loop({ op: 'int', count: 100 }));
    expectNear(cyclesPerTrip(integer), (256 * 100) / 64);
    expect(mainStall(integer)).toBe('math_pipe_throttle');
  });

  test("wgmma reaches Hopper's 989 TFLOP/s and mma 63% of it; on an A100 mma reaches 312", () => {
    const mma = loop({ op: 'mma', shape: [16, 8, 16], dtype: 'bf16', count: 32 });
    const wgmma = run(8, loop({ op: 'wgmma', shape: [64, 256, 16], dtype: 'bf16', count: 4 }), { blocks: 132 });
    expectNear(wgmma.tflops, 989);
    expect(mainStall(wgmma)).toBe('gmma');
    expectNear(run(8, mma, { blocks: 132 }).tflops, 623);
    expectNear(run(8, mma, { blocks: 108 }, findGpu('a100')).tflops, 312);
  });
});

describe('control', () => {
  const arms = (size) => [1, 2, 3, 4].map(() => ({ size, body: [{ op: 'fma', count: 400 }] }));

  test('four arms take four times as long by lane, and no longer by warp', () => {
    const byLane = run(4, loop({ op: 'branch', by: 'lane', arms: arms(8) }));
    expectNear(cyclesPerTrip(byLane), 1600);
    expectNear(byLane.activeLanes, 8);
    expectNear(cyclesPerTrip(run(4, loop({ op: 'branch', by: 'warp', arms: arms(1) }))), 400, 0.05);
  });

  test('a barrier makes every warp wait for the slowest', () => {
    const uneven = (...counts) => ({
      op: 'branch',
      by: 'warp',
      arms: counts.map((count) => ({ size: 1, body: [{ op: 'fma', count }] })),
    });
    const [first, second, barrier] = [uneven(2000, 200), uneven(200, 2000), { op: 'barrier' }];
    expectNear(cyclesPerTrip(run(2, loop(first, second))), 2200);
    const synchronised = run(2, loop(first, barrier, second, barrier));
    expectNear(cyclesPerTrip(synchronised), 4000);
    expectNear(synchronised.stalls.barrier, 1800 / 4000);
  });

  test('one block over a wave doubles the time, and a small grid leaves it as it is', () => {
    const cycles = (blocks) => cyclesPerTrip(run(4, loop({ op: 'fma', count: 400 }), { blocks, sharedBytes: 200_000 }));
    for (const [blocks, waves] of [
      [8, 1],
      [132, 1],
      [133, 2],
      [13_201, 101],
    ])
      expectNear(cycles(blocks), 400 * waves);
  });
});

describe('memory', () => {
  test.each([
    // bytes a lane, stride, passes through the banks, sectors, lines
    [4, 0, 1, 1, 1],
    [4, 4, 1, 4, 1],
    [4, 8, 2, 8, 2],
    [16, 16, 4, 16, 4],
    [4, 128, 32, 32, 32],
    [4, 132, 1, 32, 32],
    [1, 1, 1, 1, 1],
  ])('%i bytes at a stride of %i', (bytesPerLane, strideBytes, ...expected) => {
    const pattern = { lanes: 32, bytesPerLane, strideBytes };
    expect([bankPasses(pattern), sectorsTouched(pattern), linesTouched(pattern)]).toEqual(expected);
  });

  test('an 8-way bank conflict takes 8 times as long', () => {
    const reading = (strideBytes) => run(16, loop({ op: 'load', space: 'shared', strideBytes, count: 32 }));
    expectNear(cyclesPerTrip(reading(32)) / cyclesPerTrip(reading(4)), 8);
    expect(mainStall(reading(32))).toBe('mio_throttle');
  });

  test('a float read from every sector fetches 8 times its bytes', () => {
    const { gbPerSecond, timeUs } = run(32, loop({ op: 'load', space: 'global', strideBytes: 32 }), { blocks: 132 });
    expectNear(gbPerSecond * timeUs * 1e3, 8 * 4 * 1024 * 132 * TRIPS, 1e-6);
  });

  test.each([
    ['shared', {}, 29, 'short_scoreboard'],
    ['cluster', {}, 180, 'short_scoreboard'],
    ['global', { l1HitRate: 1 }, 41, 'long_scoreboard'],
    ['global', { l2HitRate: 1 }, 263, 'long_scoreboard'],
    ['global', { l1HitRate: 0.5, l2HitRate: 1 }, (41 + 263) / 2, 'long_scoreboard'],
  ])('a pointer chase in %s memory %o', (space, rates, cycles, stall) => {
    const result = run(1, loop(chase(space, rates)), { blocks: 2, clusterBlocks: 2 });
    expectNear(cyclesPerTrip(result) / 20, cycles);
    expect(mainStall(result)).toBe(stall);
  });

  test('SMs exchange 16 bytes a cycle', () => {
    const reads = loop({ op: 'load', space: 'cluster', bytesPerLane: 16 });
    expectNear(cyclesPerTrip(run(16, reads, { blocks: 2, clusterBlocks: 2 })), (16 * 512) / 16);
  });

  test('spills that fit L1 cost its latency; at twice its size half of them go to L2', () => {
    // With no shared memory but the reserved kilobyte, L1 is 256 - 8 KiB.
    const spilling = (localBytesPerThread) =>
      cyclesPerTrip(run(1, loop(chase('local')), { sharedBytes: 0, registersPerThread: 255, localBytesPerThread }));
    expectNear(spilling(64) / 20, 41);
    expectNear(spilling((2 * 240 * 1024) / 32) / 20, (41 + 263) / 2);
  });
});

describe('pipelines', () => {
  const staged = (stages, copy, body, more = {}) => [
    { op: 'pipeline', times: TRIPS, stages, copies: [{ l2HitRate: 1, ...copy }], body, ...more },
  ];
  const work = [{ op: 'fma', count: 1000 }];

  test('one stage adds the copy to the work, and two hide it', () => {
    const copy = { engine: 'cp.async', bytes: 512 };
    expectNear(cyclesPerTrip(run(1, staged(1, copy, work))), 1000 + 263, 0.04);
    expectNear(cyclesPerTrip(run(1, staged(2, copy, work))), 1000);
  });

  test("a producer warp gets as many copies into TMA's latency as there are stages", () => {
    const cycles = (stages) =>
      cyclesPerTrip(run(2, staged(stages, { engine: 'tma', bytes: 128 }, [], { producerWarps: 1 })));
    // L2's 263 cycles, TMA's 170 and 20 to hand the stage back.
    for (const stages of [1, 2, 4]) expectNear(cycles(stages), 453 / stages);
  });

  test("multicast halves L2's work, until the SM's port of 64 bytes a cycle is the limit", () => {
    const cycles = (multicast) => {
      const body = staged(6, { engine: 'tma', bytes: 32_768, multicast }, [], { producerWarps: 1 });
      return cyclesPerTrip(run(2, body, { blocks: 132, sharedBytes: 200_000, clusterBlocks: 2 }));
    };
    expectNear(cycles(1), (32_768 * 132) / 5120);
    expectNear(cycles(2), 32_768 / 64);
  });
});

test('a playback changes no result, and has one issuing warp exactly where a scheduler issues', () => {
  const kernel = BUILT_INS.get('gemm-tma').describe(H100, DEFAULT_OPTIONS);
  const { simulation, playback } = playBack(H100, kernel);
  expect(simulation).toEqual(simulate(H100, kernel));
  for (let cycle = 0; cycle < 3000; cycle++) {
    const issuing = [...Array(playback.slotCount).keys()].filter(
      (slot) => playback.stateAt(slot, cycle) === 'selected',
    );
    expect([0, 1, 2, 3].flatMap((partition) => playback.issueAt(partition, cycle)?.slot ?? []).sort()).toEqual(
      issuing.sort(),
    );
  }
  const overlap = (stages) => {
    const { inFlight, tensorBusy } = playBack(H100, BUILT_INS.get('gemm-tma').describe(H100, { stages })).playback;
    return tensorBusy.filter((busy, cycle) => busy && inFlight[cycle]).length / tensorBusy.filter(Boolean).length;
  };
  expect(overlap(1)).toBeLessThan(0.05);
  expect(overlap(4)).toBeGreaterThan(0.6);
});
