// Where the GPU finishes kernels faster than the host can launch them, a graph launches them all with one call.

import { getOrCreate } from '../../../core/collections.ts';
import { duration, whole } from '../../../core/format.ts';
import { sumBy } from '../../../core/numbers.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { type ServingRole, servingRoleOf } from '../../../recognize/serving-roles.ts';
import { Change } from '../../replay/change.ts';
import type { HostNode } from '../../replay/dependencies.ts';
import type { Replayed } from '../../replay/replay.ts';
import {
  countPerStep,
  gpuUsPerStep,
  type HostCall,
  isInOptimizer,
  meanPerStep,
  type Span,
} from '../../replay/workload.ts';
import { lastIndexAtOrBefore } from '../../steps/launch-time.ts';
import { type Fix, type FixContext, type Found, isAmd, shownHost } from '../fix.ts';
import { isPageable } from '../patterns/copies.ts';
import { serverStepsOf, shapesVary, ungraphedSteps } from '../patterns/step-style.ts';
import { graphRecipes } from './cuda-graph-recipes.ts';

const FEWEST_LAUNCHES = 8;
const NOTABLE_IDLE_SHARE = 0.025;
const QUEUED_GAP_US = 5;
/** A longer pause between launches is other host work, which a graph does not remove. */
const LONGEST_DISPATCH_US = 1500;

/** A saving this far above the waits between launches needs a word. */
const UNEXPLAINED_RATIO = 1.2;

/** ROCm may record the read of a value as a copy within the device, so the op counts too. */
function waitsForGpu({ call, awaits }: HostNode): boolean {
  const first = call?.launched[0];
  if (!first) return call !== null;
  return first.kind === 'copy' && (awaits !== null || isPageable(first) || Boolean(first.op?.tags.has('readsValue')));
}

/** A server's flags only bring whole steps into graphs, and never their sampling or their attention over prompts. */
function outsideServersGraphs(context: FixContext): (call: HostCall) => boolean {
  const [ungraphed, marks] = [ungraphedSteps(context), serverStepsOf(context)];
  const roles = new Map<string, ServingRole | null>();
  return ({ step, launched: [item] }) => {
    if (!item || !ungraphed.has(step)) return true;
    const names = item.op ? [item.op.name, ...item.op.within] : [item.name];
    const has = (role: ServingRole): boolean =>
      names.some((name) => getOrCreate(roles, name, () => servingRoleOf(name)) === role);
    return (
      has('sampling') || (marks[step]?.kind !== 'decode' && (item.traits.kind === 'attention' || has('attention')))
    );
  };
}

/** Runs of launches with no wait or long pause among them. */
function capturableRuns(context: FixContext): HostCall[][] {
  const { replay } = context;
  const { server, trainer } = context.trace.setup;
  // A trainer's setting captures the model, and not the optimiser.
  const isUpdate = ({ launched: [item] }: HostCall): boolean => Boolean(trainer && item?.op && isInOptimizer(item.op));
  const staysOutside = server ? outsideServersGraphs(context) : isUpdate;
  const runs: HostCall[][] = [[]];
  for (const node of replay.nodes) {
    const { call } = node;
    if (!call) continue;
    const last = runs.at(-1)!.at(-1);
    const interrupts = waitsForGpu(node) || call.tags.has('launchesGraph') || staysOutside(call);
    if (
      last &&
      (interrupts ||
        call.startUs - last.endUs > LONGEST_DISPATCH_US ||
        call.launched[0]!.step !== last.launched[0]!.step)
    )
      runs.push([]);
    if (!interrupts) runs.at(-1)!.push(call);
  }
  return runs.filter((run) => run.length >= FEWEST_LAUNCHES);
}

/** The GPU's idle time between the first and the last launch of a run. */
function idleWithinUs(run: readonly HostCall[], { endsUs }: Replayed): number {
  const work = run
    .flatMap(({ launched }) => launched)
    .map((item) => ({ item, startUs: endsUs[item.index]! - item.durationUs }))
    .sort((a, b) => a.startUs - b.startUs);
  let [idleUs, busyUntilUs] = [0, work[0]!.startUs];
  for (const { item, startUs } of work) {
    // A launch that was queued long before did not keep the GPU waiting.
    if (item.startUs - item.call!.endUs < LONGEST_DISPATCH_US || startUs - busyUntilUs < QUEUED_GAP_US)
      idleUs += Math.max(0, startUs - busyUntilUs);
    busyUntilUs = Math.max(busyUntilUs, startUs + item.durationUs);
  }
  return idleUs;
}

/** The waits and pageable copies that lie between two runs of one step. A mere pause of the host splits no graph. */
function blockersOf(runs: readonly HostCall[][], { replay }: FixContext): HostCall[][] {
  const waits = replay.nodes.filter(waitsForGpu).map(({ call }) => call!);
  const lastBefore = (call: HostCall): number =>
    lastIndexAtOrBefore(waits.length, (at) => waits[at]!.startUs, call.startUs);
  return runs.slice(1).flatMap((run, index) => {
    const [last, next] = [runs[index]!.at(-1)!, run[0]!];
    const between = waits.slice(1 + lastBefore(last), 1 + lastBefore(next));
    return last.launched[0]!.step === next.launched[0]!.step && between.length > 0 ? [between] : [];
  });
}

interface Facts extends Found {
  readonly runs: readonly HostCall[][];
  /** One list of calls for each place where a capture would fail. */
  readonly blockers: readonly HostCall[][];
}

const idleUsIn = (runs: readonly HostCall[][], replayed: Replayed): number =>
  sumBy(runs, (run) => run[0]!.weight * idleWithinUs(run, replayed));

/** From the start of its first op, unless that op does other work before it launches. */
function hostSpanOfRun(run: readonly HostCall[]): Span {
  const { startUs, launched } = run[0]!;
  const leadUs = Math.max(0, startUs - (launched[0]!.op?.hostSpan.startUs ?? startUs));
  return { startUs: startUs - (leadUs < LONGEST_DISPATCH_US ? leadUs : 0), endUs: run.at(-1)!.endUs };
}

function graphed({ runs, touched }: Facts): Change {
  const change = new Change();
  for (const run of runs)
    change.cutHost(
      hostSpanOfRun(run),
      CALIBRATION.graphLaunchUs.value + CALIBRATION.graphLaunchUsPerKernel.value * run.length,
    );
  for (const item of touched) change.graphed.add(item);
  return change;
}

export const cudaGraph: Fix<Facts> = {
  id: 'cuda-graph',
  detect(context) {
    const runs = capturableRuns(context);
    if (runs.length === 0 || idleUsIn(runs, context.replay.run()) < NOTABLE_IDLE_SHARE * context.stepUs) return null;
    return { runs, blockers: blockersOf(runs, context), touched: runs.flat().flatMap(({ launched }) => launched) };
  },
  change: graphed,
  // A server or a trainer captures only the model, and how much of the step that is cannot be told.
  spreads: (_, { trace: { setup } }) => ({ newTimeSpread: 0, savingSpread: setup.server || setup.trainer ? 0.4 : 0.1 }),
  // Each new shape would be captured again.
  action: (_, context) => (shapesVary(context) ? null : { kind: 'cuda-graph' }),
  word(facts, context) {
    const { runs, touched } = facts;
    const { replay } = context;
    const unprofiled = shownHost(context);
    const hostScale = unprofiled?.hostScale ?? 1;
    const shown = replay.run(undefined, { hostScale });
    const idleUs = idleUsIn(runs, shown);
    const hostUs =
      hostScale *
      (sumBy(runs, (run) => run[0]!.weight * (hostSpanOfRun(run).endUs - hostSpanOfRun(run).startUs)) -
        meanPerStep(runs.flat(), (call) => replay.stallsUs.get(call) ?? 0));
    const savingUs = shown.stepUs - replay.run(graphed(facts), { hostScale }).stepUs;
    const launches = countPerStep(touched);
    return {
      title: `Replay the step as a ${isAmd(context) ? 'HIP' : 'CUDA'} graph`,
      evidence:
        `${unprofiled ? 'Without the profiler, the GPU waits about' : 'The GPU waits'} ${duration(idleUs)} a step between ${whole(launches)} launches. ` +
        `The host takes ${duration(hostUs / launches)} a launch, and the GPU ${duration(gpuUsPerStep(touched) / launches)}.` +
        (savingUs > UNEXPLAINED_RATIO * idleUs
          ? ` The rest of the saving is host time: these launches take it ${duration(hostUs)} a step, which delays all that follows.`
          : ''),
    };
  },
  recipes: ({ blockers }, context) => graphRecipes(blockers, context),
  wasMade: ({ steps: before }, { steps: after }) =>
    after.graphLaunchesPerStep !== null ? after.graphLaunchesPerStep > (before.graphLaunchesPerStep ?? 0) : null,
};
