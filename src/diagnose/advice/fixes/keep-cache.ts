// PyTorch keeps freed memory for its next tensors. Emptying that cache gives it back to the driver, which waits for the
// GPU, and the next step must ask for all of it again.

import { counted, duration } from '../../../core/format.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { Change } from '../../replay/change.ts';
import { type HostCall, meanPerStep, type Span, taggedSpans, type Weighted } from '../../replay/workload.ts';
import { type Fix, type Found, roundedCount } from '../fix.ts';

interface Facts extends Found {
  readonly frees: readonly (Span & Weighted & { readonly row: number })[];
  readonly allocations: readonly (Span & Weighted)[];
  readonly waits: readonly HostCall[];
}

export const keepCache: Fix<Facts> = {
  id: 'keep-cache',
  detect(context) {
    const { trace, calls } = context;
    // An op frees the cache only where memory has run out, and must then.
    const isAskedFor = (row: number): boolean => !trace.ancestry(row).some((op) => trace.hasTag(op, 'operator'));
    const frees = taggedSpans(context, 'releases').filter(({ row }) => isAskedFor(row));
    const allocations = frees.length > 0 ? taggedSpans(context, 'allocates') : [];
    // What is freed once, after the last allocation, is the program cleaning up.
    const freeingSteps = new Set(frees.map(({ step }) => step));
    const comesBack =
      allocations.some(({ startUs }) => startUs > frees[0]!.startUs) ||
      (context.trace.setup.framework === 'pytorch' && context.steps.length === 1 && context.steps[0]!.number !== null);
    if (allocations.length === 0 || !comesBack || freeingSteps.size < Math.min(2, context.steps.length)) return null;
    const rows = new Set(frees.map(({ row }) => row));
    return { frees, allocations, waits: calls.filter(({ row }) => rows.has(row)), touched: [] };
  },
  change({ frees, allocations, waits }) {
    const change = new Change();
    for (const span of [...frees, ...allocations]) change.dropDriverWork(span, 1 - CALIBRATION.tracedDriverShare.value);
    for (const call of waits) change.unblocked.add(call);
    return change;
  },
  spreads: () => ({ newTimeSpread: 0, savingSpread: 0.3 }),
  action: () => ({ kind: 'keep-cache' }),
  word: ({ frees, allocations }, { trace }) => ({
    title: trace.setup.framework === 'pytorch' ? 'Stop emptying the memory cache' : 'Allocate once, outside the loop',
    evidence:
      `A step gives ${counted(roundedCount(frees), 'block')} of memory back to the driver, which waits for the GPU first, and then asks for ` +
      `${counted(roundedCount(allocations), 'block')} again, which takes the host ${duration(meanPerStep(allocations, ({ startUs, endUs }) => endUs - startUs))}.`,
  }),
  recipes() {
    const costs =
      'Results stay the same. The process holds on to its peak of memory, which other processes then cannot use.';
    return {
      pytorch: { code: ['# drop torch.cuda.empty_cache() from the loop'], catch: costs },
      transformers: {
        code: ['args = TrainingArguments(..., torch_empty_cache_steps=None)  # and drop empty_cache() from callbacks'],
        catch: costs,
      },
      vllm: null,
      sglang: null,
      anyone: { code: ['// move cudaMalloc and cudaFree out of the loop, or use cudaMallocAsync'], catch: costs },
    };
  },
};
