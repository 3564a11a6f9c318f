import { describe, expect, it } from 'vitest';
import { checkNumbers, isSpoiled } from './numbers.ts';
import type { Errors } from './protocol.ts';

const errors = (quantity: Errors['quantity'], error: number | null, rest: Partial<Errors> = {}): Errors => ({
  quantity,
  fromPlain: error,
  fromExact: error,
  ownError: 0,
  roundingError: null,
  timesOwnError: null,
  ...rest,
});
const spoiled = (...all: Errors[]) =>
  checkNumbers(all, 0.01)
    .filter(isSpoiled)
    .map(({ quantity }) => quantity);

describe('the limits of the numbers', () => {
  it('are 1% for losses, 3% for outputs and 10% for gradients', () => {
    expect(spoiled(errors('losses', 0.009), errors('outputs', 0.029), errors('gradients', 0.09))).toEqual([]);
    expect(spoiled(errors('losses', 0.011), errors('outputs', 0.031), errors('gradients', 0.11))).toHaveLength(3);
  });

  it('hold for the worst rank, and pass nothing that is missing', () => {
    expect(spoiled(errors('losses', 0), errors('losses', 0.5), errors('losses', 0))).toEqual(['losses']);
    expect(spoiled(errors('gradients', 0), errors('gradients', null, { ownError: 5 }))).toEqual(['gradients']);
  });

  it("pass a change that is nearer to the truth than the script's own code", () => {
    expect(spoiled(errors('outputs', 0.5, { fromExact: 0.001, ownError: 0.5 }))).toEqual([]);
  });

  it('never grow past three times their size', () => {
    expect(checkNumbers([errors('outputs', 0.5, { ownError: 0.9 })], 0.01)).toMatchObject([{ limit: 0.09 }]);
    expect(spoiled(errors('losses', 0.04, { ownError: 1 }), errors('gradient-norms', 0))).toEqual(['losses']);
  });

  it('leave out single gradients that any rounding turns, but only beside the losses and the norms', () => {
    const turned = errors('gradients', 0.8, { roundingError: 0.5 });
    const sums = [errors('losses', 0.001), errors('gradient-norms', 0.02)];
    expect(checkNumbers([turned, ...sums], 0.01).map(({ quantity }) => quantity)).toEqual(['losses', 'gradient-norms']);
    expect(spoiled(turned)).toEqual(['gradients']);
    expect(spoiled({ ...turned, roundingError: 0.01 }, ...sums)).toEqual(['gradients']);
  });

  it("may be a multiple of the script's own error", () => {
    const own = { ownError: 0.01, timesOwnError: 1.5, fromPlain: 0 };
    expect([0.014, 0.016].map((error) => spoiled(errors('outputs', error, own)))).toEqual([[], ['outputs']]);
  });
});
