import { describe, expect, test } from 'vitest';
import { readText } from '../../../../test/support/trace-builder.ts';

const quoted = (rows, separator = ',') =>
  rows.map((cells) => cells.map((cell) => `"${cell}"`).join(separator)).join('\n');
const raw = (cycles, duration, unit = 'us') => [
  ['ID', 'Host Name', 'Kernel Name', 'Block Size', 'Grid Size', 'gpc__cycles_elapsed.max', 'gpu__time_duration.sum'],
  ['', '', '', '', '', 'cycle', unit],
  ['0', 'secret-host', 'add(float *, int)', '(128, 1, 1)', '(64, 2, 1)', cycles, duration],
];
const english = raw('9,901', '9.34');

describe("Nsight Compute's CSV", () => {
  test.each(
    Object.entries({
      C: quoted(raw('9901', '9.34')),
      English: quoted(english),
      German: quoted(raw('9.901', '9,34'), ';'),
      French: quoted(raw('9\u202f901', '9,34'), '\t'),
      'base units': quoted(raw('9,901', '9,340', 'nsecond')),
      'amid output': `==PROF== Connected\nloss = "0.5\n${quoted(english)}\n==PROF== Disconnected\n`,
      'columns reversed': quoted(english.map((cells) => cells.toReversed())),
      'a heading in capitals': quoted(
        english.with(
          0,
          english[0].map((cell) => cell.toUpperCase()),
        ),
      ),
      'UTF-16': Buffer.from(`\ufeff${quoted(english).replaceAll('\n', '\r\n')}`, 'utf16le'),
    }),
  )('%s', async (_, text) => {
    const profile = await readText(text, 7);
    expect(profile.records).toMatchObject([
      {
        name: 'add(float *, int)',
        totalUs: expect.closeTo(9.34),
        config: { grid: [64, 2, 1] },
        counters: { elapsedCycles: 9901 },
      },
    ]);
    expect(JSON.stringify(profile)).not.toContain('secret-host');
  });

  test.each([
    [quoted(english.toSpliced(1, 1)), /no unit/],
    [quoted(raw('9901,5', '9.34')), /mix decimal commas/],
    ['==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM', /not allowed to read the counters/],
  ])('is refused with the cause: %#', (text, cause) => expect(readText(text)).rejects.toThrow(cause));
});

test('a kernel summary gives totals, and warns where rows are missing', async () => {
  const header = 'Time (%),Total Time (ms),Instances,Name\n';
  const whole = await readText(`Processing [report.sqlite]\n${header}75.0,1.5,"1,200","k<float, 4>"\n25.0,0.5,3,add\n`);
  expect(whole).toMatchObject({
    records: [
      { name: 'k<float, 4>', launches: 1200, totalUs: 1500 },
      { launches: 3, totalUs: 500 },
    ],
    warnings: [],
  });
  expect((await readText(`${header}75.0,1.5,1200,k\n`)).warnings).toMatchObject([{ code: 'cut-short' }]);
});
