// Arithmetic on sizes that an emitted kernel learns only when it is called.
import { roundUp } from '../core/numbers.ts';

/** A number, or a C++ expression in `rows`. */
export type Size = number | string;

const combined =
  (ofNumbers: (a: number, b: number) => number, text: (a: Size, b: Size) => Size) =>
  (a: Size, b: Size): Size =>
    typeof a === 'number' && typeof b === 'number' ? ofNumbers(a, b) : text(a, b);

export const plus = combined(
  (a, b) => a + b,
  (a, b) => (a === 0 ? b : `(${a} + ${b})`),
);

export const times = combined(
  (a, b) => a * b,
  (a, b) => (a === 1 ? b : b === 1 ? a : `(${a} * ${b})`),
);

export const dividedUp = combined(
  (a, b) => Math.ceil(a / b),
  (a, b) => `divided_up(${a}, ${b})`,
);

export const roundedUp = combined(roundUp, (a, b) => times(dividedUp(a, b), b));
