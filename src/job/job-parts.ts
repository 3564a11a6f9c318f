// What the job's step is made of, and its critical path. Each part is what a replay without it would win.
import { addTo, getOrCreate, maxBy, rankedKeys } from '../core/collections.ts';
import { clamp, mean, sum } from '../core/numbers.ts';
import { Stretches } from '../diagnose/replay/stretches.ts';
import type { Job } from '../result/report.ts';
import type { JobModel } from './job-model.ts';
import { aloneUs } from './levelling.ts';
import type { Meetings } from './meetings.ts';

/** `stepUs` is the step that is shown, and `hostScale` the factor on the hosts' time in it. */
export function jobParts(model: JobModel, stepUs: number, hostScale: number): NonNullable<Job['parts']> {
  const transferUs = model.withoutTransfers;
  const wholeUs = model.stepUs(null, hostScale);
  const waitsUs = Math.min(wholeUs, model.stepUs({ transferUs }, hostScale));
  const ownUs = Math.min(waitsUs, model.stepUs({ transferUs, couples: () => false }, hostScale));
  const evenly = (edgesUs: readonly Float32Array[]): Float32Array[] => {
    const eachUs = aloneUs(model.replay, edgesUs);
    const meanUs = mean(eachUs);
    return edgesUs.map((edges, place) => edges.map((us) => us * (meanUs / eachUs[place]! || 1)));
  };
  const pipelineUs = model.meetings.all.some(({ isSend }) => isSend)
    ? clamp(model.stepUs({ transferUs, couples: ({ isSend }) => isSend, edit: evenly }, hostScale), ownUs, waitsUs)
    : ownUs;
  const scale = stepUs / wholeUs || 0;
  return {
    stepUs,
    ownUs: scale * ownUs,
    transferUs: scale * (wholeUs - waitsUs),
    waitingUs: scale * (waitsUs - pipelineUs),
    bubbleUs: scale * (pipelineUs - ownUs),
  };
}

export function jobPath(model: JobModel, stepUs: number, hostScale: number): NonNullable<Job['path']> {
  const { usByPlace, transferUs, crossings } = model.replay.criticalPath(model.scenario({}, hostScale));
  const scale = stepUs / (sum(usByPlace) + transferUs) || 0;
  return {
    ranks: usByPlace
      .flatMap((us, place) => (us > 0 ? { rank: model.meetings.models[place]!.rank, onPathUs: scale * us } : []))
      .sort((a, b) => b.onPathUs - a.onPathUs),
    transferUs: scale * transferUs,
    crossingsPerStep: crossings,
  };
}

/** How long a rank stands still for others in a step, as recorded, and for which of them most. */
export function waitsOf(meetings: Meetings, place: number): Pick<Job['ranks'][number], 'waitsUs' | 'waitsFor'> {
  const usByPlace = new Map<number, number>();
  const waits = meetings.callsOf(place).flatMap((call) => {
    const { last } = meetings.timesOf(call);
    const wait = { startUs: call.endUs - call.exposedUs, endUs: call.endUs - meetings.exposedTransferUs(call) };
    if (last === null || last === place || wait.endUs <= wait.startUs) return [];
    addTo(usByPlace, last, wait.endUs - wait.startUs);
    return wait;
  });
  return {
    // Several calls may wait side by side.
    waitsUs: new Stretches(waits).coveredUs({ startUs: -Infinity, endUs: Infinity }) / meetings.window.count,
    waitsFor: meetings.models[rankedKeys(usByPlace)[0]!]?.rank ?? null,
  };
}

/** Null where no send is matched. A pipeline whose last stage feeds its first is interleaved, and its micro-batches do not show. */
export function pipelineOf(meetings: Meetings): Job['pipeline'] {
  const peers = new Map<number, Set<number>>();
  const sends = new Map<number, number>();
  for (const { isSend, members } of meetings.all) {
    if (!isSend) continue;
    for (const [side, { place }] of members.entries())
      getOrCreate(peers, place, () => new Set()).add(members[1 - side]!.place);
    addTo(sends, members[0]!.place, 1);
  }
  const [first] = peers.keys();
  if (first === undefined) return null;
  const stages = new Set([first]);
  for (const stage of stages) for (const peer of peers.get(stage)!) stages.add(peer);
  const ends = [...stages].filter((stage) => peers.get(stage)!.size === 1);
  const end = maxBy(ends, (stage) => sends.get(stage) ?? 0);
  return {
    stages: stages.size,
    microBatches: end === undefined ? null : Math.round((sends.get(end) ?? 0) / meetings.window.count),
  };
}
