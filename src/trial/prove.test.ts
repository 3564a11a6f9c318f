import { describe, expect, it } from 'vitest';
import type { Errors, Measured } from './protocol.ts';
import { judgeEdit } from './prove.ts';

const errors = (quantity: Errors['quantity'], fromPlain: number, rest: Partial<Errors> = {}): Errors => ({
  quantity,
  fromPlain,
  fromExact: null,
  ownError: null,
  roundingError: null,
  timesOwnError: null,
  ...rest,
});
const rank = (found: Errors[], edit: Partial<Measured['edit']> = {}) => ({
  trains: true,
  errors: [errors('losses', 0), errors('gradient-norms', 0), ...found],
  edit: { differences: [], obstacles: [], unchecked: [], ...edit },
});
const judged = (...ranks: ReturnType<typeof rank>[]) => judgeEdit(ranks, 0.01);

describe('the verdict on an edit', () => {
  it('names the model that differs, and an update before what follows from it', () => {
    const gradients = [errors('gradients', 0.01, { subject: 'in A' }), errors('gradients', 2, { subject: 'in B' })];
    expect(judged(rank(gradients)).reason).toBe('in B, the gradients differ by 200%, over the limit of 10%');
    expect(judged(rank([...gradients, errors('updates', 1, { subject: 'in A' })])).reason).toMatch(
      /^in A, the updates/,
    );
  });

  it('fails where any rank finds a difference, or cannot compare something', () => {
    const [hidden, other] = [rank([], { obstacles: ['hidden'] }), rank([], { differences: ['another rate'] })];
    expect(judged(rank([]), hidden)).toMatchObject({ verdict: 'not-checked', reason: 'hidden' });
    expect(judged(hidden, other)).toMatchObject({ verdict: 'numbers-differ', reason: 'another rate' });
  });

  it('says what it does not cover', () => {
    const magnified = errors('gradients', 0.5, { roundingError: 0.4, subject: 'in A' });
    expect(judged(rank([magnified], { unchecked: ['a place', 'a place'] }))).toMatchObject({
      verdict: 'holds',
      unchecked: [expect.stringContaining('later steps'), 'a place', expect.stringContaining('single gradients in A')],
    });
  });
});
