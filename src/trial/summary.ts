// What a search found, as the result that is printed and saved.
import { mean } from '../core/numbers.ts';
import type { Optimization } from '../result/optimization.ts';
import type { Finding } from '../result/report.ts';
import { shownStepSaving } from '../result/savings.ts';
import type { Measured } from './protocol.ts';
import type { Found } from './search.ts';
import { compareTimes, stopwatchTimes } from './times.ts';

/** The findings that no change could follow. A saving is given only while its recording is still the best run's. */
function editsOf({ shown, best, bestDiagnosis, kept, trials }: Found): Optimization['edits'] {
  const wasFollowed = ({ action, fix }: Finding): boolean => {
    if (kept.some((change) => change.settles?.(best.measured).includes(fix))) return true;
    // A wait shows even in a trace that hides the ops.
    if (fix === 'remove-sync' && !bestDiagnosis.findings.some((left) => left.fix === fix)) return true;
    if (!action) return fix === 'pad-dimension' && shown.run !== best && kept.some(({ compiles }) => compiles);
    const own = trials.filter(({ changes }) => changes.includes(action.kind));
    // One that was tried and won nothing would win nothing by hand either.
    return own.length === 0 || own.some(({ stepUs }) => stepUs !== null);
  };
  return shown.diagnosis.findings
    .filter((finding) => !wasFollowed(finding))
    .map((finding) => ({
      title: finding.title,
      savingUs: finding.perSample || shown.run !== best ? null : (shownStepSaving(finding)?.expected ?? null),
      code: finding.code,
      catch: finding.catch,
      sources: finding.sources,
    }));
}

/** The first kept trial was compared with the first run. Where the headline starts from a faster one, so does its saving. */
function trialsOf({ trials, settled, startingRuns: [firstKept] }: Found): Optimization['trials'] {
  if (!settled || !firstKept) return trials;
  const { beforeUs, afterUs } = compareTimes(settled.measured, firstKept.measured);
  const first = trials.find(({ verdict }) => verdict === 'kept');
  const measuredSavingUs = beforeUs > afterUs ? beforeUs - afterUs : null;
  return trials.map((trial) => (trial === first ? { ...trial, measuredSavingUs } : trial));
}

export function summaryOf(recorded: Measured, found: Found): Omit<Optimization, 'stoppedBy' | 'file'> {
  const { kept, best, lastPair, shown, bestDiagnosis } = found;
  const [before, after] = [
    (found.settled ?? lastPair?.[0])?.measured ?? recorded,
    lastPair?.[1].measured ?? best.measured,
  ];
  const { beforeUs, afterUs } = stopwatchTimes(before, after);
  const usual = compareTimes(before, after);
  const hasPauses = before.pausingSteps.length > 0;
  // The warm steps themselves got faster, which would hide some of the time to compile.
  const addedUs = ({ warmingUs, stepsUs, compilingSteps }: Measured): number => {
    const laterUs = compilingSteps.reduce((sum, step) => sum + stepsUs[step]! - usual.afterUs, 0);
    return Math.max(
      0,
      warmingUs + laterUs - before.warmingUs + before.schedule.warm * (usual.beforeUs - usual.afterUs),
    );
  };
  const startUs = kept.length > 0 ? Math.max(...found.startingRuns.map(({ measured }) => addedUs(measured))) : 0;
  const { busyUs } = bestDiagnosis;
  return {
    card: recorded.card?.name ?? null,
    timedSteps: before.schedule.timed,
    beforeUs,
    afterUs,
    withoutPauses: hasPauses && before.pausesRepeat ? { beforeUs: usual.beforeUs, afterUs: usual.afterUs } : null,
    withOneOffs: hasPauses ? { beforeUs: mean(before.stepsUs), afterUs: mean(after.stepsUs) } : null,
    confirmed: lastPair !== null,
    runToRun: lastPair && Math.abs(compareTimes(recorded, lastPair[0].measured).gain),
    trials: trialsOf(found),
    kept: kept.map((change) => ({ kind: change.kind, title: change.title(recorded), byHand: change.byHand(recorded) })),
    numbers: found.numbers,
    startUs,
    cachedStartUs: lastPair && addedUs(after),
    paysAfterSteps: afterUs < beforeUs ? Math.ceil(startUs / (beforeUs - afterUs)) : null,
    peakBytes: before.peakBytes && after.peakBytes ? { before: before.peakBytes, after: after.peakBytes } : null,
    left: {
      idleShare: busyUs === null ? null : Math.max(0, 1 - busyUs / usual.afterUs),
      floorShare: shown.run === best ? shown.diagnosis.floorShare : null,
    },
    edits: editsOf(found),
  };
}
