// `warpsight/gpu` as a user calls it, against products worked out here. Run by kernels.test.ts on a GPU.
import assert from 'node:assert/strict';
import { GpuError, openGpu } from 'warpsight/gpu';

const gpu = openGpu();
// Small whole numbers make every type exact.
const wholes = (count) => Array.from({ length: count }, () => Math.floor(Math.random() * 3) - 1);
const [m, n, k] = [37, 70, 45];
const dot = (term) => Array.from({ length: k }, (_, i) => term(i)).reduce((sum, value) => sum + value, 0);
const matrix = (rows, at) => Array.from({ length: rows * n }, (_, i) => at(Math.floor(i / n), i % n));
const values = (tensor) => Array.from(tensor.read(), (value) => value + 0);

for (const dtype of ['bf16', 'fp16', 'tf32', 'fp32', 'fp8'])
  gpu.scope(() => {
    const [a, b, bias] = [wholes(2 * m * k), wholes(2 * n * k), wholes(n)];
    const fused = gpu.matmul(gpu.tensor([2, m, k], dtype, a), gpu.tensor([n, k], dtype, b.slice(0, n * k)), {
      scale: 2,
      bias: gpu.tensor([n], 'fp32', bias),
      activation: 'relu',
      outputType: 'fp32',
    });
    assert.deepEqual(fused.shape, [2, m, n]);
    assert.deepEqual(
      values(fused),
      matrix(2 * m, (row, column) => Math.max(0, 2 * dot((i) => a[row * k + i] * b[column * k + i]) + bias[column])),
    );

    const batched = gpu.matmul(gpu.tensor([2, k, m], dtype, a), gpu.tensor([2, k, n], dtype, b), { layout: 'TN' });
    const first = (row) => Math.floor(row / m) * k;
    assert.deepEqual(
      values(batched),
      matrix(2 * m, (row, column) =>
        dot((i) => a[(first(row) + i) * m + (row % m)] * b[(first(row) + i) * n + column]),
      ),
    );
  });

// A chain in which each product reads the one before it, while its kernel starts early.
const side = 2048;
const shift = gpu.tensor(
  [side, side],
  'bf16',
  Float32Array.from({ length: side * side }, (_, i) => i % side === (Math.floor(i / side) + 1) % side),
);
for (const rows of [4, 300]) {
  const start = wholes(rows * side);
  let [x, spare] = [gpu.tensor([rows, side], 'bf16', start), gpu.tensor([rows, side], 'bf16')];
  for (let link = 0; link < 100; link++) [x, spare] = [gpu.matmul(x, shift, { out: spare }), x];
  assert.deepEqual(
    values(x),
    start.map((_, i) => start[i - (i % side) + ((i + 100) % side)]),
  );
}

assert.throws(
  () => gpu.tensor([2 ** 20, 2 ** 20], 'fp32'),
  (error) => error instanceof GpuError && /out of memory/.test(error.message),
);
gpu.close();
console.log('passed');
