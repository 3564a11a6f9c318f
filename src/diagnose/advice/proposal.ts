// Takes one fix from its facts to a change and the words for this user.
import type { Setup } from '../../recognize/setup.ts';
import type { Finding } from '../../result/report.ts';
import type { Change } from '../replay/change.ts';
import { type Audience, type Fix, type FixContext, type Found, isAmd, type Spreads } from './fix.ts';

export interface Proposal extends Found, Spreads {
  readonly title: string;
  readonly words: Pick<Finding, 'evidence' | 'code' | 'action' | 'catch'>;
  readonly perSample: boolean;
  readonly freesMemory: boolean;
  /** Null where the change cannot be priced. */
  readonly change: Change | null;
}

/** The most particular first. Nobody edits a server's Python, so its users get none of PyTorch's lines. */
function audiencesOf({ server, trainer, parallelism, framework }: Setup): Audience[] {
  if (server) return [server, 'anyone'];
  const audiences = [trainer, parallelism, framework === 'xla' ? 'jax' : framework, 'anyone'] as const;
  return audiences.filter((audience) => audience !== null);
}

export function proposalOf(fix: Fix, context: FixContext): Proposal | null {
  if (fix.vendor && fix.vendor !== (isAmd(context) ? 'amd' : 'nvidia')) return null;
  const facts = fix.detect(context);
  if (!facts) return null;
  const recipes = fix.recipes(facts, context);
  const recipe = audiencesOf(context.trace.setup)
    .map((audience) => recipes[audience])
    .find((each) => each !== undefined);
  if (!recipe) return null;
  const { framework, server } = context.trace.setup;
  const action = framework === 'pytorch' && !server ? (fix.action?.(facts, context) ?? null) : null;
  const { title, evidence } = fix.word(facts, context);
  return {
    touched: facts.touched,
    ...fix.spreads(facts, context),
    title: recipe.title ?? title,
    words: { evidence, code: [...recipe.code], action, catch: recipe.catch },
    perSample: fix.perSample ?? false,
    freesMemory: fix.freesMemory ?? false,
    change: fix.change(facts, context),
  };
}
