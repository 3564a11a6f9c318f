// Converts between JavaScript's numbers and the small float formats, for which Node 20 has no typed arrays.

export interface FloatFormat {
  readonly exponentBits: number;
  readonly fractionBits: number;
  /** e4m3 has no infinity: it spends only its last code on NaN, and values beyond its range take the largest. */
  readonly finite?: boolean;
}

export const SMALL_FLOATS = {
  bf16: { exponentBits: 8, fractionBits: 7 },
  fp16: { exponentBits: 5, fractionBits: 10 },
  fp8: { exponentBits: 4, fractionBits: 3, finite: true },
} as const satisfies Record<string, FloatFormat>;

const signBit = ({ exponentBits, fractionBits }: FloatFormat): number => 1 << (exponentBits + fractionBits);
const biasOf = ({ exponentBits }: FloatFormat): number => (1 << (exponentBits - 1)) - 1;
const infinityOf = (format: FloatFormat): number => signBit(format) - (1 << format.fractionBits);

/** To the nearest, with ties to even. */
export function encodeFloat(value: number, format: FloatFormat): number {
  const { fractionBits, finite } = format;
  if (Number.isNaN(value)) return signBit(format) - 1;
  const [size, bias] = [Math.min(Math.abs(value), 2 ** 200), biasOf(format)];
  const exponent = Math.max(1 - bias, Math.floor(Math.log2(size)));
  const steps = size / 2 ** (exponent - fractionBits);
  const rounded = steps % 1 === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
  // The leading 1 carries into the exponent, which makes subnormals and a rounding up to the next power come out right.
  const bits = Math.min(
    (exponent + bias - 1) * 2 ** fractionBits + rounded,
    finite ? signBit(format) - 2 : infinityOf(format),
  );
  return value < 0 || Object.is(value, -0) ? bits + signBit(format) : bits;
}

export function decodeFloat(bits: number, format: FloatFormat): number {
  const { fractionBits, finite } = format;
  const [size, sign] = [bits % signBit(format), bits >= signBit(format) ? -1 : 1];
  if (size > (finite ? signBit(format) - 2 : infinityOf(format))) return Number.NaN;
  if (!finite && size === infinityOf(format)) return sign * Infinity;
  const exponent = Math.max(1, size >> fractionBits);
  return sign * (size - ((exponent - 1) << fractionBits)) * 2 ** (exponent - biasOf(format) - fractionBits);
}
