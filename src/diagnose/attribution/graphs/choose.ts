// Decides which source, if any, is the code that a graph replays. Shapes from another model would be worse than none.
import { getOrCreate, maxBy } from '../../../core/collections.ts';
import { smallest } from '../../../core/numbers.ts';
import { NONE } from '../../../profile/table.ts';
import { isMatrixKind } from '../../../recognize/kernel.ts';
import type { Trace } from '../../steps/trace.ts';
import { Aligner, type Alignment, CHECKS, MOST_CONFLICTS } from './align.ts';
import type { Graph, GraphKernel } from './replays.ts';
import type { Launch, ShapeSource } from './sources.ts';

/** Why a graph's kernels got no ops. */
export type Refusal = 'no-source' | 'other-kernels' | 'other-sizes' | 'ambiguous';

/** Of a graph's kernels. Capturing changes a few, such as an optimiser's, so a twin need not have them all. */
const LEAST_PAIRED = { 'name-grid-block': 0.6, name: 0.9, order: 0.95 };
/** Servers pad a step up to the next captured size, and those sizes are never more than twofold apart. */
const MOST_PADDING = 2;
const OTHER_TIME = { ratio: 1.5, leastUs: 5 };

const fitsStep = ({ tokens }: Graph, source: ShapeSource): boolean =>
  tokens === null || source.tokens === null || (source.tokens >= tokens && source.tokens < MOST_PADDING * tokens);

/** A user can choose sizes that are further apart, which a capture's grids then show. */
const suitsStep = (graph: Graph, { source, check }: Alignment): boolean =>
  (source.origin === 'capture' && check === 'name-grid-block') || fitsStep(graph, source);

/** A grid does not show how deep a product is, or how long a context. The kernel's time does. */
function takesOtherTime({ kind, shortestUs }: GraphKernel, launch: Launch): boolean {
  if (launch.shortestUs === null || !isMatrixKind(kind) || !launch.isAten) return false;
  const [less, more] = [Math.min(shortestUs, launch.shortestUs), Math.max(shortestUs, launch.shortestUs)];
  return more > OTHER_TIME.ratio * less && more - less > OTHER_TIME.leastUs;
}

const keepBest = (alignments: readonly Alignment[], score: (alignment: Alignment) => number): Alignment[] => {
  const best = score(maxBy(alignments, score)!);
  return alignments.filter((alignment) => score(alignment) === best);
};

/** The alignments that fit equally well, in the sources' order, with only the kernels on which they all agree. */
function bestOf(graph: Graph, candidates: readonly Alignment[]): Alignment[] | Refusal {
  let best = keepBest(candidates, ({ paired }) => paired);
  best = keepBest(best, ({ check }) => -CHECKS.indexOf(check));
  best = keepBest(best, ({ source }) => Number(source.origin === 'capture'));
  if (graph.tokens !== null) {
    const size = smallest(best.flatMap(({ source }) => (fitsStep(graph, source) && source.tokens) || []));
    best = keepBest(best, ({ source }) => Number(source.tokens === size));
  }

  const launchAt = ({ source, launchOf }: Alignment, index: number): Launch | undefined =>
    source.launches[launchOf[index]!];
  // A call counts with the time of the fastest call like it, as a source's launches do, so that a cold one does not
  // mislead.
  const shortestUs = new Map<string, number>();
  const callKey = (index: number): string => `${launchAt(best[0]!, index)?.opKey} ${graph.kernels[index]!.name}`;
  for (const [index, kernel] of graph.kernels.entries())
    shortestUs.set(callKey(index), Math.min(kernel.shortestUs, shortestUs.get(callKey(index)) ?? Infinity));
  let disputed = 0;
  const isSure = graph.kernels.map((kernel, index) => {
    const launch = launchAt(best[0]!, index);
    if (!launch) return false;
    const agreed = best.every((other) => launchAt(other, index)?.opKey === launch.opKey);
    disputed += Number(!agreed);
    return agreed && !takesOtherTime({ ...kernel, shortestUs: shortestUs.get(callKey(index))! }, launch);
  });
  if (disputed > graph.kernels.length / 2) return 'ambiguous';
  return best.map((alignment) => ({
    ...alignment,
    launchOf: alignment.launchOf.map((launch, index) => (isSure[index] ? launch : NONE)),
  }));
}

export class SourceChooser {
  private readonly aligner = new Aligner();
  private readonly fits = new Map<Graph['kernels'], { alignments: Alignment[]; refusal: Refusal }>();
  private readonly choices = new Map<Graph, Alignment[] | Refusal>();

  constructor(
    private readonly trace: Trace,
    private readonly sources: readonly ShapeSource[],
  ) {}

  choose(graph: Graph): Alignment[] | Refusal {
    return getOrCreate(this.choices, graph, () => {
      const { alignments, refusal } = getOrCreate(this.fits, graph.kernels, () => this.fitting(graph.kernels));
      const candidates = alignments.filter((alignment) => suitsStep(graph, alignment));
      if (candidates.length > 0) return bestOf(graph, candidates);
      return alignments.some(({ source }) => !this.isOwnEagerWork(source)) ? 'other-sizes' : refusal;
    });
  }

  private isOwnEagerWork({ trace, origin }: ShapeSource): boolean {
    return trace === this.trace && origin === 'twin';
  }

  /** The alignments in which the kernels fit, and what to say if none is of use. */
  private fitting(kernels: Graph['kernels']): { alignments: Alignment[]; refusal: Refusal } {
    const alignments: Alignment[] = [];
    let refusal: Refusal = this.sources.every((source) => this.isOwnEagerWork(source)) ? 'no-source' : 'other-kernels';
    for (const source of this.sources)
      for (const alignment of this.aligner.align(kernels, source)) {
        const { check, paired, conflicts } = alignment;
        const [hasGrids, isOwn] = [check === 'name-grid-block', this.isOwnEagerWork(source)];
        const isConflicting = conflicts > MOST_CONFLICTS * kernels.length;
        if (isConflicting && hasGrids && !isOwn) refusal = 'other-sizes';
        // Eager work in the same trace may be other code than the graph's, so matching names alone are not enough.
        if (!isConflicting && paired >= LEAST_PAIRED[check] * kernels.length && (hasGrids || !isOwn))
          alignments.push(alignment);
      }
    return { alignments, refusal };
  }
}
