// The little that is kept of each rank's report, so that a thousand ranks fit in memory.
import { addTo, rankedKeys } from '../core/collections.ts';
import { isPointToPoint } from '../recognize/collectives.ts';
import type { Report, Savings } from '../result/report.ts';
import { RankModel } from './rank-model.ts';

const OPS_KEPT = 60;

export interface RankSummary extends Pick<Report, 'steps' | 'floors' | 'device'> {
  readonly rank: number;
  readonly hasCollectives: boolean;
  /** Whether it sends or receives, as a pipeline's stage does. */
  readonly sends: boolean;
  readonly model: RankModel | null;
  readonly savings: ReadonlyMap<string, Savings>;
  /** Of all its findings together. */
  readonly combined: Savings | null;
  /** Time and launches in a step of its costliest ops, by op and shapes. Collectives are left out. */
  readonly ops: ReadonlyMap<string, { readonly us: number; readonly launches: number }>;
}

const savingsOf = ({ gpuSavingUs, stepSavingUs, unprofiledStepSavingUs }: Savings): Savings => ({
  gpuSavingUs,
  stepSavingUs,
  unprofiledStepSavingUs,
  likelyUnprofiledSavingUs: null,
});

export function summarizeRank(report: Report, rank: number): RankSummary {
  const { steps, floors, device, findings, kernels, collectives, combined } = report;
  const [us, launches] = [new Map<string, number>(), new Map<string, number>()];
  for (const { op, shapes, shortName, kind, perStepUs, launchesPerStep } of kernels) {
    if (kind === 'communication' || !perStepUs) continue;
    const name = op?.includes('::') ? `${op} ${shapes ?? ''}`.trim() : shortName;
    addTo(us, name, perStepUs);
    addTo(launches, name, launchesPerStep!);
  }
  const only = findings.find(({ perSample, stepSavingUs }) => !perSample && stepSavingUs);
  return {
    rank,
    steps,
    floors,
    device,
    hasCollectives: collectives.length > 0,
    sends: collectives.some(({ name }) => isPointToPoint(name)),
    model: report.skeleton && new RankModel(rank, report.skeleton),
    savings: new Map(findings.map((finding) => [finding.fix, savingsOf(finding)])),
    combined: combined ?? (only ? savingsOf(only) : null),
    ops: new Map(
      rankedKeys(us)
        .slice(0, OPS_KEPT)
        .map((name) => [name, { us: us.get(name)!, launches: launches.get(name)! }]),
    ),
  };
}
