// Several ranks in one file, as a tool that merges traces leaves them, or as Nsight Systems records a launcher.
import { Trace } from '../diagnose/steps/trace.ts';
import type { Profile } from '../profile/profile.ts';
import { processOfDevice, splitByProcess } from '../profile/split-processes.ts';
import { isPointToPoint } from '../recognize/collectives.ts';

/** A collective records its caller's place in its group, and the group's ranks. */
function recordedRank({ hostEvents, collectives }: Profile): number | null {
  for (const index of hostEvents.collective) {
    const { name = '', place = null, groupRanks = null } = collectives[index] ?? {};
    if (place !== null && groupRanks?.[place] !== undefined && !isPointToPoint(name)) return groupRanks[place];
  }
  return null;
}

/** Empty unless the profile has several processes that each use their own GPUs, and all communicate. */
export function ranksIn(profile: Profile): (() => Profile)[] {
  const processes = new Set(profile.processOfThread).size > 1 ? processOfDevice(profile) : null;
  const count = new Set(processes?.values()).size;
  if (!processes || count < 2) return [];
  const worldSize = Math.max(count, profile.worldSize ?? 0);
  const trace = new Trace({ ...profile, worldSize }, profile.gpuEvents.device[0]!);
  const communicating = new Set<number | undefined>();
  for (let row = 0; row < profile.gpuEvents.count && communicating.size < count; row++)
    if (trace.isCommunication(row)) communicating.add(processes.get(profile.gpuEvents.device[row]!));
  if (communicating.size < count) return [];

  const parts = splitByProcess(profile, processes);
  const recorded = parts.map((part) => recordedRank(part()));
  const areRecorded = !recorded.includes(null) && new Set(recorded).size === count;
  return parts.map((part, place) => () => ({ ...part(), worldSize, rank: areRecorded ? recorded[place]! : place }));
}
