import { expect, test } from 'vitest';
import { readText } from '../../../../test/support/trace-builder.ts';
import { diagnose } from '../../../diagnose/diagnose.ts';

const HEADER = [
  'Name',
  'Self CPU %',
  'Self CPU',
  'CPU total %',
  'CPU total',
  'CPU time avg',
  'Self CUDA',
  'Self CUDA %',
  'CUDA total',
  'CUDA time avg',
  'CPU Mem',
  'Self CPU Mem',
  '# of Calls',
];
const row = (name, host, gpu, calls) => [
  name,
  '1.00%',
  host,
  '1.00%',
  host,
  host,
  gpu,
  '9.00%',
  gpu,
  gpu,
  '-1.50 Mb',
  '0 b',
  String(calls),
];
const ROWS = [
  row('inference', '0.000us', '5.100ms', 1),
  row('aten::mm', '80.000us', '4.000ms', 8),
  row('ampere_sgemm_128x64_nn', '0.000us', '4.000ms', 8),
  row('triton_poi_fused_0', '20.000us', '900.000us', 4),
  row('triton_poi_fused_0', '0.000us', '900.000us', 4),
  row('Memcpy HtoD (Pageable -> Device)', '0.000us', '100.000us', 1),
];
const padded = (cells) => cells.map((cell, index) => cell.padStart(index ? 14 : 40)).join('');
const tableOf = (rows, line = padded) => [HEADER, ...rows].map(line).concat('Self CUDA time total: 5.000ms').join('\n');
const reportOf = async (text) => diagnose([await readText(text)]);
const rowsIn = ({ kernels }) => kernels.map(({ name, launches, totalUs }) => [name, launches, totalUs]);

test.each([
  ['as printed', tableOf(ROWS)],
  ['pasted, with its spaces collapsed', tableOf(ROWS, (cells) => cells.join(' '))],
  ['as Markdown', tableOf(ROWS, (cells) => `| ${cells.join(' | ')} |`)],
  ['in a log', `epoch 1\r\n${tableOf(ROWS, (cells) => `[rank0]: ${padded(cells)}\r`)}`],
  ['twice', `${tableOf(ROWS.slice(0, 2))}\n${tableOf(ROWS)}`],
])('its kernels are read once, %s', async (_, text) => {
  const report = await reportOf(text);
  expect(rowsIn(report)).toEqual([
    ['ampere_sgemm_128x64_nn', 8, 4000],
    ['triton_poi_fused_0', 4, 900],
  ]);
  expect(report.warnings).toEqual([{ code: 'summary-only', message: expect.stringContaining('cannot show steps') }]);
});

test('ops stand in where no kernel is listed, and missing rows are told', async () => {
  const report = await reportOf(tableOf([ROWS[1]]));
  expect(rowsIn(report)).toEqual([['aten::mm', 8, 4000]]);
  expect(report.warnings[0].message).toMatch(/80% of the GPU's time.*row_limit=-1/);
});

test('a table without a GPU is refused', () =>
  expect(readText(tableOf(ROWS, (cells) => padded(cells.slice(0, 6))))).rejects.toThrow(/no time on a GPU/));

test('a name that the table cuts off is not known by the stump of a word', async () => {
  const cut = row('void at::native::reduce_kernel<512, 1, at::native::R...', '0.000us', '5.000ms', 1);
  expect((await reportOf(tableOf([cut]))).kernels[0].shortName).toBe('reduce_kernel');
});
