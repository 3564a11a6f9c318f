// Times that depend on when collectives end, which only the whole job can say.
//
// A replay only adds times and takes the latest of several. So every moment in it is the latest of a few terms, each
// "so long after that node". With a kernel of 5 after collective A, and its launch 80 into the step, the kernel ends at
// the latest of A + 5 and start + 85. A term holds one such time for each variant that is replayed.

interface Term {
  readonly node: number;
  readonly us: readonly number[];
}

export type Moment = readonly Term[];

/** An edge of this time never decides anything. Unlike an infinity, it can be saved and interpolated. */
export const NO_EDGE_US = -1e12;

/** A moment with more terms becomes a node of its own, so that the work for each event stays bounded. */
const MOST_TERMS = 4;

export const after = (moment: Moment, usIn: (variant: number) => number): Moment =>
  moment.map(({ node, us }) => ({ node, us: us.map((each, variant) => each + usIn(variant)) }));

export class MomentGraph {
  readonly stepOfNode: number[] = [];
  readonly edges: (Term & { readonly to: number })[] = [];
  private readonly zeros: readonly number[];

  constructor(variants: number) {
    this.zeros = Array(variants).fill(0);
  }

  /** Without terms, its time comes from outside. */
  addNode(moment: Moment, step: number): number {
    const to = this.stepOfNode.push(step) - 1;
    for (const term of moment) this.edges.push({ ...term, to });
    return to;
  }

  at(node: number): Moment {
    return [{ node, us: this.zeros }];
  }

  latest(moments: readonly Moment[], step: number): Moment {
    const terms: Term[] = [];
    for (const moment of moments)
      for (const term of moment) {
        const place = terms.findIndex(({ node }) => node === term.node);
        if (place < 0) terms.push(term);
        else terms[place] = { ...term, us: terms[place]!.us.map((us, variant) => Math.max(us, term.us[variant]!)) };
      }
    return terms.length > MOST_TERMS ? this.at(this.addNode(terms, step)) : terms;
  }

  edgesText(variant: number): string {
    return this.edges
      .map(({ us }) => (us[variant]! < NO_EDGE_US / 2 ? '-1e12' : Math.round(10 * us[variant]!) / 10))
      .join(' ');
  }
}
