// Which launch of a source is each kernel of a graph?
//
// A capture with as many launches as the graph has kernels is paired by position, and each pair is checked. Otherwise
// the graph is covered from left to right by the longest runs of kernels that the source has too. With the source
// `norm qkv attn add norm qkv attn add` and the graph `fill norm qkv attn add`, `fill` stays unpaired and the rest is
// one run. Runs matter because a kernel's name and grid alone do not fix its shapes: one persistent GEMM serves many.
import { getOrCreate, maxBy } from '../../../core/collections.ts';
import { product } from '../../../core/numbers.ts';
import { NONE } from '../../../profile/table.ts';
import { cannotLaunch, gridFits, inductorGridFits } from '../../../recognize/graphs.ts';
import { lastIndexAtOrBefore } from '../../steps/launch-time.ts';
import type { GraphKernel } from './replays.ts';
import { inputsOf, type Launch, type ShapeSource } from './sources.ts';

type Kernels = readonly GraphKernel[];

/** What the pairs were checked by, the strongest first. */
export const CHECKS = ['name-grid-block', 'name', 'order'] as const;

export interface Alignment {
  readonly source: ShapeSource;
  readonly check: (typeof CHECKS)[number];
  /** For each kernel of the graph, an index into the source's launches, or NONE. */
  readonly launchOf: Int32Array;
  /** Kernels that the source has too, and those that show it to be of other code or other sizes. */
  readonly paired: number;
  readonly conflicts: number;
}

/** The share of a graph's kernels that may conflict with a source of the same code. */
export const MOST_CONFLICTS = 0.05;
const MOST_CANDIDATES = 128;
/** A shorter run can be chance. */
const TRUSTED_RUN = 4;
const MOSTLY = 0.9;

/** A server sizes its attention for the longest context when it captures, and for the actual one when it does not. */
const gridMayDiffer = ({ kind }: GraphKernel): boolean => kind === 'attention' || kind === 'communication';

function contradicts(kernel: GraphKernel, launch: Launch, { trace }: ShapeSource): boolean {
  if (launch.kernel !== null && !(launch.geometry && gridMayDiffer(kernel)) && launch.kernel !== kernel.name)
    return true;
  if (launch.geometry && kernel.geometry && !gridMayDiffer(kernel)) return launch.geometry !== kernel.geometry;
  if (launch.op === NONE) return false;
  const op = trace.hostName(launch.op);
  if (launch.kernel === null && cannotLaunch(op, kernel.name, kernel.kind)) return true;
  const { grid, block } = kernel.config ?? {};
  const inputs = inputsOf(trace, launch.op);
  const largest = maxBy(inputs, ({ dims }) => product(dims))?.dims;
  if (!grid || !block || !largest) return false;
  const numbers = inputs.flatMap(({ value }) => Number(value) || []);
  if (inductorGridFits(kernel.name, numbers, grid) === false) return true;
  return gridFits(op, kernel.name, largest, { blocks: product(grid), threads: product(block) }) === false;
}

function byPosition(kernels: Kernels, source: ShapeSource): Alignment {
  const { launches } = source;
  // The same call launches the same kernel each time, so a call that seems to launch two is out of step.
  const kernelOfCall = new Map<string, string>();
  const launchOf = new Int32Array(kernels.length).fill(NONE);
  let conflicts = 0;
  for (let index = 0; index < kernels.length && conflicts <= MOST_CONFLICTS * kernels.length; index++) {
    const [kernel, launch] = [kernels[index]!, launches[index]!];
    const isPlain = launch.kernel === null && launch.kernelsOfOp === 1 && launch.isAten;
    const seen = `${kernel.kind} ${kernel.kind === 'gemm' ? kernel.geometry : ''}`;
    const repeats = !isPlain || getOrCreate(kernelOfCall, launch.opKey, () => seen) === seen;
    if (repeats && !contradicts(kernel, launch, source)) launchOf[index] = index;
    else conflicts++;
  }
  const mostly = (holds: (launch: Launch, index: number) => unknown): boolean =>
    launches.filter(holds).length >= MOSTLY * launches.length;
  const check = mostly(({ geometry }, index) => geometry && kernels[index]!.geometry)
    ? 'name-grid-block'
    : mostly(({ kernel }) => kernel)
      ? 'name'
      : 'order';
  return { source, check, launchOf, paired: kernels.length - conflicts, conflicts };
}

/** A source's kernels as numbers, and where each number occurs. */
class KernelIndex {
  readonly symbols: Int32Array;
  readonly places: number[][] = [];
  readonly names = new Set<string | null>();
  private readonly symbolOfText = new Map<string, number>();

  constructor(
    launches: readonly Launch[],
    private readonly withGeometry: boolean,
  ) {
    this.symbols = Int32Array.from(launches, ({ kernel, geometry }, place) => {
      const symbol = getOrCreate(this.symbolOfText, this.text(kernel, geometry), () => this.places.push([]) - 1);
      this.places[symbol]!.push(place);
      this.names.add(kernel);
      return symbol;
    });
  }

  private text(name: string | null, geometry: string | null): string {
    return this.withGeometry ? `${geometry} ${name}` : String(name);
  }

  symbolOf({ name, geometry }: GraphKernel): number {
    return this.symbolOfText.get(this.text(name, geometry)) ?? NONE;
  }

  /** Some of the positions at which a kernel occurs in the source, beginning with the first after `cursor`. */
  candidates(symbol: number, cursor: number): number[] {
    const places = this.places[symbol]!;
    const first = lastIndexAtOrBefore(places.length, (at) => places[at]!, cursor) + 1;
    return Array.from(
      { length: Math.min(MOST_CANDIDATES, places.length) },
      (_, offset) => places[(first + offset) % places.length]!,
    );
  }
}

export class Aligner {
  private readonly indexes = [new Map<ShapeSource, KernelIndex>(), new Map<ShapeSource, KernelIndex>()];

  /** Several where the whole graph occurs in several places, as one layer's graph does in an eager run of all. */
  align(kernels: Kernels, source: ShapeSource): Alignment[] {
    const [count, { launches }] = [kernels.length, source];
    if (source.origin === 'twin') return this.byRuns(kernels, source);
    const positional = launches.length === count ? [byPosition(kernels, source)] : [];
    const isNear = Math.abs(launches.length - count) <= (1 - MOSTLY) * count;
    if (positional[0]?.conflicts === 0 || !isNear || launches.some(({ kernel }) => kernel === null)) return positional;
    return [...positional, ...this.byRuns(kernels, source)];
  }

  private byRuns(kernels: Kernels, source: ShapeSource): Alignment[] {
    const { launches } = source;
    const withGeometry = kernels.every(({ geometry }) => geometry) && launches.some(({ geometry }) => geometry);
    const check = withGeometry ? 'name-grid-block' : 'name';
    const index = getOrCreate(
      this.indexes[Number(withGeometry)]!,
      source,
      () => new KernelIndex(launches, withGeometry),
    );
    const symbols = kernels.map((kernel) => index.symbolOf(kernel));
    const paired = symbols.filter((symbol) => symbol !== NONE).length;
    const conflicts = kernels.filter(
      (kernel, at) => symbols[at] === NONE && index.names.has(kernel.name) && !gridMayDiffer(kernel),
    ).length;
    const launchOf = new Int32Array(kernels.length).fill(NONE);
    const alignment: Alignment = { source, check, launchOf, paired, conflicts };
    if (paired < kernels.length / 2) return [alignment];

    for (let at = 0, cursor = NONE; at < kernels.length; ) {
      if (symbols[at] === NONE) {
        at++;
        continue;
      }
      const runs = index.candidates(symbols[at]!, cursor).map((start) => {
        let length = 1;
        while (at + length < kernels.length && index.symbols[start + length] === symbols[at + length]) length++;
        return { start, length };
      });
      const longest = maxBy(runs, ({ length }) => length)!;
      const ties = runs.filter(({ length }) => length === longest.length);
      if (longest.length === kernels.length)
        return ties.map(({ start }) => ({ ...alignment, launchOf: launchOf.map((_, offset) => start + offset) }));
      const [rivals, length] = longest.length < TRUSTED_RUN ? [runs, 1] : [ties, longest.length];
      for (let offset = 0; offset < length; offset++) {
        const { opKey } = launches[longest.start + offset]!;
        if (rivals.every(({ start }) => launches[start + offset]!.opKey === opKey))
          launchOf[at + offset] = longest.start + offset;
      }
      at += length;
      cursor = longest.start + length - 1;
    }
    return [alignment];
  }
}
