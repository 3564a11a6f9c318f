// A server that reads a step's tokens before it prepares the next step leaves the GPU idle meanwhile.

import { groupBy } from '../../../core/collections.ts';
import { duration, percent } from '../../../core/format.ts';
import { largest } from '../../../core/numbers.ts';
import { SERVER_FLAGS } from '../../../recognize/server-flags.ts';
import { Change } from '../../replay/change.ts';
import { countPerStep, gpuUsOf, gpuUsPerStep, type HostCall, meanPerStep } from '../../replay/workload.ts';
import type { Fix, Found, Recipe } from '../fix.ts';

interface Facts extends Found {
  readonly waits: readonly HostCall[];
}

/** A step that is longer than this many times its GPU work waited for requests, which no overlap brings sooner. */
const LONGEST_STEP_RATIO = 3;

export const overlapScheduling: Fix<Facts> = {
  id: 'overlap-scheduling',
  detect({ trace, steps, work, replay }) {
    if (!trace.setup.server || steps.length < 2) return null;
    const workByStep = groupBy(work, ({ step }) => step);
    const drainingSteps = new Set<number>();
    const blocking = replay.nodes.flatMap(({ call, awaits }) => (call && awaits ? call : []));
    for (const [step, calls] of groupBy(blocking, (call) => call.step)) {
      const own = workByStep.get(step) ?? [];
      const kernelsEndUs = largest(own.filter(({ kind }) => kind === 'kernel').map(({ endUs }) => endUs));
      const isBusy = steps[step]!.endUs - steps[step]!.startUs <= LONGEST_STEP_RATIO * gpuUsOf(own);
      // With the overlap on, the host waits only for the step before, while this one's kernels still run.
      if (isBusy && calls.some(({ startUs, endUs }) => startUs < kernelsEndUs && endUs >= kernelsEndUs))
        drainingSteps.add(step);
    }
    const waits = blocking.filter(({ step }) => drainingSteps.has(step));
    return waits.length > 0 ? { waits, touched: [] } : null;
  },
  change({ waits }) {
    const change = new Change();
    for (const call of waits) change.unblocked.add(call);
    return change;
  },
  spreads: () => ({ newTimeSpread: 0, savingSpread: 0.3 }),
  word({ waits }, { steps, work }) {
    const draining = new Set(waits.map(({ step }) => step));
    const share = countPerStep(steps.filter((_, step) => draining.has(step)));
    const idleUs =
      meanPerStep(
        steps.filter((_, step) => draining.has(step)),
        ({ startUs, endUs }) => endUs - startUs,
      ) - gpuUsPerStep(work.filter(({ step }) => draining.has(step)));
    return {
      title: 'Prepare the next step while this one runs',
      evidence:
        `In ${percent(share)} of the steps the host waits for the GPU to finish, and only then reads the tokens and schedules the next step. ` +
        `The GPU is idle for ${duration(Math.max(0, idleUs) / share)} in each of them.`,
    };
  },
  recipes() {
    const recipe = (line: string): Recipe => ({
      code: [line],
      catch:
        'A finished request may run one step more. Some versions turn it off with pipeline parallelism or speculative decoding.',
    });
    return {
      vllm: recipe(SERVER_FLAGS.vllm.asyncScheduling.name),
      sglang: recipe(`# start the server without ${SERVER_FLAGS.sglang.noOverlap.name}`),
    };
  },
};
