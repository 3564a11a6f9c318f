// When things happened: as they were recorded, or as the replay has them on a host without the profiler.
import type { HostNode } from '../replay/dependencies.ts';
import type { Replay } from '../replay/replay.ts';
import type { Unprofiled } from '../replay/unprofiled.ts';
import type { GpuWork, Span, Workload } from '../replay/workload.ts';
import { lastIndexAtOrBefore } from '../steps/launch-time.ts';

export interface EventTimes {
  readonly isProfiled: boolean;
  readonly nodes: readonly HostNode[];
  readonly steps: readonly Span[];
  endOf(work: GpuWork): number;
  /** When the host got to what it did at a recorded time. */
  hostAt(recordedUs: number): number;
}

export const recordedTimes = ({ steps }: Workload, nodes: readonly HostNode[]): EventTimes => ({
  isProfiled: true,
  nodes,
  steps,
  endOf: ({ endUs }) => endUs,
  hostAt: (us) => us,
});

export function unprofiledTimes(replay: Replay, { hostScale, runsAhead }: Unprofiled): EventTimes {
  const { steps, endsUs, hostTimes } = replay.run(undefined, {
    hostScale,
    runsAhead: runsAhead ?? false,
    logsHost: true,
  });
  const points = hostTimes!;
  /** The replay gives the host's time only at its calls. Times between two calls are interpolated linearly. */
  const hostAt = (us: number): number => {
    const index = Math.max(
      0,
      lastIndexAtOrBefore(points.length, (at) => points[at]![0], us),
    );
    const [[fromUs, thenUs], [toUs, laterUs]] = [points[index]!, points[index + 1] ?? points[index]!];
    return toUs > fromUs ? thenUs + ((us - fromUs) / (toUs - fromUs)) * (laterUs - thenUs) : thenUs;
  };
  return {
    isProfiled: false,
    nodes: replay.nodes.map((node) =>
      runsAhead && node.call && replay.closingWaits.has(node.call) ? { ...node, awaits: null } : node,
    ),
    steps,
    endOf: ({ index }) => endsUs[index]!,
    hostAt,
  };
}
