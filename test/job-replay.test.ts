// The job's replay against two kinds of truth: jobs that are simulated with a fault and without it, and real ones.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { diagnose } from '../src/diagnose/diagnose.ts';
import { analyzeFile } from '../src/index.ts';
import { JobMerger } from '../src/job/job-merger.ts';
import { jobSentences } from '../src/report/job-text.ts';
import { stepLimit } from '../src/report/step-limit.ts';
import { reportSchema } from '../src/result/report-schema.ts';
import { saved, scratch, warpsight } from './support/environment.ts';
import { dataParallel, pipelineParallel, simulateJob, tensorAndDataParallel } from './support/job-simulator.ts';
import { findingFor, readText } from './support/trace-builder.ts';

async function reportsOf(job, options = {}) {
  const reports = [];
  for (let rank = 0; rank < job.size; rank++) reports.push(diagnose([await readText(job.trace(rank))], options));
  return reports;
}

function merged(reports) {
  const merger = new JobMerger();
  for (const report of reports) merger.add(report, 'trace.json');
  return merger.finish();
}

const reportOf = async (job, options) => merged(await reportsOf(job, options));

function folderOf(name, job) {
  mkdirSync(join(scratch, name));
  for (let rank = 0; rank < job.size; rank++)
    writeFileSync(join(scratch, name, `host-${job.size - rank}.json`), job.trace(rank));
  return join(scratch, name);
}

function expectNear(us, trueUs, share = 0.03) {
  expect(Math.abs(us - trueUs), `${us} for ${trueUs}`).toBeLessThanOrEqual(share * trueUs);
}

const savedUs = (report, fix) => findingFor(report, fix).stepSavingUs.expected;
const lateRank = (late, change) => (rank) => (rank === late ? change : {});

describe('a cured straggler wins what the simulation does', () => {
  test.each([
    ['slow data', { loadUs: 4000 }],
    ['a slow card', { layerUs: 1250, updateUs: 625 }],
    ['a slow update, which delays only the next step', { updateUs: 3500 }],
  ])('%s', async (_, change) => {
    const slow = simulateJob(4, dataParallel(lateRank(2, change)));
    const report = await reportOf(slow);
    expect(report.job.straggler.ranks).toEqual([2]);
    expectNear(savedUs(report, 'balance-ranks'), slow.stepUs - simulateJob(4, dataParallel()).stepUs);
    expect(report.job.ranks.map(({ waitsFor }) => waitsFor)).toEqual([2, 2, null, 2]);
    expect([report.job.path.ranks[0].rank, report.criticalPath.rank]).toEqual([2, 2]);
  });

  test('where the links are the limit, much of its lateness is hidden', async () => {
    const job = (layerUs) =>
      simulateJob(
        4,
        dataParallel((rank) => ({ transferUs: 9000, layerUs: rank === 1 ? layerUs : 1000 })),
      );
    const [slow, report] = [job(1300), await reportOf(job(1300))];
    expect(slow.stepUs - job(1000).stepUs).toBeLessThan(0.6 * report.job.straggler.lateUs);
    expectNear(savedUs(report, 'balance-ranks'), slow.stepUs - job(1000).stepUs);
  });

  test('through two kinds of group, though most ranks never meet it', async () => {
    const slow = simulateJob(8, tensorAndDataParallel(8, 2, lateRank(5, { layerUs: 1400 })));
    const report = await reportOf(slow);
    expect(report.job.straggler.ranks).toEqual([5]);
    expectNear(savedUs(report, 'balance-ranks'), slow.stepUs - simulateJob(8, tensorAndDataParallel(8, 2)).stepUs);
    expect(report.job.ranks[4].waitsFor).toBe(5);
  });

  test('where steps have no numbers, and one recording began a step later', async () => {
    const program = (change) =>
      dataParallel((rank, step) => ({ layerUs: 1000 + 20 * ((step * step) % 7), ...lateRank(1, change)(rank) }));
    const options = { steps: 8, stepName: () => 'train_step' };
    const slow = simulateJob(3, program({ loadUs: 5000 }), options);
    const withoutLastStep = (text) => {
      const trace = JSON.parse(text);
      const { ts } = trace.traceEvents.findLast(({ name }) => name === 'train_step');
      return JSON.stringify({ ...trace, traceEvents: trace.traceEvents.filter((event) => event.ts < ts) });
    };
    const report = await reportOf({
      size: 3,
      trace: (rank) => (rank === 2 ? withoutLastStep(slow.trace(rank)) : slow.trace(rank)),
    });
    expectNear(savedUs(report, 'balance-ranks'), slow.stepUs - simulateJob(3, program({}), options).stepUs, 0.1);
  });
});

test('ranks that are late in turn are told to even out, by what their mean would win', async () => {
  const uneven = simulateJob(
    4,
    dataParallel((rank, step) => ({ loadUs: rank === step ? 4100 : 100 })),
  );
  const report = await reportOf(uneven);
  expect(report.job.straggler).toBeNull();
  expectNear(
    savedUs(report, 'balance-ranks'),
    uneven.stepUs -
      simulateJob(
        4,
        dataParallel(() => ({ loadUs: 1100 })),
      ).stepUs,
  );
});

test("a rank's own fix is priced on all ranks, with and without the profiler", async () => {
  // Rank 1 loads slowly. Once it no longer does, rank 3's kernels set the step.
  const job = (loadUs) =>
    simulateJob(
      4,
      dataParallel((rank) => ({ 1: { loadUs }, 3: { layerUs: 1100 } })[rank] ?? {}),
    );
  const report = await reportOf(job(8000));
  expectNear(savedUs(report, 'prefetch-data'), job(8000).stepUs - job(100).stepUs, 0.05);
  expect(report.combined.stepSavingUs.high).toBeLessThanOrEqual(report.steps.meanUs - 18_500);
});

test('ranks that are alike win together what each wins alone', async () => {
  const program = (rank) => {
    rank.load(2000);
    for (let layer = 0; layer < 80; layer++) {
      rank.compute(10, { hostUs: 30 });
      if (layer % 20 === 9) rank.allReduce(100);
    }
    rank.sync();
  };
  const reports = await reportsOf(simulateJob(2, program));
  for (const fix of ['cuda-graph', 'prefetch-data'])
    expectNear(savedUs(merged(reports), fix), savedUs(reports[0], fix));
});

test('a host that only the profiler makes late wins nothing in the real step', async () => {
  const program = (rank) => {
    for (let layer = 0; layer < 100; layer++) rank.compute(50, { hostUs: rank.rank === 1 ? 70 : 30 });
    rank.allReduce(300);
    rank.sync();
  };
  const [profiled, real] = [1, 0.6].map((hostScale) => simulateJob(3, program, { hostScale }));
  const report = await reportOf(profiled, { stepTimeUs: real.stepUs });
  expect(report.job.straggler.ranks).toEqual([1]);
  expect(report.job.parts.waitingUs).toBeLessThan(0.02 * real.stepUs);
  expect(findingFor(report, 'balance-ranks')).toBeUndefined();
  for (const { unprofiledStepSavingUs } of report.findings)
    expect(unprofiledStepSavingUs.high).toBeLessThanOrEqual(real.stepUs - 5000);
});

test('transfers behind a slower host free GPU time, and save no step time', async () => {
  const program = (rank) => {
    rank.compute(2000);
    rank.allReduce(2000);
    for (let layer = 0; layer < 20; layer++) rank.compute(100, { hostUs: 600 });
    rank.sync();
  };
  const job = (transferScale) => simulateJob(2, program, { transferScale });
  expect(job(0).stepUs).toBe(job(1).stepUs);
  const { gpuSavingUs, stepSavingUs } = findingFor(await reportOf(job(1)), 'overlap-communication');
  expectNear(gpuSavingUs.expected, 2000 / 2);
  expect(stepSavingUs.expected).toBeLessThan(1);
});

describe('a pipeline', () => {
  const job = (settings, options) =>
    simulateJob(4, pipelineParallel({ stages: 4, microBatches: 4, ...settings }), options);

  test('has a bubble that twice the micro-batches halve, and only its transfers can be hidden', async () => {
    const report = await reportOf(job());
    const { parts, pipeline, straggler } = report.job;
    expect([pipeline, straggler]).toEqual([{ stages: 4, microBatches: 4 }, null]);
    // Three of seven turns fill and drain it.
    expectNear(parts.bubbleUs, (3 / 4) * 24_000);
    expectNear(parts.transferUs, job().stepUs - job({}, { transferScale: 0 }).stepUs, 0.05);
    expectNear(parts.ownUs, 24_000);
    expectNear(savedUs(report, 'fill-pipeline'), job().stepUs - job({ microBatches: 8 }).stepUs, 0.1);
    expect(findingFor(report, 'overlap-communication')?.stepSavingUs.high ?? 0).toBeLessThanOrEqual(
      parts.transferUs + 1,
    );
    const sends = report.collectives.filter(({ part }) => part === 'pipeline');
    expect(sends.map(({ name }) => name).sort()).toEqual(['recv', 'send', 'send and recv']);
    for (const { transferUs } of sends) expectNear(transferUs, 40, 0.1);
  });

  test("wins what sharing out a heavy stage's layers does", async () => {
    const uneven = job({ layersOf: (stage) => (stage === 2 ? 7 : 3) });
    const report = await reportOf(uneven);
    expect(findingFor(report, 'balance-ranks').title).toBe('Move layers to other stages from rank 2');
    expectNear(savedUs(report, 'balance-ranks'), uneven.stepUs - job().stepUs, 0.05);
    expectNear(report.combined.stepSavingUs.expected, uneven.stepUs - job({ microBatches: 8 }).stepUs, 0.15);
  });
});

test('groups are named by their part, and only a slow one has a row of its own', async () => {
  const report = await reportOf(
    simulateJob(
      12,
      tensorAndDataParallel(12, 4, (rank) => (rank % 4 === 3 ? { gradientsUs: 6000 } : {})),
    ),
  );
  const rows = report.collectives.map(
    ({ part, groupCount, transferUs }) => `${part} ${groupCount} ${Math.round(transferUs)}`,
  );
  expect(rows.sort()).toEqual(['data 1 6000', 'data 3 2000', 'tensor 3 200']);
  expect(report.collectives.find(({ groupCount }) => groupCount === 1).groupRanks).toEqual([3, 7, 11]);
});

describe('files', () => {
  const slow = simulateJob(3, dataParallel(lateRank(1, { loadUs: 4000 })));

  test('ranks in one file are the same job, and any of them opens alone', async () => {
    const [file, apart] = [saved('merged.json', slow.oneFile([2, 0, 1])), await reportOf(slow)];
    const report = reportSchema.parse(await analyzeFile(file));
    expect(report.job.straggler).toEqual(apart.job.straggler);
    expectNear(savedUs(report, 'balance-ranks'), savedUs(apart, 'balance-ranks'), 0.001);
    expect(report.kernels.map(({ launches }) => launches)).toEqual(apart.kernels.map(({ launches }) => launches));
    for (const path of [file, folderOf('unnamed', slow)]) {
      const { rank, job, steps } = await analyzeFile(path, { rank: 1 });
      expect([rank, job, steps.mean.idleUs > 4000]).toEqual([1, null, true]);
      await expect(analyzeFile(path, { rank: 3 })).rejects.toThrow(/no file holds rank 3/);
    }
  });

  test('reports without a replay, as earlier releases saved them, are still priced', async () => {
    const paths = (await reportsOf(slow)).map(({ skeleton: _, ...old }, rank) =>
      saved(`old-${rank}.json`, JSON.stringify(old)),
    );
    const report = warpsight('analyze', ...paths, '--json').json();
    expectNear(savedUs(report, 'balance-ranks'), 3900);
    expect(report.warnings.map(({ code }) => code)).toContain('calls-unmatched');
  });

  test('waits for ranks that are not there are not put down to the host', async () => {
    const reports = await reportsOf(simulateJob(4, pipelineParallel({ stages: 4, microBatches: 4 })));
    const report = merged([reports[0], reports[2]]);
    expect(stepLimit(report).name).toBe('Communication');
    expect(jobSentences(report.job, report).join()).not.toContain('own work');
  });

  test('a saved replay that points outside itself is refused', async () => {
    const [report] = await reportsOf(slow);
    report.skeleton.edgeFrom[3] = 1e6;
    await expect(analyzeFile(saved('broken.json', JSON.stringify(report)))).rejects.toThrow(/skeleton.*do not fit/);
  });

  test('predict takes the folder, and a faster card does not shorten a wait for data', () => {
    const { recorded, predicted, warnings } = warpsight(
      'predict',
      folderOf('to-predict', slow),
      '--on',
      'h100=3.6,b200',
      '--step-time',
      `${slow.stepUs}us`,
      '--json',
    ).json();
    expectNear(recorded.stepUs, slow.stepUs, 0.001);
    expectNear(recorded.costPerStep, (3 * 3.6 * slow.stepUs) / 3.6e9, 0.001);
    const kernelsUs = ({ parts }) =>
      parts.reduce((us, part) => us + (['host', 'communication'].includes(part.limit) ? 0 : part.us), 0);
    const scale = kernelsUs(predicted[1]) / kernelsUs(recorded);
    expect(scale).toBeLessThan(0.7);
    const faster = dataParallel((rank) => ({
      layerUs: 1000 * scale,
      updateUs: 500 * scale,
      loadUs: rank === 1 ? 4000 : 100,
    }));
    expectNear(predicted[1].stepUs, simulateJob(3, faster).stepUs);
    expect(warnings[0].message).toMatch(/All ranks are replayed together/);
  });
});

// test/support/gloo_jobs.py recorded these, and timed each job with and without its delay.
test.for([
  ['data_parallel', 1],
  ['partly_hidden', 2],
  ['pipeline', 1],
])('the real gloo job %s wins what is predicted, within 15%, once its planted delay is removed', ([name, late]) => {
  const folder = 'test/data/gloo-jobs';
  const report = warpsight('analyze', join(folder, name), '--json', '--jobs', 1).json();
  expect(report.job.straggler.ranks).toEqual([late]);
  expectNear(savedUs(report, 'balance-ranks'), JSON.parse(readFileSync(join(folder, 'won.json'), 'utf8'))[name], 0.15);
});
