// Fair timing of rival kernels: in turn, as graph replays, in bursts short enough to stay under the power cap.
import { clamp, median } from '../core/numbers.ts';
import type { Device } from '../cuda/device.ts';

const BURST_US = 2000;
const MOST_LAUNCHES = 256;
/** The pause after a burst, as a multiple of its length. */
const REST = 5;

const sleep = (ms: number): void => void Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

/** The median time of one launch of each rival. `launch(index)` should pick the index-th set of operands. */
export function timeInTurn(device: Device, rivals: readonly ((index: number) => void)[], rounds: number): number[] {
  return device.scoped(() => {
    for (const launch of rivals) launch(0);
    const onceUs = device.timeUs(() => rivals[0]!(0));
    const launches = clamp(Math.round(BURST_US / onceUs), 2, MOST_LAUNCHES);
    const replays = rivals.map((launch) =>
      device.captureGraph(() => {
        for (let index = 0; index < launches; index++) launch(index);
      }),
    );
    const samplesUs = rivals.map((): number[] => []);
    for (let round = 0; round < rounds; round++)
      for (let turn = 0; turn < rivals.length; turn++) {
        const rival = (turn + round) % rivals.length;
        // An untimed replay keeps the GPU busy while the timed one is queued.
        replays[rival]!();
        const us = device.timeUs(replays[rival]!);
        samplesUs[rival]!.push(us / launches);
        sleep((REST * us) / 1000);
      }
    return samplesUs.map(median);
  });
}
