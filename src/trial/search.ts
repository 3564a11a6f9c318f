// Tries changes one after another on top of the best run so far, and keeps those that win and compute the same.
import { percent } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import type { NumberCheck, Optimization, Trial } from '../result/optimization.ts';
import type { Finding } from '../result/report.ts';
import { shownStepSaving } from '../result/savings.ts';
import { type Candidate, Candidates, GRAPHS } from './candidates.ts';
import { type Change, canBeMade, obstacleTo, recipeOf } from './changes.ts';
import { checkNumbers, compareTimes, isSpoiled, mean, type TimeComparison } from './compare.ts';
import type { Measured } from './protocol.ts';
import { recipesOf } from './speedups-file.ts';

export interface Run {
  readonly measured: Measured;
  /** What a change said of itself, where it found that it does not fit. */
  readonly remark: string | null;
  /** Diagnoses the run's trace. */
  readonly findings: () => Promise<readonly Finding[]>;
}

export type RunResult = Run | { readonly failure: string } | 'stopped';

/** The script and the card, as the search sees them. */
export interface Bench {
  /** A fresh run with these changes. `otherDraws` gives the model other random numbers, and other rounding.
   * Time is set aside for the last runs, so they may go ahead after a trial was stopped. */
  run(
    changes: readonly Change[],
    options: { label: string; traced?: boolean; otherDraws?: boolean; isLast?: boolean },
  ): Promise<RunResult>;
  /** Gets a change ready, and gives the reason if it cannot be tried. */
  prepare(change: Change, on: Run): Promise<string | null>;
  onTrial(trial: Trial): void;
}

export interface SearchOptions {
  readonly tolerance: number;
  readonly keepPrecision: boolean;
}

export type Found = Omit<Optimization, 'stoppedBy' | 'file'> & {
  readonly changes: readonly Change[];
  readonly best: Run;
  readonly stopped: boolean;
};

const LEAST_GAIN = 0.03;
/** A step that the host limits differs by this much from run to run, even where the unchanged script's does not. */
const HOST_DRIFT = 0.05;
const HOST_BOUND_SHARE = 0.9;
const isRun = (result: RunResult): result is Run => result !== 'stopped' && 'measured' in result;
const wins = ({ gain, noise }: TimeComparison): boolean => gain > Math.max(LEAST_GAIN, noise);
const meanUs = ({ measured }: Run): number => compareTimes(measured, measured).beforeUs;

const spoiledText = ({ quantity, difference, limit }: NumberCheck): string =>
  difference === null
    ? `the ${quantity} are missing or not finite`
    : `the ${quantity} differ by ${percent(difference)}, over the limit of ${percent(limit)}`;

class Search {
  private kept: readonly Change[] = [];
  private best: Run;
  private again: Run | null = null;
  /** The last kept run that shows its ops, which one with CUDA graphs does not. */
  private ungraphed: { readonly run: Run; readonly findings: readonly Finding[] };
  private readonly trials: Trial[] = [];
  private readonly candidates: Candidates;
  private stopped = false;
  private longestWarmingUs = 0;

  constructor(
    private readonly bench: Bench,
    private readonly baseline: Run,
    private readonly options: SearchOptions,
  ) {
    this.best = baseline;
    this.ungraphed = { run: baseline, findings: [] };
    this.candidates = new Candidates(baseline.measured.shapesVary);
  }

  private get keptKinds() {
    return this.kept.map(({ kind }) => kind);
  }

  private get runToRun(): number | null {
    return this.again && Math.abs(compareTimes(this.baseline.measured, this.again.measured).gain);
  }

  private numbersOf({ measured }: Run): NumberCheck[] {
    const [reference, again] = [this.baseline, this.again ?? this.baseline].map((run) => run.measured.numbers);
    return checkNumbers(reference!, again!, measured.numbers, this.options.tolerance);
  }

  private async run(...args: Parameters<Bench['run']>): Promise<RunResult> {
    const result = await this.bench.run(...args);
    this.stopped ||= result === 'stopped';
    return result;
  }

  private async diagnoseBest(): Promise<void> {
    const findings = await this.best.findings();
    if (!this.keptKinds.some((kind) => GRAPHS.includes(kind))) this.ungraphed = { run: this.best, findings };
    this.candidates.learn(findings, this.keptKinds);
  }

  private async obstacle({ changes }: Candidate): Promise<string | null> {
    for (const change of changes) {
      const facts = this.baseline.measured;
      if (this.options.keepPrecision && recipeOf(change, facts).lowersPrecision) return 'it lowers the precision';
      const reason = obstacleTo(change, facts) ?? (await this.bench.prepare(change, this.ungraphed.run));
      if (reason) return reason;
    }
    return this.numbersOf(this.baseline).length === 0 ? 'the script shows no loss or output to check it by' : null;
  }

  /** A gain that two runs of one script could also show must come again, in a second pair. */
  private async holdsUp(times: TimeComparison, changes: readonly Change[], label: string): Promise<boolean> {
    const { hostUs } = this.best.measured;
    const drift = hostUs && hostUs > HOST_BOUND_SHARE * times.beforeUs ? HOST_DRIFT : 0;
    if (times.gain > 2 * Math.max(this.runToRun!, times.noise, drift)) return true;
    const before = await this.run(this.kept, { label: `${label}: without, once more` });
    const after = await this.run(changes, { label: `${label}: with, once more` });
    if (!isRun(before) || !isRun(after)) return false;
    const second = compareTimes(before.measured, after.measured);
    return wins(second) && Math.max(times.afterUs, second.afterUs) < Math.min(times.beforeUs, second.beforeUs);
  }

  private async judge(candidate: Candidate, title: string): Promise<Partial<Trial> & { declined?: boolean }> {
    const obstacle = await this.obstacle(candidate);
    if (obstacle) return { reason: obstacle };
    if (!this.again) {
      const again = await this.run([], { label: 'The unchanged script, once more', otherDraws: true });
      if (again === 'stopped') return {};
      if (!isRun(again))
        throw new InputError(`the unchanged script ran once, but on its second run it ${again.failure}`);
      this.again = again;
    }
    const changes = [...this.kept.filter(({ kind }) => !candidate.replaces?.includes(kind)), ...candidate.changes];
    const run = await this.run(changes, { label: title, traced: true });
    if (run === 'stopped') return {};
    if (!isRun(run)) return { verdict: 'failed', reason: run.failure };

    const times = compareTimes(this.best.measured, run.measured);
    const numbers = this.numbersOf(run);
    const measured = { measuredSavingUs: times.beforeUs - times.afterUs, stepUs: times.afterUs, numbers };
    const spoiled = numbers.find(isSpoiled);
    if (spoiled) return { ...measured, verdict: 'numbers-differ', reason: spoiledText(spoiled) };
    if (run.remark) return { ...measured, verdict: 'no-gain', reason: run.remark, declined: true };
    if (!wins(times) || !(await this.holdsUp(times, changes, title))) {
      if (this.stopped) return {};
      const loss = times.gain < -Math.max(LEAST_GAIN, times.noise) ? 'slower' : 'within the noise';
      return { ...measured, verdict: 'no-gain', reason: wins(times) ? 'a second pair of runs did not show it' : loss };
    }
    [this.kept, this.best] = [changes, run];
    this.longestWarmingUs = Math.max(this.longestWarmingUs, run.measured.warmingUs);
    return { ...measured, verdict: 'kept', reason: null };
  }

  private async attempt(candidate: Candidate): Promise<void> {
    const title = candidate.changes.map((change) => recipeOf(change, this.baseline.measured).title).join(' + ');
    const keptBefore = this.keptKinds;
    const { declined = false, ...outcome } = await this.judge(candidate, title);
    const trial: Trial = {
      changes: candidate.changes.map(({ kind }) => kind),
      title,
      verdict: 'not-tried',
      reason: 'the search was stopped',
      predictedSavingUs: candidate.predictedUs,
      predictedEarlier: candidate.predictedEarlier,
      measuredSavingUs: null,
      stepUs: null,
      numbers: [],
      ...outcome,
    };
    this.candidates.note(candidate, trial.verdict, declined, keptBefore);
    this.trials.push(trial);
    this.bench.onTrial(trial);
    if (trial.verdict === 'kept') await this.diagnoseBest();
  }

  /** The winner of many trials was partly lucky, so the figures come from a pair of runs that chose nothing. */
  private async lastPair(): Promise<readonly [Run, Run] | null> {
    if (this.kept.length === 0) return null;
    const before = await this.run([], { label: 'Last check, without the changes', isLast: true });
    const after = await this.run(this.kept, { label: 'Last check, with the changes', isLast: true });
    if (!isRun(before) || after === 'stopped') return null;
    const spoiled = isRun(after) ? this.numbersOf(after).find(isSpoiled) : undefined;
    if (isRun(after) && !spoiled && wins(compareTimes(before.measured, after.measured))) return [before, after];
    const reason = `in the last check: ${isRun(after) ? (spoiled ? spoiledText(spoiled) : 'within the noise') : after.failure}`;
    const verdict = !isRun(after) ? 'failed' : spoiled ? 'numbers-differ' : 'no-gain';
    for (const [index, trial] of this.trials.entries())
      if (trial.verdict === 'kept') this.trials[index] = { ...trial, verdict, reason };
    [this.kept, this.best] = [[], this.baseline];
    await this.diagnoseBest();
    return null;
  }

  async all(): Promise<Found> {
    await this.diagnoseBest();
    const next = () => this.candidates.next(this.keptKinds, meanUs(this.best));
    for (let candidate = next(); candidate && !this.stopped; candidate = next()) await this.attempt(candidate);
    const pair = await this.lastPair();

    const [before, after] = (pair ?? [this.baseline, this.best]).map(({ measured }) => measured) as [
      Measured,
      Measured,
    ];
    const { beforeUs, afterUs } = compareTimes(before, after);
    // The warm steps themselves got faster, which would hide some of the time to compile.
    const addedUs = (warmingUs: number): number =>
      Math.max(0, warmingUs - (this.again?.measured ?? before).warmingUs + before.schedule.warm * (beforeUs - afterUs));
    const hasKept = this.kept.length > 0;
    const startUs = hasKept ? addedUs(this.longestWarmingUs) : 0;
    return {
      card: before.card,
      timedSteps: before.schedule.timed,
      beforeUs,
      afterUs,
      withOneOffs:
        before.unusualSteps.length > 0 ? { beforeUs: mean(before.stepsUs), afterUs: mean(after.stepsUs) } : null,
      confirmed: pair !== null,
      runToRun: this.runToRun,
      trials: this.trials,
      kept: recipesOf(this.kept, before).map(({ title, byHand }) => ({ title, byHand })),
      numbers: hasKept ? this.numbersOf(pair?.[1] ?? this.best) : [],
      startUs,
      cachedStartUs: pair && addedUs(after.warmingUs),
      paysAfterSteps: hasKept ? Math.ceil(startUs / (beforeUs - afterUs)) : null,
      peakBytes: before.peakBytes && after.peakBytes ? { before: before.peakBytes, after: after.peakBytes } : null,
      edits: this.edits(),
      changes: this.kept,
      best: this.best,
      stopped: this.stopped,
    };
  }

  /** A saving is given only while the recording that predicted it is still the best run's. */
  private edits(): Found['edits'] {
    const { run, findings } = this.ungraphed;
    return findings
      .filter((finding) => this.needsEdit(finding))
      .map((finding) => ({
        title: finding.title,
        savingUs: finding.perSample || run !== this.best ? null : (shownStepSaving(finding)?.expected ?? null),
        code: finding.code,
        sources: finding.sources,
      }));
  }

  /** Attention that is written out by hand has no switch, so it stays a finding though its action was tried. */
  private needsEdit({ action }: Finding): boolean {
    if (!action || !canBeMade(action)) return true;
    // Advice to capture a script whose shapes vary is no use by hand either.
    if (action.kind === 'cuda-graph') return false;
    if (this.keptKinds.includes(action.kind) && this.ungraphed.run !== this.best) return false;
    const wasTried = this.trials.some(({ changes }) => changes.includes(action.kind));
    return wasTried && (action.kind === 'fuse-attention' || obstacleTo(action, this.baseline.measured) !== null);
  }
}

export const search = (bench: Bench, baseline: Run, options: SearchOptions): Promise<Found> =>
  new Search(bench, baseline, options).all();
