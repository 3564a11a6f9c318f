import { expect, test } from 'vitest';
import { combinedText } from './findings-text.ts';

const saving = (us) => {
  const range = { low: us, expected: us, high: us };
  return { gpuSavingUs: range, stepSavingUs: range, unprofiledStepSavingUs: null, perSample: false };
};
const textOf = (togetherUs) =>
  combinedText({
    combined: saving(togetherUs),
    findings: [saving(600), saving(400)],
    steps: { meanUs: 1000, unprofiledUs: null },
  });

test('changes that save less together than one of them alone say so', () => {
  expect(textOf(400)).toContain('less than 1 saves alone');
  expect(textOf(700)).not.toContain('That is');
});

test('no saving is rounded to the whole step', () => expect(textOf(998)).toContain('over 99%'));
