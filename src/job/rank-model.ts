// A rank's skeleton in the form in which it is replayed.
import { clamp } from '../core/numbers.ts';
import type { Skeleton } from '../result/report.ts';

export type Call = Skeleton['calls'][number];

export const RECORDED = 'recorded';
export const TOGETHER = 'together';

export class RankModel {
  readonly skeleton: Omit<Skeleton, 'variants'>;
  /** A node's edges run from its entry here up to the next node's. */
  readonly firstEdge: Int32Array;
  readonly variants: ReadonlyMap<string, { workScale: number; spread: number; edgesUs: Float32Array[] }>;

  constructor(
    readonly rank: number,
    { variants, ...skeleton }: Skeleton,
  ) {
    this.skeleton = skeleton;
    this.firstEdge = new Int32Array(skeleton.stepOfNode.length + 1);
    for (const node of skeleton.edgeTo) this.firstEdge[node + 1]!++;
    for (let node = 1; node < this.firstEdge.length; node++) this.firstEdge[node]! += this.firstEdge[node - 1]!;
    this.variants = new Map(
      variants.map(({ name, edgesUs, ...rest }, place) => [
        place === 0 ? RECORDED : name,
        { ...rest, edgesUs: edgesUs.map((text) => Float32Array.from(text.trim().split(/ +/), Number)) },
      ]),
    );
  }

  labelOf(call: Call): Skeleton['labels'][number] {
    return this.skeleton.labels[call.label]!;
  }

  private edgesOfVariant(name: string, hostScale: number): Float32Array {
    const { edgesUs } = this.variants.get(name)!;
    const { hostScales } = this.skeleton;
    const below = hostScales.findIndex((scale) => scale <= hostScale);
    if (below <= 0) return edgesUs.at(below)!;
    const share = clamp((hostScale - hostScales[below]!) / (hostScales[below - 1]! - hostScales[below]!), 0, 1);
    return edgesUs[below]!.map((us, edge) => us + share * (edgesUs[below - 1]![edge]! - us));
  }

  /** The edges' times with some changes made. Where they meet, the better one stands alone. Do not write to the result. */
  edgesUs(changes: readonly string[], hostScale: number): Float32Array {
    const known = changes.filter((name) => this.variants.has(name));
    return (known.length > 0 ? known : [RECORDED])
      .map((name) => this.edgesOfVariant(name, hostScale))
      .reduce((least, edges) => least.map((us, edge) => Math.min(us, edges[edge]!)));
  }
}
