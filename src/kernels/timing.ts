// Fair timing of rival kernels: in turn, as graph replays, by the median.
import { clamp, median } from '../core/numbers.ts';
import type { Device } from '../cuda/device.ts';

/** `launch(index)` should pick the index-th set of operands. */
export type Rival = (index: number) => void;

const BURST_US = 2000;
const MOST_LAUNCHES = 256;
/** The pause after a burst, as a multiple of its length, which keeps the card under its power cap. */
const REST = 5;
const MOST_REST_MS = 50;
const WARM_UP_US = 1.5e6;
const SLICE_US = 60_000;

const sleep = (ms: number): void => void Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

interface Burst {
  readonly replay: () => void;
  readonly launches: number;
  readonly us: number;
}

function burstOf(device: Device, rival: Rival): Burst {
  const captured = (launches: number): Burst => {
    const replay = device.captureGraph(() => {
      for (let index = 0; index < launches; index++) rival(index);
    });
    replay();
    return { replay, launches, us: device.timeUs(replay) };
  };
  rival(0);
  const trial = captured(2);
  const launches = clamp(Math.round((2 * BURST_US) / trial.us), 2, MOST_LAUNCHES);
  return launches === 2 ? trial : captured(launches);
}

function inTurn(bursts: readonly Burst[], rounds: number, sampleUs: (burst: Burst) => number): number[] {
  const samplesUs = bursts.map((): number[] => []);
  for (let round = 0; round < rounds; round++)
    for (let turn = 0; turn < bursts.length; turn++) {
      const index = (turn + round) % bursts.length;
      samplesUs[index]!.push(sampleUs(bursts[index]!) / bursts[index]!.launches);
    }
  return samplesUs.map(median);
}

/** The time of one launch of each rival, in bursts of about 2 ms. */
export function timeInBursts(device: Device, rivals: readonly Rival[], rounds: number): number[] {
  return device.scoped(() =>
    inTurn(
      rivals.map((rival) => burstOf(device, rival)),
      rounds,
      ({ replay }) => {
        // An untimed replay keeps the GPU busy while the timed one is queued.
        replay();
        const us = device.timeUs(replay);
        sleep(Math.min(MOST_REST_MS, (REST * us) / 1000));
        return us;
      },
    ),
  );
}

/** The same with no pause, once the card has settled at its power cap. */
export function timeUnderLoad(device: Device, rivals: readonly Rival[], rounds: number): number[] {
  return device.scoped(() => {
    const bursts = rivals.map((rival) => burstOf(device, rival));
    const runFor = (burst: Burst, us: number): number => {
      const replays = Math.ceil(us / burst.us);
      return device.timeUs(() => Array.from({ length: replays }, burst.replay)) / replays;
    };
    runFor(bursts[0]!, WARM_UP_US);
    return inTurn(bursts, rounds, (burst) => {
      // The clock takes a moment to follow the new kernel's draw.
      runFor(burst, SLICE_US);
      return runFor(burst, SLICE_US);
    });
  });
}
