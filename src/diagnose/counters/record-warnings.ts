// What counters and compiler logs cannot show, and how to get it.
import { unique } from '../../core/collections.ts';
import { counted, listed, whole } from '../../core/format.ts';
import { sumBy } from '../../core/numbers.ts';
import type { Profile, Warning } from '../../profile/profile.ts';
import type { Kernel } from '../../result/report.ts';
import { applicableWarnings } from '../../result/warnings.ts';
import { isLibraryKernel } from './evidence.ts';
import { FAULTS } from './faults.ts';
import { SECTIONS } from './readings.ts';

const LINE_BOTTLENECKS = new Set(FAULTS.flatMap(({ cause, bottleneck }) => (cause ? bottleneck : [])));
/** Below this share of the card's top clock, a time is noticeably longer than in the user's own run. */
const LOW_CLOCK_SHARE = 0.85;

/** Of the kernels that wait, only those with narrow loads have a line to blame. */
const wantsLines = (kernel: Kernel): boolean =>
  LINE_BOTTLENECKS.has(kernel.bottleneck) &&
  !isLibraryKernel(kernel) &&
  (kernel.bottleneck !== 'latency' || (Boolean(kernel.savingUs) && kernel.occupancyVerdict !== 'lever'));

function missingMetrics(kernels: readonly Kernel[]): string | false {
  const partial = kernels.filter(({ counters }) => counters && !counters.detailed);
  const sections = new Set(partial.flatMap(({ counters }) => counters!.missingSections));
  const hidden = SECTIONS.flatMap(({ name, shows }) => (sections.has(name) ? shows : []));
  // Only a plain identifier goes into the command, so that it is safe to paste. ncu matches it in the function's name.
  const name = /^\w+/.exec(partial[0]?.shortName ?? '')?.[0];
  const filter = name && partial.length === 1 ? `--kernel-name-base demangled --kernel-name regex:${name} ` : '';
  return (
    partial.length > 0 &&
    `${counted(partial.length, 'kernel lacks', 'kernels lack')} the metrics that show ${listed(hidden)}. ` +
      `Collect them with: ncu --set full ${filter}-o report YOUR_COMMAND`
  );
}

export function evidenceWarnings(kernels: readonly Kernel[]): Warning[] {
  const namesOf = (some: readonly Kernel[]): string => {
    const names = unique(some.map(({ shortName }) => shortName));
    return listed(names.length > 3 ? [...names.slice(0, 2), `${names.length - 2} more`] : names);
  };
  const unproven = kernels.filter(({ build }) => build?.spillBytes === null && build.stackBytes);
  const spilling = kernels.filter(({ build, counters }) => build?.spillBytes && !counters);
  const unplaced = kernels.filter((kernel) => kernel.counters && !kernel.lines && wantsLines(kernel));
  const textless = kernels.filter(({ lines }) => lines?.some(({ text }) => text === null));
  return applicableWarnings({
    'basic-metrics': missingMetrics(kernels),
    'no-lines':
      unplaced.length > 0 &&
      `The file gives no source lines for ${namesOf(unplaced)}. To get them, compile with -lineinfo, profile with --set full --import-source yes, and pass the .ncu-rep itself.`,
    'no-source':
      textless.length > 0 &&
      `The file has line numbers but not all their text for ${namesOf(textless)}. Profile with --import-source yes.`,
    'source-only':
      kernels.some(({ lines, totalUs }) => lines && totalUs === null) &&
      'A source page has no times, so its causes are ranked by their counts and have no savings. For those, pass the .ncu-rep itself.',
    spills:
      spilling.length > 0 &&
      `Registers spill to local memory in ${namesOf(spilling)}. Whether that costs time depends on how often those instructions run, which ncu --set full shows. To stop it, lift any -maxrregcount or __launch_bounds__, or keep fewer values alive.`,
    'static-shared-only':
      kernels.some(({ build, totalUs }) => build?.occupancyByBlockSize.length && totalUs === null) &&
      "The percentages are occupancy, the share of an SM's warp slots in use, at each block size. A log does not know dynamic shared memory or launch bounds, so they assume none.",
    'stack-use':
      unproven.length > 0 &&
      `cuobjdump cannot tell spills from other use of the stack, as in ${namesOf(unproven)}. Compile with -Xptxas -v.`,
  });
}

/** Nsight Compute holds the SMs at their base clock unless told otherwise. */
export function clockWarnings({ records, devices }: Profile): Warning[] {
  const clocked = records.filter(({ counters, totalUs }) => counters?.elapsedCycles && totalUs);
  const cycles = sumBy(clocked, ({ counters, launches }) => launches * counters!.elapsedCycles!);
  const mhz = cycles / sumBy(clocked, ({ totalUs }) => totalUs!);
  const topMhz = devices[0]?.figures?.boostMhz ?? 0;
  return applicableWarnings({
    'low-clock':
      mhz < LOW_CLOCK_SHARE * topMhz &&
      `The SMs ran at ${whole(mhz)} MHz, of the ${whole(topMhz)} that the report gives for the card, so the times may be longer than in your own run. ncu --clock-control none leaves the clocks free.`,
  });
}
