import { describe, expect, it } from 'vitest';
import { leftText, optimizationText } from '../report/optimization-text.ts';
import { terminal } from '../report/terminal.ts';
import { CHANGES } from './changes/index.ts';
import { type Bench, type Run, search } from './search.ts';
import { speedupsSource } from './speedups-file.ts';
import { summaryOf } from './summary.ts';

interface World {
  /** The diagnosis: each action's predicted saving, of a step of 100 ms. */
  readonly leads: Record<string, number>;
  /** What each change really saves. */
  readonly savings?: Record<string, number>;
  readonly infers?: boolean;
  readonly hostUs?: number;
  readonly firstRunFactor?: number;
  /** The step waits for the GPU until this change is made. */
  readonly waitsWithout?: string;
  readonly facts?: object;
  readonly declines?: (kind: string, kinds: string[]) => boolean;
  readonly crashes?: string;
  readonly isStopped?: boolean;
  readonly spoils?: string;
  readonly unchecked?: string;
  readonly make?: string[];
  readonly keepPrecision?: boolean;
  /** Alters what the nth run measures. The first trial is 1. */
  readonly disturbs?: (measured, nth: number) => void;
}

const FACTS = {
  models: [{ name: 'Net', withGradients: true, training: true }],
  forwardFunction: null,
  stepFunction: null,
  blocks: [],
  loadingShare: 0,
};

const WAIT = { title: 'Stop waiting', fix: 'remove-sync', action: null, code: [], catch: 'Logs lag.', sources: [] };

async function searched(world: World) {
  const findings = Object.entries(world.leads).map(([kind, ms]) => {
    const saving = { expected: 1e3 * ms };
    return { title: kind, action: { kind }, stepSavingUs: saving, gpuSavingUs: saving, code: [], sources: [] };
  });
  function runOf(kinds: string[]): Run {
    const used = kinds.filter((kind) => !world.declines?.(kind, kinds));
    const us = 1e3 * used.reduce((ms, kind) => ms - ((world.savings ?? world.leads)[kind] ?? 0), 100);
    const waits = world.waitsWithout && !used.includes(world.waitsWithout) ? [WAIT] : [];
    const error = used.includes(world.spoils) ? 0.5 : 0;
    return {
      measured: {
        source: 'optimizer',
        trains: !world.infers,
        stepsUs: Array(20).fill(us),
        compilingSteps: [],
        pausingSteps: [],
        schedule: { warm: 10, timed: 20 },
        warmingUs: 10 * us,
        card: { name: 'H100', computeCapability: '9.0' },
        facts: { ...FACTS, ...world.facts },
        hostUs: world.hostUs ?? null,
        ranks: 1,
        ranksHere: 1,
      },
      states: kinds.map((kind) => ({
        kind,
        isUsed: used.includes(kind),
        isChecked: kind !== world.unchecked,
        reason: 'it waits',
      })),
      errors: [{ quantity: 'losses', fromPlain: error, fromExact: error, ownError: 0, timesOwnError: null }],
      diagnose: async () => ({ findings: [...findings, ...waits], busyUs: 0.5 * us, floorShare: 0.9 }),
    };
  }
  const runs: string[] = [];
  const disturbed = (run: Run): Run => {
    world.disturbs?.(run.measured, runs.length);
    return run;
  };
  const bench: Bench = {
    async run(changes) {
      const kinds = changes.map(({ kind }) => kind);
      runs.push(kinds.join(' '));
      if (world.isStopped) return 'stopped';
      return kinds.includes(world.crashes) ? { failure: 'crashed' } : disturbed(runOf(kinds));
    },
    prepare: async () => null,
    onTrial() {},
  };
  const make = world.make && CHANGES.filter(({ kind }) => world.make.includes(kind));
  const baseline = runOf([]);
  baseline.measured.stepsUs.fill(100e3 * (world.firstRunFactor ?? 1));
  const found = await search(bench, baseline, {
    changes: CHANGES,
    make,
    tolerance: 0.01,
    keepPrecision: world.keepPrecision,
  });
  const result = { ...summaryOf(baseline.measured, found), stoppedBy: null, file: null };
  return { runs, kept: found.kept.map(({ kind }) => kind).join(' '), result, found };
}

describe('the search', () => {
  const leads = { autocast: 30, 'allow-tf32': 20, compile: 15, 'cuda-graph': 20 };

  it.each([
    ['cuda-graph', []],
    ['defer-copies', ['Stop waiting']],
  ])('advises only on a wait that is left, where %s would end it', async (waitsWithout, titles) => {
    const { result } = await searched({ leads, waitsWithout });
    expect(result.edits.map(({ title }) => title)).toEqual(titles);
  });

  it.each([
    { name: 'a busy machine', facts: {}, factor: 20 },
    { name: 'a cold disk', facts: { loadingShare: 0.7 }, factor: 2 },
  ])('takes no credit for a first run that $name slowed', async ({ facts, factor }) => {
    const { runs, result } = await searched({ leads, facts, firstRunFactor: factor });
    expect([runs.at(-1), result.beforeUs, result.afterUs]).toEqual(['', 100e3, 35e3]);
  });

  it('keeps nothing that only beat such a run', async () => {
    const { kept, result } = await searched({ leads, savings: {}, firstRunFactor: 20 });
    expect([kept, result.beforeUs, result.afterUs]).toEqual(['', 100e3, 100e3]);
  });

  it('needs one run where all goes well', async () => {
    const { runs, kept, result } = await searched({ leads });
    expect([runs, kept, result.afterUs]).toEqual([['compile autocast cuda-graph'], runs[0], 35e3]);
    expect(result.trials[0].predictedAlone.map(({ savingUs }) => savingUs)).toEqual([15e3, 30e3, 20e3]);
  });

  it('finds the change that spoils the numbers, and takes the milder one', async () => {
    const { kept, result } = await searched({ leads, spoils: 'autocast' });
    expect(kept).toBe('compile cuda-graph allow-tf32');
    expect(result.trials).toContainEqual(expect.objectContaining({ changes: ['autocast'], verdict: 'numbers-differ' }));
  });

  it.each(['compile', 'autocast'])('finds that %s crashes, and keeps the rest', async (crashes) => {
    const { kept } = await searched({ leads, crashes });
    expect(kept).toBe(crashes === 'compile' ? 'autocast cuda-graph' : 'compile cuda-graph allow-tf32');
  });

  it('does not call a change impossible that only the clock kept it from', async () => {
    const { result } = await searched({ leads: { 'cuda-graph': 60 }, isStopped: true });
    expect(leftText(result)).toBe('Still, the GPU is idle for 50% of the step.');
  });

  it('runs a second pair where a stall hides a large gain', async () => {
    const disturbs = (measured, nth) => nth === 1 && measured.stepsUs.fill(230e3, 0, 4);
    const { kept, result } = await searched({ leads: { 'cuda-graph': 60 }, disturbs });
    expect([kept, result.afterUs]).toEqual(['cuda-graph', 40e3]);
  });

  it('counts the time to compile, though the trial that paid it was not kept', async () => {
    const disturbs = (measured, nth) => Object.assign(measured, nth === 1 && { warmingUs: measured.warmingUs + 30e6 });
    const { result } = await searched({ leads, spoils: 'autocast', disturbs });
    expect(result.startUs / 1e6).toBeCloseTo(30, 0);
  });

  it('finds the change that loses more than the others win', async () => {
    const { kept } = await searched({ leads, savings: { autocast: 30, compile: -70, 'cuda-graph': 20 } });
    expect(kept).toBe('autocast cuda-graph');
  });

  it("keeps what a graph that declines leaves, and then tries the compiler's own", async () => {
    const savings = { ...leads, 'reduce-overhead': 30 };
    const { runs, kept } = await searched({ leads, savings, declines: (kind) => kind === 'cuda-graph' });
    expect([runs.length, kept]).toEqual([2, 'reduce-overhead autocast']);
  });

  it('falls back from the step to the loss, and from the loss to the model', async () => {
    const found = { file: 'train.py', name: 'f' };
    const { runs } = await searched({
      leads: { 'cuda-graph': 50 },
      facts: { forwardFunction: found, stepFunction: found },
      declines: (kind, kinds) => kind === 'graph-step' || (kind === 'cuda-graph' && kinds.includes('with-loss')),
    });
    expect(runs).toEqual(['graph-step', 'cuda-graph with-loss', 'cuda-graph']);
  });

  it('pads lengths only for the sake of graphs', async () => {
    const world = {
      leads: { 'stop-recomputing': 40, 'cuda-graph': 20 },
      facts: { shapesVary: true, takesMask: true, blocks: [{ name: 'Block', count: 16 }] },
    };
    expect((await searched(world)).kept).toBe('compile-blocks cuda-graph stop-recomputing pad-lengths');
    expect((await searched({ ...world, declines: (kind) => kind === 'cuda-graph' })).kept).toBe(
      'compile-blocks stop-recomputing',
    );
  });

  it('keeps nothing that could not be checked', async () => {
    expect((await searched({ leads, unchecked: 'compile' })).kept).toBe('autocast cuda-graph');
  });

  it('gives back precision that wins nothing', async () => {
    const world = { leads: { autocast: 5, 'cuda-graph': 50 }, savings: { 'cuda-graph': 50 } };
    expect((await searched(world)).kept).toBe('cuda-graph');
    expect((await searched({ ...world, savings: world.leads })).kept).toBe('autocast cuda-graph');
    expect((await searched({ leads, keepPrecision: true })).runs).toEqual(['compile cuda-graph']);
  });

  it('gives back a graph that only costs where the host is not the limit', async () => {
    const world = { leads: { autocast: 50 }, savings: { autocast: 50, 'cuda-graph': -10 }, hostUs: 20e3 };
    expect((await searched(world)).kept).toBe('compile autocast');
  });

  it('does not sell the planning of the first answers as a gain of the decode loop', async () => {
    const { kept, result } = await searched({
      leads: { 'decode-loop': 95 },
      savings: { 'decode-loop': 95, 'no-cudnn-attention': 70 },
      facts: { generates: true },
      infers: true,
    });
    expect([kept.includes('decode-loop'), result.beforeUs, result.afterUs]).toEqual([true, 30e3, 5e3]);
    expect(result.trials.map(({ measuredSavingUs }) => measuredSavingUs)).toEqual([25e3]);
  });

  it('compiles a model that only generates just where the decode loop does not fit', async () => {
    const world = { leads: { 'decode-loop': 60, compile: 20 }, facts: { generates: true }, infers: true };
    expect((await searched(world)).runs.join()).not.toContain('compile');
    expect((await searched({ ...world, declines: (kind) => kind === 'decode-loop' })).kept).toContain('compile');
    expect((await searched({ ...world, infers: false })).kept).toContain('compile');
  });

  it('has a narrow win come again', async () => {
    const { runs, result } = await searched({ leads: { 'cuda-graph': 5 } });
    expect([runs, result.confirmed]).toEqual([['cuda-graph', '', 'cuda-graph'], true]);
  });

  it('makes what it is asked to, whatever that wins, unless it spoils the numbers', async () => {
    const world = { leads: {}, savings: { compile: -10 }, make: ['compile', 'autocast'] };
    expect((await searched(world)).kept).toBe('compile autocast');
    expect((await searched({ ...world, spoils: 'autocast' })).kept).toBe('compile');
  });

  it('calls no script tuned whose GPU is idle, and says what stood in the way', async () => {
    const { result } = await searched({ leads: { 'cuda-graph': 40 }, declines: () => true });
    const text = optimizationText(result, terminal(200, false)).join('\n');
    expect(text).toMatch(/^No change was kept.*idle for 50% of the step.*CUDA graphs \(it waits\)/s);
  });

  it('says what an edit that it advises costs', async () => {
    const { result } = await searched({ leads, waitsWithout: 'defer-copies' });
    expect(optimizationText(result, terminal(200, false)).join('\n')).toMatch(/Stop waiting\n +Catch: Logs lag\./);
  });

  it("writes a class's name as text", async () => {
    const facts = { ...FACTS, models: [{ name: 'A"); x("' }], blocks: [{ name: 'B"""', count: 2 }] };
    const source = speedupsSource(
      CHANGES.filter(({ kind }) => kind === 'compile-blocks'),
      { facts },
    );
    expect(source).toContain('Model("A\\"); x(\\"", ');
    expect(source.match(/(?<!\\)"""/g)).toHaveLength(2);
  });
});
