import { describe, expect, it } from 'vitest';
import { speedUpOf } from './prove.ts';
import { compareTimes, stopwatchTimes, type Timing } from './times.ts';

const timing = (us: (step: number) => number, rest: Partial<Timing> = {}): Timing => ({
  stepsUs: Array.from({ length: 40 }, (_, step) => us(step)),
  compilingSteps: [],
  pausingSteps: [],
  pausesRepeat: false,
  ...rest,
});

describe('comparing runs', () => {
  it('pairs steps whose batches differ, and leaves out checkpoints', () => {
    const lengthUs = (step: number) => 100 + ((step * 37) % 100);
    const after = timing((step) => 0.9 * lengthUs(step) + (step % 10 === 9 ? 5000 : 0), {
      pausingSteps: [9, 19, 29, 39],
    });
    const { gain, noise } = compareTimes(timing(lengthUs), after);
    expect(gain).toBeCloseTo(0.1);
    expect(noise).toBeLessThan(0.02);
  });

  it('counts the stalls that a median would miss', () => {
    const stalling = timing((step) => (step % 4 ? 50 : 400));
    expect(
      compareTimes(
        timing(() => 100),
        stalling,
      ).gain,
    ).toBeLessThan(-0.2);
  });

  it('gives an edit a range that takes in both pairs of runs', () => {
    const [before, fast, slow] = [100, 40, 50].map((us) => timing(() => us));
    const { speedUp } = speedUpOf([
      [before, fast],
      [before, slow],
    ]);
    expect(speedUp).toEqual({ low: 2 / 1.01, expected: 100 / 45, high: 2.5 * 1.01 });
  });

  it('gives a stopwatch the stalls that repeat, and not a lone one', () => {
    const before = timing((step) => (step % 10 ? 40 : 90));
    const after = timing((step) => (step === 7 ? 1200 : 17));
    expect(stopwatchTimes(before, after)).toEqual({ beforeUs: 45, afterUs: 17 });
  });

  it('gives a stopwatch the checkpoints that repeat, and not what happens once', () => {
    const saving = (us: number, pausingSteps: number[]) =>
      timing((step) => (pausingSteps.includes(step) ? 2000 + us : us), {
        pausingSteps,
        pausesRepeat: pausingSteps.length > 1,
      });
    expect(stopwatchTimes(saving(100, [9, 29]), saving(50, [9, 29]))).toEqual({ beforeUs: 200, afterUs: 150 });
    expect(stopwatchTimes(saving(100, [9]), saving(50, [9]))).toEqual({ beforeUs: 100, afterUs: 50 });
  });
});
