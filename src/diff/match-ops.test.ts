import { expect, test } from 'vitest';
import { matchOps } from './match-ops.ts';

const LAYERS = ['4096×6144', '4096×4096', '6144×4096'];

/** More shapes than are ever compared one by one. */
const runOf = (rowsAt) => ({
  kernels: Array.from({ length: 300 }, (_, step) => rowsAt(step)).flatMap((rows) =>
    LAYERS.map((layer) => ({ op: 'aten::mm', shapes: `${rows}×${layer.split('×')[0]}, ${layer} bf16`, perStepUs: 1 })),
  ),
  transfers: [],
});

test.each([
  ['a row more', (rows) => rows + 1, null],
  ['a multiple of the rows', (rows) => 1e6 * rows, 1e6],
])('every shape of a run with many lengths finds its twin with %s', (_, changed, workScale) => {
  // Lengths are 4% apart, so that each has one twin.
  const rowsAt = (step) => Math.round(1000 * 1.04 ** step);
  const changes = matchOps(
    runOf(rowsAt),
    runOf((step) => changed(rowsAt(step))),
    workScale,
  );
  const layerOf = (shapes) => shapes?.split(', ')[1];
  expect(changes).toHaveLength(900);
  expect(changes.filter(({ shapesBefore, shapesAfter }) => layerOf(shapesBefore) !== layerOf(shapesAfter))).toEqual([]);
});

test('a product finds its compiled twin, which also takes a tensor for the result', () => {
  const runWith = (shapes, perStepUs) => ({ kernels: [{ op: 'aten::mm', shapes, perStepUs }], transfers: [] });
  expect(matchOps(runWith('64×32, 32×16 fp32', 9), runWith('64×32, 32×16, 64×16 bf16', 2), null)).toMatchObject([
    { status: 'faster', shapesBefore: '64×32, 32×16 fp32', shapesAfter: '64×32, 32×16 bf16' },
  ]);
});
