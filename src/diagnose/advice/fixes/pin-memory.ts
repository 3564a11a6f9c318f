// A copy from pageable memory goes through a staging buffer, at a fraction of the link's rate, while the host waits.

import { duration } from '../../../core/format.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { transferUs } from '../../../model/roofline.ts';
import { Change } from '../../replay/change.ts';
import { type GpuWork, gpuUsOf, gpuUsPerStep } from '../../replay/workload.ts';
import { type Fix, type Found, isAmd, type Recipe } from '../fix.ts';
import {
  describeCopies,
  gbPerSecondOf,
  goesToHost,
  isBulkCopy,
  isPageable,
  isPinned,
  stopWaitingFor,
} from '../patterns/copies.ts';

interface Facts extends Found {
  readonly toGpu: readonly GpuWork[];
  readonly toHost: readonly GpuWork[];
}

/** A direction with less of the copies' time gets no lines. */
const NOTABLE_SHARE = 0.1;
const LOADER = 'loader = DataLoader(..., pin_memory=True)';
// No non_blocking here: the host could then read the buffer before the data has arrived.
const TO_HOST = [
  'host = torch.empty_like(result, device="cpu", pin_memory=True)  # once',
  'host.copy_(result.detach())  # for result.cpu(); it returns when the data has arrived',
];

export const pinMemory: Fix<Facts> = {
  id: 'pin-memory',
  detect({ work }) {
    const touched = work.filter((item) => isBulkCopy(item) && isPageable(item));
    const toHost = touched.filter(goesToHost);
    return touched.length > 0 ? { touched, toHost, toGpu: touched.filter((copy) => !goesToHost(copy)) } : null;
  },
  change({ touched, toGpu }, context) {
    if (!context.gpu) return null;
    const pinned = context.work.filter((item) => isBulkCopy(item) && isPinned(item) && item.bytes! > 2 ** 22);
    const gbPerSecond =
      pinned.length > 0 ? gbPerSecondOf(pinned) : CALIBRATION.linkEfficiency.value * context.gpu.hostLinkGbPerSecond;
    const change = new Change();
    for (const copy of touched)
      change.retime([copy], CALIBRATION.copyFixedUs.value + transferUs(copy.bytes!, gbPerSecond));
    // The host still has to wait for results.
    return stopWaitingFor(change, toGpu, context);
  },
  spreads: () => ({ newTimeSpread: 0.3, savingSpread: 0.05 }),
  action: ({ toGpu, toHost }) => (gpuUsOf(toGpu) > gpuUsOf(toHost) ? { kind: 'pin-memory' } : null),
  word: ({ touched }) => ({
    title: 'Copy through pinned memory',
    evidence: `Copies from or to pageable memory move ${describeCopies(touched)}, and hold the host up for ${duration(gpuUsPerStep(touched))}.`,
  }),
  recipes({ touched, toGpu, toHost }, context) {
    const isNotable = (copies: readonly GpuWork[]): boolean => gpuUsOf(copies) >= NOTABLE_SHARE * gpuUsOf(touched);
    const recipe = (...toGpuLines: string[]): Recipe => ({
      code: [...(isNotable(toGpu) ? toGpuLines : []), ...(isNotable(toHost) ? TO_HOST : [])],
      catch:
        'Pinning takes time, so reuse the buffer or let the loader pin.' +
        (isNotable(toGpu) ? ' Do not write to a pinned buffer until its copy is done.' : '') +
        (isNotable(toHost) ? ' Each copy to the host overwrites the one before, so clone what you keep.' : ''),
    });
    const allocate = isAmd(context) ? 'hipHostMalloc' : 'cudaMallocHost';
    return {
      pytorch: recipe(
        `${LOADER}  # or allocate once with torch.empty(..., pin_memory=True)`,
        'batch = batch.to("cuda", non_blocking=True)',
      ),
      transformers: recipe(
        'args = TrainingArguments(..., dataloader_pin_memory=True, accelerator_config={"non_blocking": True})',
      ),
      lightning: recipe(LOADER),
      native: {
        code: [`${allocate}(&buffer, bytes);  // once, in place of malloc`],
        catch: 'Asynchronous copies then return at once: wait for the stream before reading or reusing the buffer.',
      },
    };
  },
};
