// While the training loop waits for its next batch, it launches nothing.

import { duration } from '../../../core/format.ts';
import { clamp } from '../../../core/numbers.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { Change } from '../../replay/change.ts';
import { meanPerStep, spanOf, taggedSpans } from '../../replay/workload.ts';
import type { Fix, Found, Recipe } from '../fix.ts';

interface Facts extends Found {
  readonly rows: readonly number[];
  /** A step's wait. */
  readonly waitUs: number;
  readonly hasWorkers: boolean;
}

const SHARDING = [
  "worker = get_worker_info()  # this and the next line only in an IterableDataset's __iter__",
  'if worker: samples = itertools.islice(samples, worker.id, None, worker.num_workers)',
];
const CATCH =
  'Each worker yields the whole of an IterableDataset that does not shard itself, and sharding changes the order. ' +
  'Random augmentations draw other numbers. Each worker needs a CPU core and memory, and none helps if storage is the limit.';

export const prefetchData: Fix<Facts> = {
  id: 'prefetch-data',
  detect(context) {
    const { trace } = context;
    const loads = taggedSpans(context, 'loadsBatch');
    if (loads.length === 0) return null;
    const rows = loads.map(({ row }) => row);
    const waitUs = meanPerStep(loads, ({ startUs, endUs }) => endUs - startUs);
    return { touched: [], rows, waitUs, hasWorkers: trace.hasTag(rows[0]!, 'loadsInWorkers') };
  },
  change({ rows }, { trace }) {
    const change = new Change();
    for (const row of rows) change.cutHost(spanOf(trace, row), CALIBRATION.readyBatchUs.value);
    return change;
  },
  spreads: () => ({ newTimeSpread: 0, savingSpread: 0.2 }),
  action: () => ({ kind: 'loader-workers' }),
  word: ({ waitUs, hasWorkers }, { unprofiled }) => ({
    title: hasWorkers ? 'Give the data loader more workers' : 'Load data in worker processes',
    evidence: `The loop waits ${duration(waitUs * (unprofiled?.hostScale ?? 1))} a step for its DataLoader, ${hasWorkers ? 'whose workers do not keep up' : 'which loads each batch in the same process'}.`,
  }),
  recipes({ waitUs, hasWorkers }, { stepUs }) {
    // Enough that a batch is ready each time the rest of the step is over, and one to spare.
    const times = clamp(Math.ceil(waitUs / Math.max(1, stepUs - waitUs)) + 1, 2, 32);
    const workers = hasWorkers ? `${times} * workers` : times;
    const recipe = (line: string): Recipe => ({ code: [line, ...(hasWorkers ? [] : SHARDING)], catch: CATCH });
    return {
      pytorch: recipe(`loader = DataLoader(..., num_workers=${workers}, persistent_workers=True, pin_memory=True)`),
      transformers: recipe(
        `args = TrainingArguments(..., dataloader_num_workers=${workers}, dataloader_persistent_workers=True)`,
      ),
    };
  },
};
