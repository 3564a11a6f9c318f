import fc from 'fast-check';
import { expect, test } from 'vitest';
import { IntegerKeys } from './integer-keys.ts';

test('two lists get the same number just when they are the same, also once the table has grown', () => {
  const part = fc.oneof(fc.integer({ min: -1, max: 3 }), fc.integer());
  const lists = fc.sample(fc.array(part, { minLength: 4, maxLength: 6 }), { seed: 1, numRuns: 3000 });
  const keys = new IntegerKeys();
  const keyOf = ([a, b, c, d, ...rest]) => rest.reduce((key, next) => keys.extend(key, next), keys.of(a, b, c, d));
  const numbers = lists.map(keyOf);
  expect(lists.map(keyOf)).toEqual(numbers);
  expect(new Set(numbers).size).toBe(new Set(lists.map(String)).size);
});
