// Arithmetic on sizes that an emitted kernel learns only when it is called.

const OPERATIONS = {
  plus: { of: (a: number, b: number) => a + b, text: (a: string, b: string) => `(${a} + ${b})` },
  times: { of: (a: number, b: number) => a * b, text: (a: string, b: string) => `(${a} * ${b})` },
  dividedUp: {
    of: (a: number, b: number) => Math.ceil(a / b),
    text: (a: string, b: string) => `divided_up(${a}, ${b})`,
  },
};
type Operation = keyof typeof OPERATIONS;

/** A number, or a formula in the rows. emit/python/launcher.py works it out. */
export type Size = number | 'rows' | readonly [Operation, Size, Size];

const combined = (operation: Operation, a: Size, b: Size): Size =>
  typeof a === 'number' && typeof b === 'number' ? OPERATIONS[operation].of(a, b) : [operation, a, b];

export const plus = (a: Size, b: Size): Size => (a === 0 ? b : combined('plus', a, b));
export const times = (a: Size, b: Size): Size => (a === 1 ? b : b === 1 ? a : combined('times', a, b));
export const dividedUp = (a: Size, b: Size): Size => combined('dividedUp', a, b);
export const roundedUp = (a: Size, b: Size): Size => times(dividedUp(a, b), b);

/** As C++. */
export const sizeText = (size: Size): string =>
  typeof size === 'object' ? OPERATIONS[size[0]].text(sizeText(size[1]), sizeText(size[2])) : String(size);
