// Real profiles against launch counts and times that were taken from them by other means.

import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { analyzeFile } from '../src/index.ts';
import { reportSchema } from '../src/result/report-schema.ts';
import { hasSamples, records, SAMPLES, saved } from './support/environment.ts';
import { expectSoundSavings } from './support/sound-savings.ts';

const present = hasSamples();
const samples = (present ? ['measured', 'public'] : []).flatMap((folder) =>
  records(readFileSync(`${SAMPLES}/${folder}/files.csv`, 'utf8')).map((row) => ({
    ...row,
    path: `${SAMPLES}/${folder}/${row.file}`,
  })),
);

const unpacked = (path) =>
  path.endsWith('.xz') ? saved('unpacked', execFileSync('xz', ['-dc', path], { maxBuffer: 2 ** 30 })) : path;

describe.skipIf(!present)('sample profiles', () => {
  const firstTries = present
    ? ['measured/evidence', 'public/first-tries'].flatMap((folder) =>
        readdirSync(`${SAMPLES}/${folder}`).map((name) => `${folder}/${name}`),
      )
    : [];
  test.each(firstTries.filter((file) => !file.endsWith('cases.json')))('%s', async (file) =>
    expectSoundSavings(await analyzeFile(`${SAMPLES}/${file}`)),
  );

  test('there are some', () => expect(samples.length).toBeGreaterThan(50));

  test.each(samples)('$file', async ({ path, launches, total_us }) => {
    const report = reportSchema.parse(await analyzeFile(unpacked(path)));
    expectSoundSavings(report);
    const total = (field) => report.kernels.reduce((sum, kernel) => sum + kernel[field], 0);
    expect(total('launches')).toBe(Number(launches));
    expect(total('totalUs') / total_us).toBeCloseTo(1, 2);
    expect(JSON.stringify(report)).not.toMatch(/NaN|undefined|Infinity/);
    // The environment and the host, which reports and exports hold.
    expect(JSON.stringify(report)).not.toMatch(/\b(PATH|HOME|HOSTNAME|LD_LIBRARY_PATH)=|127\.0\.0\.1/);
  });
});
