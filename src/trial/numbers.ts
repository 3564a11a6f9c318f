// Judges the errors that the probe found between a changed script and its own code. Both ran on the same weights and
// inputs, without dropout, so no noise enters, and no limit can grow past three times its stated size.
import { percent } from '../core/format.ts';
import { clamp } from '../core/numbers.ts';
import { type NumberCheck, QUANTITIES } from '../result/optimization.ts';
import type { Errors } from './protocol.ts';

/** Rounding moves single outputs and gradients more than it moves a loss, which is an average. */
const TOLERANCE_FACTORS = { losses: 1, outputs: 3, gradients: 10, 'gradient-norms': 10, updates: 10 } as const;
/** A model that magnifies the rounding of its weights magnifies that of its activations too. */
const TIMES_UNAVOIDABLE_ERROR = 3;
const MOST_WIDENING = 3;
/** A few draws show only whether dropout is about as strong. Its place and rate are compared in the traced graph. */
const DROPOUT_LIMIT = 0.5;

export const isSpoiled = ({ difference, limit }: NumberCheck): boolean => difference === null || difference > limit;

const unavoidable = ({ ownError, roundingError }: Errors): number =>
  TIMES_UNAVOIDABLE_ERROR * Math.max(ownError ?? 0, roundingError ?? 0);

function checkOf(errors: Errors, tolerance: number): NumberCheck & { readonly isMagnified: boolean } {
  const { quantity, fromPlain, fromExact, ownError, timesOwnError } = errors;
  const known = [fromPlain, fromExact].filter((error) => error !== null);
  const check = { quantity, difference: known.length ? Math.min(...known) : null, ownDifference: ownError };
  if (quantity === 'dropout') return { ...check, limit: DROPOUT_LIMIT, isMagnified: false };
  const stated = tolerance * TOLERANCE_FACTORS[quantity];
  const most = MOST_WIDENING * stated;
  if (timesOwnError !== null)
    return {
      ...check,
      difference: fromExact,
      limit: Math.min(most, timesOwnError * (ownError ?? 0)),
      isMagnified: false,
    };
  const isMagnified = check.difference !== null && check.difference > most && check.difference <= unavoidable(errors);
  return { ...check, limit: clamp(unavoidable(errors), stated, most), isMagnified };
}

/**
 * The worst check of each quantity, over all models, outputs and ranks.
 *
 * A deep network with batch norms turns any rounding into other single gradients and outputs, even the script's own. Those
 * then say nothing of a change and are left out, but only where the losses and the gradients' norms remain to judge by.
 */
export function checkNumbers(errors: readonly Errors[], tolerance: number): NumberCheck[] {
  const checks = errors.map((each) => checkOf(each, tolerance));
  const hasSums = ['losses', 'gradient-norms'].every((name) => checks.some(({ quantity }) => quantity === name));
  const telling = checks.filter(
    ({ quantity, isMagnified }) => !(hasSums && isMagnified && (quantity === 'gradients' || quantity === 'outputs')),
  );
  const strain = ({ difference, limit }: NumberCheck): number =>
    difference === null ? Number.MAX_VALUE : difference && difference / limit;
  return QUANTITIES.flatMap((quantity) => {
    const [worst] = telling.filter((check) => check.quantity === quantity).sort((a, b) => strain(b) - strain(a));
    return worst
      ? { quantity, difference: worst.difference, ownDifference: worst.ownDifference, limit: worst.limit }
      : [];
  });
}

export function spoiledText({ quantity, difference, limit }: NumberCheck): string {
  if (quantity === 'dropout') return "its dropout is not as strong as the script's";
  const name = quantity === 'gradient-norms' ? "gradients' norms" : quantity;
  return difference === null
    ? `the ${name} are missing or not finite`
    : `the ${name} differ by ${percent(difference)}, over the limit of ${percent(limit)}`;
}
