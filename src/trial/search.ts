// Tries all the changes that the diagnosis suggests in one run, and splits them only where that run goes wrong.
import { type NumberCheck, type Trial, WAS_STOPPED } from '../result/optimization.ts';
import { Agenda, type Choices } from './agenda.ts';
import type { Change } from './changes/change.ts';
import type { Diagnosis } from './diagnosis.ts';
import { checkNumbers, isSpoiled, spoiledText } from './numbers.ts';
import type { ChangeState, Errors, Measured } from './protocol.ts';
import { joined, obstacleTo, supported, without } from './selection.ts';
import { compareTimes, type TimeComparison } from './times.ts';

export interface Run {
  /** The first rank's. */
  readonly measured: Measured;
  /** Those of all ranks, and of the run without dropout where there was one. */
  readonly states: readonly ChangeState[];
  readonly errors: readonly Errors[];
  readonly diagnose: () => Promise<Diagnosis>;
}

export type RunResult = Run | { readonly failure: string } | 'stopped';

/** The script and the card, as the search sees them. */
export interface Bench {
  /** A fresh run with these changes. Unless it only repeats one, it is traced and its numbers are compared. */
  run(changes: readonly Change[], options: { label: string; repeats?: boolean }): Promise<RunResult>;
  /** Gets a change ready, and gives the reason if it cannot be tried. */
  prepare(change: Change, on: Run): Promise<string | null>;
  onTrial(trial: Trial): void;
}

export interface SearchOptions extends Choices {
  readonly tolerance: number;
}

export interface Found {
  readonly kept: readonly Change[];
  readonly best: Run;
  /** The runs that were kept in their turn, or had a kept change that compiles. The first found the caches cold. */
  readonly startingRuns: readonly Run[];
  /** The last kept run that shows its ops. */
  readonly shown: { readonly run: Run; readonly diagnosis: Diagnosis };
  readonly bestDiagnosis: Diagnosis;
  /** Fresh runs without and with the kept changes, which had no part in choosing them. */
  readonly lastPair: readonly [Run, Run] | null;
  /** The script as it would run after a while, where its first steps or its first run were slower than that. */
  readonly settled: Run | null;
  readonly numbers: readonly NumberCheck[];
  readonly trials: readonly Trial[];
  readonly stopped: boolean;
}

const LEAST_GAIN = 0.03;
/** A step that the host limits differs by half of this from run to run. */
const SURE_GAIN = 0.1;
/** Precision that is predicted to win less than this share of the final step must show its gain in a trial. */
const SURE_SHARE = 0.25;
/** Beyond these shares of its step, for the GPU's work or for loading, the unchanged script is timed again. */
const LEAST_BUSY_SHARE = 0.15;
const MOST_LOADING_SHARE = 0.5;

const isRun = (result: RunResult): result is Run => result !== 'stopped' && 'measured' in result;
const wins = ({ gain, noise }: TimeComparison): boolean => gain > Math.max(LEAST_GAIN, noise);
const loses = ({ gain, noise }: TimeComparison): boolean => gain < -Math.max(LEAST_GAIN, noise);
const stepUsOf = ({ measured }: Run): number => compareTimes(measured, measured).beforeUs;

class Search {
  private kept: readonly Change[] = [];
  private best: Run;
  private shown: Found['shown'];
  private bestDiagnosis: Diagnosis;
  private lastPair: Found['lastPair'] = null;
  private numbers: readonly NumberCheck[] = [];
  private readonly keptRuns: Run[] = [];
  private readonly runs: { changes: readonly Change[]; run: Run }[] = [];
  private readonly trials: Trial[] = [];
  private readonly agenda: Agenda;
  private stopped = false;

  constructor(
    private readonly bench: Bench,
    private readonly baseline: Run,
    private readonly firstDiagnosis: Diagnosis,
    private readonly options: SearchOptions,
  ) {
    this.agenda = new Agenda(baseline.measured, options, (...args) => this.note(...args));
    this.best = baseline;
    this.bestDiagnosis = firstDiagnosis;
    this.shown = { run: baseline, diagnosis: firstDiagnosis };
  }

  private get subject(): Measured {
    return this.baseline.measured;
  }

  private titleOf(changes: readonly Change[]): string {
    return changes.map((change) => change.title(this.subject)).join(' + ');
  }

  private note(changes: readonly Change[], verdict: Trial['verdict'], rest: Partial<Trial>): void {
    const predictedUs = (change: Change): number | null => this.agenda.leadOf(change)?.stepSavingUs ?? null;
    const alone = changes.map((change) => ({ title: this.titleOf([change]), savingUs: predictedUs(change) ?? 0 }));
    const trial: Trial = {
      changes: changes.map(({ kind }) => kind),
      title: this.titleOf(changes),
      verdict,
      reason: null,
      predictedSavingUs: changes.length === 1 ? predictedUs(changes[0]!) : null,
      predictedAlone: changes.length > 1 ? alone.filter(({ savingUs }) => savingUs > 0) : [],
      predictedEarlier: this.shown.run !== this.best,
      measuredSavingUs: null,
      stepUs: null,
      numbers: [],
      ...rest,
    };
    this.trials.push(trial);
    this.bench.onTrial(trial);
  }

  private ruleOut(change: Change, verdict: Trial['verdict'], reason: string, isMisfit = false): void {
    this.agenda.ruleOut(change, isMisfit);
    this.note([change], verdict, { reason });
  }

  private async run(...args: Parameters<Bench['run']>): Promise<RunResult> {
    const result = await this.bench.run(...args);
    this.stopped ||= result === 'stopped';
    if (isRun(result)) this.runs.push({ changes: args[0], run: result });
    return result;
  }

  private learnLeads(): void {
    const { run, diagnosis } = this.shown;
    this.agenda.learn({ ...this.subject, ...diagnosis, stepUs: stepUsOf(run) });
  }

  private async isPrepared(changes: readonly Change[]): Promise<boolean> {
    let areAll = true;
    for (const change of changes) {
      const reason = await this.bench.prepare(change, this.shown.run);
      if (reason) this.ruleOut(change, 'not-tried', reason);
      areAll &&= !reason;
    }
    return areAll;
  }

  private reject(added: readonly Change[], verdict: Trial['verdict'], rest: Partial<Trial>): void {
    this.agenda.reject(this.kept, added, verdict, rest);
  }

  /** Rules out the changes that did nothing or were not checked. Gives those that the run speaks for, if it does. */
  private workingIn(changes: readonly Change[], { states }: Run): readonly Change[] | null {
    const statesOf = ({ kind }: Change) => states.filter((state) => state.kind === kind);
    const idle = changes.filter((change) => statesOf(change).some(({ isUsed }) => !isUsed));
    const unchecked = without(changes, idle).filter(
      (change) => change.python && !statesOf(change).some(({ isChecked }) => isChecked),
    );
    const hindrance = changes.find(({ hinders }) => idle.some(({ kind }) => hinders?.includes(kind)));
    for (const change of idle) {
      const reason = statesOf(change).find((state) => state.reason)?.reason ?? 'it found nothing to change';
      if (hindrance) this.note([change], 'no-gain', { reason });
      else this.ruleOut(change, 'no-gain', reason, true);
    }
    if (hindrance) this.agenda.ruleOut(hindrance);
    for (const change of unchecked) this.ruleOut(change, 'failed', 'nothing that it computes could be checked');
    // One that worked in just some of the runs or ranks has spoiled the timing, or the check.
    const isMixed = idle.some((change) => statesOf(change).some(({ isUsed }) => isUsed));
    const working = without(changes, idle);
    const isWhole = this.options.make || supported(working, this.subject).length === working.length;
    return unchecked.length === 0 && isWhole && !isMixed ? working : null;
  }

  /** A gain that two runs of one script could also show must come again, in a second pair. */
  private async holdsUp(times: TimeComparison, changes: readonly Change[]): Promise<Found['lastPair'] | boolean> {
    if (times.gain > Math.max(SURE_GAIN, 2 * times.noise)) return true;
    const before = await this.run(this.kept, { label: 'Once more, without the change', repeats: true });
    const after = await this.run(changes, { label: 'Once more, with it', repeats: true });
    if (!isRun(before) || !isRun(after)) return false;
    const second = compareTimes(before.measured, after.measured);
    const isApart = Math.max(times.afterUs, second.afterUs) < Math.min(times.beforeUs, second.beforeUs);
    return wins(second) && isApart && (this.kept.length > 0 || [before, after]);
  }

  private async keep(changes: readonly Change[], run: Run, numbers: readonly NumberCheck[]): Promise<void> {
    [this.kept, this.best, this.numbers, this.lastPair] = [this.agenda.inOrder(changes), run, numbers, null];
    this.agenda.markTried(changes);
    this.keptRuns.push(run);
    this.bestDiagnosis = await run.diagnose();
    if (!changes.some(({ hidesOps }) => hidesOps)) this.shown = { run, diagnosis: this.bestDiagnosis };
    this.learnLeads();
  }

  /** Runs the changes, and gives those that worked and computed the same. */
  private async checked(changes: readonly Change[]) {
    const added = this.agenda.inOrder(without(changes, this.kept));
    if (!(await this.isPrepared(added))) return null;
    const run = await this.run(this.agenda.inOrder(changes), { label: this.titleOf(added.length ? added : changes) });
    if (run === 'stopped') return this.note(added, 'not-tried', { reason: WAS_STOPPED });
    if (!isRun(run)) return this.reject(added, 'failed', { reason: run.failure });
    const failure = run.states.find(({ hasFailed }) => hasFailed);
    if (failure) return this.reject(added, 'failed', { reason: failure.reason });
    const working = this.workingIn(changes, run);
    if (!working) return null;
    const times = compareTimes(this.best.measured, run.measured);
    const numbers = checkNumbers(run.errors, this.options.tolerance);
    const figures = { measuredSavingUs: times.beforeUs - times.afterUs, stepUs: times.afterUs, numbers };
    const tried = { run, working, added: added.filter((change) => working.includes(change)), times, figures };
    const spoiled = numbers.find(isSpoiled);
    return spoiled ? this.reject(tried.added, 'numbers-differ', { ...figures, reason: spoiledText(spoiled) }) : tried;
  }

  private async attempt(changes: readonly Change[]): Promise<void> {
    const tried = await this.checked(changes);
    if (!tried || tried.added.length === 0) return;
    const { run, working, added, times, figures } = tried;
    // A large gain in a noisy pair of runs gets a second pair too.
    const mayWin = wins(times) || times.gain > SURE_GAIN;
    const proof = this.options.make ? true : mayWin && (await this.holdsUp(times, working));
    if (proof) {
      const reason = this.options.make ? 'on request, so one pair of runs is all that its times rest on' : null;
      this.note(added, 'kept', { ...figures, reason });
      await this.keep(working, run, figures.numbers);
      if (proof !== true) this.lastPair = proof;
    } else if (this.stopped) this.note(added, 'not-tried', { reason: WAS_STOPPED });
    else if (loses(times)) this.reject(added, 'no-gain', { ...figures, reason: 'slower' });
    else {
      const reason = mayWin ? 'a second pair of runs did not show it' : 'within the noise';
      this.note(added, 'no-gain', { ...figures, reason });
      // A stand-in for one that did not fit may yet let these show their gain.
      if (working.length === changes.length) for (const change of added) this.agenda.ruleOut(change);
    }
  }

  /** Lower precision, or a graph for a host that is not the limit, may have been kept only for the others' gains. */
  private isInDoubt(change: Change): boolean {
    const { hostUs } = this.subject;
    const stepUs = stepUsOf(this.best);
    const wonAlone = this.trials.some(({ changes, verdict }) => verdict === 'kept' && changes.join() === change.kind);
    if (wonAlone || !this.kept.includes(change)) return false;
    if (change.lowersPrecision) return (this.agenda.leadOf(change)?.gpuSavingUs ?? 0) < SURE_SHARE * stepUs;
    return Boolean(change.hidesOps) && hostUs !== null && hostUs < (1 - SURE_SHARE) * stepUs;
  }

  /** It stays only if the step is slower without it. */
  private async question(change: Change): Promise<void> {
    this.agenda.ruleOut(change);
    const milder = change.lowersPrecision ? this.agenda.largestOpenSet().filter((each) => each.lowersPrecision) : [];
    const rest = joined(without(this.kept, [change]), milder, this.subject);
    const tried = rest.length > 0 && (await this.checked(rest));
    if (!tried) return;
    const title = `${milder.length ? `${this.titleOf(milder)} in place of` : 'without'} ${this.titleOf([change])}`;
    const isNeeded = loses(tried.times);
    this.note(milder, isNeeded ? 'no-gain' : 'kept', { ...tried.figures, title, reason: isNeeded ? 'slower' : null });
    if (!isNeeded) await this.keep(tried.working, tried.run, tried.figures.numbers);
  }

  /** A busy machine or a cold disk can make such a first run many times slower than the script is. */
  private restsOnHost(): boolean {
    const { busyUs } = this.firstDiagnosis;
    const isMostlyIdle = busyUs !== null && busyUs < LEAST_BUSY_SHARE * stepUsOf(this.baseline);
    return isMostlyIdle || this.subject.facts.loadingShare > MOST_LOADING_SHARE;
  }

  private async settledRun(fading: readonly Change[]): Promise<Run | null> {
    const isWanted = fading.length > 0 || (this.restsOnHost() && !this.lastPair);
    if (!isWanted || without(this.kept, fading).length === 0) return null;
    const run = await this.run(fading, { label: 'The script as it runs after a while', repeats: true });
    return isRun(run) && stepUsOf(run) < stepUsOf(this.baseline) ? run : null;
  }

  private keepOnlyIfFasterThan(unchanged: Run): void {
    if (wins(compareTimes(unchanged.measured, this.best.measured))) return;
    this.note(this.kept, 'no-gain', { reason: 'a second run of the unchanged script was as fast' });
    [this.kept, this.best, this.numbers, this.bestDiagnosis] = [[], unchanged, [], this.firstDiagnosis];
    this.shown = { run: unchanged, diagnosis: this.firstDiagnosis };
  }

  async all(): Promise<Found> {
    this.learnLeads();
    const next = () => (this.stopped ? null : this.agenda.next(this.kept));
    for (let set = next(); set; set = next()) await this.attempt(set);
    for (const change of this.options.make ? [] : this.kept)
      if (!this.stopped && this.isInDoubt(change)) await this.question(change);
    const fading = this.options.changes.filter(
      (change) => change.fades?.(this.subject) && !obstacleTo(change, this.subject),
    );
    const settled = await this.settledRun(fading);
    if (settled && fading.length === 0 && !this.options.make) this.keepOnlyIfFasterThan(settled);
    const { kept, best, shown, bestDiagnosis, lastPair, numbers, trials, stopped } = this;
    const compiling = this.runs.filter(({ changes }) => changes.some((each) => each.compiles && kept.includes(each)));
    const startingRuns = [...this.keptRuns, ...compiling.map(({ run }) => run)];
    return { kept, best, settled, startingRuns, shown, bestDiagnosis, lastPair, numbers, trials, stopped };
  }
}

export const search = async (bench: Bench, baseline: Run, options: SearchOptions): Promise<Found> =>
  new Search(bench, baseline, await baseline.diagnose(), options).all();
